"""XLIFF 1.2 and 2. A source that has no translation gets one, marked as a machine's."""

import copy
from collections.abc import Iterator
from typing import Any

from lxml import etree

from tfm.data.markup.inlines import Inline, Translate, lines_apart, nested
from tfm.data.markup.literals import parted
from tfm.data.markup.tags import ENTITY, raw_inlines, settled
from tfm.data.readers.memories import child, local_name, parse_xml, xliff_segments
from tfm.errors import UserError

_AROUND_WORDS = ("g", "pc", "mrk")
_OPENING, _CLOSING = ("bpt", "bx", "sc"), ("ept", "ex", "ec")
_FOR_A_WORD = ("x", "ph")


def translated(content: bytes, name: str, translate: Translate) -> bytes:
    tree = parse_xml(content, name)
    if local_name(tree.getroot()) != "xliff":
        raise UserError(f"{name} is XML, and not XLIFF")
    waiting = [segment for segment, is_done in xliff_segments(tree) if not is_done and _is_to_translate(segment)]
    sources = [next(x for x in (child(one, "seg-source"), child(one, "source")) if x is not None) for one in waiting]
    inlines = list(map(_inlines, sources))
    found = translate(inlines, [f"{name}, line {source.sourceline}," for source in sources])
    for segment, source, translation in zip(waiting, sources, found, strict=True):
        target = child(segment, "target")
        if target is None:
            target = etree.Element(etree.QName(etree.QName(source).namespace, "target"))
            source.addnext(target)
            target.tail = source.tail
            source.tail = segment.text
        _fill(target, translation)
        if local_name(segment) == "segment":
            segment.attrib.update({"state": "translated", "subState": "tfm:machine-translation"})
        else:
            target.attrib.update({"state": "needs-review-translation", "state-qualifier": "mt-suggestion"})
    return etree.tostring(tree, xml_declaration=True, encoding="UTF-8") + b"\n"


def _is_to_translate(segment: Any) -> bool:
    """The nearest element that says so decides."""
    said = (element.get("translate") for element in (segment, *segment.iterancestors()))
    return next(filter(None, said), "yes") != "no"


def _inlines(parent: Any) -> list[Inline]:
    """Two codes are a pair only inside one element."""
    return nested(list(_contents(parent)), "mark")


def _contents(parent: Any) -> Iterator[Inline]:
    """An inline's node is its element, which is a `_Code` if it is copied whole."""
    yield from _text(parent.text, parent)
    for element in parent:
        name = local_name(element)
        is_protected = element.get("translate") == "no" or element.get("mtype") == "protected"
        if name in _AROUND_WORDS and not is_protected:
            edge = [Inline("break", "")] if element.get("mtype") == "seg" else []
            yield from [*edge, Inline("open", "", element), *edge, *_inlines(element)]
            yield from [*edge, Inline("close", "", element), *edge]
        elif name in (*_OPENING, *_CLOSING):
            pair = _Code(element, element.get("rid") or element.get("startRef") or element.get("id"))
            yield Inline("open" if name in _OPENING else "close", "", pair)
        else:
            yield Inline("code" if name in _FOR_A_WORD or is_protected else "mark", "", _Code(element, None))
        yield from _text(element.tail, parent)


def _text(text: str | None, parent: Any) -> list[Inline]:
    """A line's end is only a space, unless spaces are to be preserved. The text may be escaped HTML."""
    is_preserved = parent.xpath("ancestor-or-self::*[@xml:space][1]/@xml:space") == ["preserve"]
    inlines = []
    for inline in settled(raw_inlines(text or ""), lone_tags=False):
        for part in parted(inline.text, ENTITY, "code") if inline.kind == "text" else [inline]:
            inlines += lines_apart(part.text) if part.kind == "text" and is_preserved else [part]
    return inlines


class _Code:
    """An element that is copied whole. The two of a pair are equal."""

    def __init__(self, element: Any, pair: str | None) -> None:
        self.element, self._pair = element, pair

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and self._pair == other._pair

    def __hash__(self) -> int:
        return hash(self._pair)


def _fill(target: Any, translation: list[Inline]) -> None:
    target.text = None
    del target[:]
    parent = target
    for inline in translation:
        if isinstance(inline.node, _Code):
            parent.append(copy.deepcopy(inline.node.element))
            parent[-1].tail = None
        elif inline.kind == "open" and not inline.text:
            parent = etree.SubElement(parent, inline.node.tag, inline.node.attrib)
        elif inline.kind == "close" and not inline.text:
            parent = parent.getparent()
        elif len(parent):
            parent[-1].tail = (parent[-1].tail or "") + inline.text
        else:
            parent.text = (parent.text or "") + inline.text
