"""The translations that localisation tools keep: in TMX, XLIFF and gettext's PO."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

from tfm.data.readers.files import last_suffix
from tfm.data.readers.records import Records
from tfm.data.readers.text import open_text, read_lines
from tfm.errors import UserError, first_line
from tfm.runtime.extras import require
from tfm.runtime.paths import PathLike

# An entity may only be defined in the file itself, and libxml2 refuses those that expand it many times over.
_SAFE: dict[str, Any] = {"resolve_entities": "internal", "load_dtd": False, "no_network": True, "huge_tree": False}
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_UNTRANSLATED = ("new", "needs-translation", "initial")  # the states of a target that may be a copy of its source


def is_memory(path: PathLike) -> bool:
    return last_suffix(path) in (".tmx", ".xlf", ".xliff", ".po")


def memory_pairs(path: PathLike, encoding: str | None) -> Records:
    """A TMX file's fields are its languages, with the source's first. The others have a source and a target."""
    if last_suffix(path) == ".po":
        return _po_pairs(path, encoding)
    return _tmx_units(path) if last_suffix(path) == ".tmx" else _xliff_pairs(path)


def _po_pairs(path: PathLike, encoding: str | None) -> Records:
    """Fuzzy entries are left out, since nobody has checked them."""
    for entry in parse_catalogue("\n".join(read_lines(path, encoding)), str(path)).translated_entries():
        forms = entry.msgstr_plural or {0: entry.msgstr}
        line = max(1, entry.linenum)
        if not entry.msgid_plural or len(forms) > 1:
            yield line, {"source": entry.msgid, "target": forms[min(forms)]}
        if entry.msgid_plural:
            yield line, {"source": entry.msgid_plural, "target": forms.get(1) or forms[min(forms)]}


def parse_catalogue(text: str, name: str) -> Any:
    require("polib", "documents", f"{name}, a PO file,")
    import polib

    try:
        return polib.pofile(text + "\n", encoding="utf-8")  # with a line's end, it is never taken for a file's name
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {name} as PO: {first_line(error)}") from None


def _tmx_units(path: PathLike) -> Records:
    """One is in memory at a time. An inline code holds the original's tag or placeholder, which takes its place."""
    with _read_as_xml(path) as etree, open_text(path) as file:
        source = ""
        for _, element in etree.iterparse(file, tag=("{*}header", "{*}tu"), **_SAFE):
            source = element.get("srclang", source).casefold()
            variants = [(one.get(_LANGUAGE) or one.get("lang") or "", one) for one in element.iterfind("{*}tuv")]
            variants.sort(
                key=lambda x: (x[0].casefold() != source, x[0].casefold().split("-")[0] != source.split("-")[0])
            )
            if variants:
                yield element.sourceline, {language: _text_of(child(one, "seg")) for language, one in variants}
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]


def _xliff_pairs(path: PathLike) -> Records:
    """What a machine translated, and nobody has reviewed, is left out."""
    with open_text(path) as file:
        tree = parse_xml(file.read(), str(path))
    for segment, is_done in xliff_segments(tree):
        target = child(segment, "target")
        if is_done and not (target.get("state", "").startswith("needs") or "machine" in segment.get("subState", "")):
            yield segment.sourceline, {"source": _text_of(child(segment, "source")), "target": _text_of(target)}


def xliff_segments(tree: Any) -> Iterator[tuple[Any, bool]]:
    """Each element that has a source, and whether it has a translation."""
    for segment in tree.iter("{*}trans-unit", "{*}segment"):
        source, target = child(segment, "source"), child(segment, "target")
        if source is not None:
            is_filled = target is not None and bool(len(target) or _text_of(target).strip())
            is_new = is_filled and (target.get("state") or segment.get("state")) in _UNTRANSLATED
            yield segment, is_filled and not (is_new and _text_of(target) == _text_of(source))


def parse_xml(content: bytes, name: str) -> Any:
    with _read_as_xml(name) as etree:
        return etree.parse(io.BytesIO(content), etree.XMLParser(**_SAFE))


@contextlib.contextmanager
def _read_as_xml(name: object) -> Iterator[Any]:
    require("lxml", "documents", f"{name}, an XML file,")
    from lxml import etree

    try:
        yield etree
    except etree.XMLSyntaxError as error:
        raise UserError(f"cannot read {name} as XML, with no entities from other files: {error.msg}") from None


def child(element: Any, name: str) -> Any:
    return element.find(f"{{*}}{name}")


def local_name(element: Any) -> str:
    """Empty for a comment."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def _text_of(element: Any) -> str:
    if element is None:
        return ""
    parts = [element.text or ""]
    for inner in element:
        inside = _text_of(inner) if local_name(inner) else ""
        parts += [inside or inner.get("equiv-text") or inner.get("equiv") or "", inner.tail or ""]
    return "".join(parts)
