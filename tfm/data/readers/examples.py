"""A labelled example, whichever reader it came from, and which columns it was taken from."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, TypeVar

from tfm.config import as_boolean
from tfm.data.hashing import short_digest
from tfm.data.readers.files import USUAL, Format, refuse_text_as_path
from tfm.data.readers.records import are_tables, as_cell, as_items
from tfm.data.readers.text import text_hash
from tfm.errors import UserError
from tfm.runtime.console import counted, say

T = TypeVar("T")
# One example in 20 is held out; of a small file, up to one in 5, so as to make 50.
HELD_OUT_SHARE, SMALL_FILE_SHARE, ENOUGH = 20, 5, 50
ENOUGH_TO_CALIBRATE = 150  # in place of the 50, for labels of whole texts


class Example(NamedTuple):
    """`texts` is a text or a pair; or the words of a sentence; or a question and its context."""

    texts: tuple[str, ...]
    label: Any = None
    source: str = "the input"
    lines: Sequence[int] = (1,)  # of the example, or of each of its words

    @classmethod
    def at(cls, place: str, texts: Iterable[str] = ()) -> "Example":
        """A model's input, whose `place` is in words already."""
        return cls(tuple(texts), source=place, lines=())

    def where(self, word: int = 0) -> str:
        if not self.lines:
            return self.source
        return f"{self.source}, line {self.lines[min(word, len(self.lines) - 1)]},"

    @property
    def shown(self) -> str:
        """Its start, for a message."""
        return repr(" ".join(self.texts)[:60])


class Columns(NamedTuple):
    """What the user says of a file: names, or numbers from 0. None leaves it to the reader."""

    text: Sequence[int | str] | None = None
    label: int | str | None = None
    header: bool | None = None
    ignored: Sequence[str] | None = None  # labels that mark a row as having none
    format: Format = USUAL
    known: Sequence[str] = ()  # the labels of the model that is to read it, if that has been trained

    @classmethod
    def of(
        cls,
        text: Sequence[int | str] | int | None,
        label: int | str | None,
        header: bool | None,
        ignored: Any = None,
        format: Format = USUAL,
    ) -> "Columns":
        """One text column, or one ignored label, needs no list around it."""
        header = None if header is None else as_boolean("header", header)
        if ignored is not None:
            several = isinstance(ignored, Iterable) and not isinstance(ignored, str)
            ignored = [as_cell(label).strip() for label in (ignored if several else [ignored])]
        return cls([text] if isinstance(text, int | str) else text, label, header, ignored, format)

    def flags(self) -> dict[str, Any]:
        named = {"text_columns": self.text, "label_column": self.label, "header": self.header}
        return named | {"ignore_label": self.ignored} | asdict(self.format)

    @property
    def all(self) -> list[int | str | None]:
        return [*(self.text or ()), self.label]


def spelling(label: str) -> str | int:
    """Equal for labels that a typist or a spreadsheet would take for one: `Spam` and `spam`, 1 and 1.0."""
    label = unicodedata.normalize("NFKC", label).rstrip(".。") or label
    whole = re.fullmatch(r"(0|-?[1-9]\d{0,99})([.,]0)?", label)
    return int(whole[1]) if whole else label.casefold()


def sources(data: Any) -> list[tuple[Any, bool]]:
    """Each file or object that `data` is or lists, and whether it is a table, and not a list of tuples."""
    items = as_items(data)
    if not are_tables(items):
        return [(items, False)]
    for item in items:
        refuse_text_as_path(item, "give each with its label, as in [(text, label), ...], or give a table")
    return [(item, True) for item in items]


def without_ignored(
    rows: list[T], label_of: Callable[[T], Any], ignored: Sequence[str] | None, source: object
) -> list[T]:
    if not ignored:
        return rows
    unwanted = set(map(_label_value, ignored))
    kept = [row for row in rows if _label_value(as_cell(label_of(row)).strip()) not in unwanted]
    say(f"{source}: skipped {counted(len(rows) - len(kept), 'row')} with an ignored label")
    if not kept:
        raise UserError(f"every row of {source} has a label that is ignored: the data is empty")
    return kept


def _label_value(label: str) -> str | float:
    return float(label) if re.fullmatch(r"-?\d+\.\d+", label) else spelling(label)


def from_python(rows: Iterable[Any], make: Callable[..., tuple[Sequence[str], Any]], form: str) -> list[Example]:
    """`make` takes the items of a row, and gives its texts and its label. `form` says what a row should be."""
    examples = []
    for line, row in enumerate(rows, 1):
        try:
            texts, label = make(*row)
            if isinstance(row, str | dict) or not texts or not all(isinstance(text, str) for text in texts):
                raise ValueError
        except (TypeError, ValueError):
            raise UserError(f"example {line} is not {form}: {row!r:.80}") from None
        examples.append(Example(tuple(texts), label, "the given examples", (line,)))
    if not examples:
        raise UserError("no examples were given: the data is empty")
    return examples


def digest_examples(examples: Iterable[Example]) -> str:
    return short_digest(json.dumps([example[:2] for example in examples]))


def hold_out(
    examples: list[Example],
    most: int,
    group: Callable[[Example], str],
    labels: Callable[[Example], Iterable[Hashable]],
    ties: Callable[[Example], Iterable[str]] | None = None,
    evenly: bool = False,
) -> tuple[list[Example], list[Example]]:
    """The examples to train on and to validate on. A `group` stays together, and no label leaves training.

    So do groups that share any of their `ties`, unless nothing could then be held out. If `evenly`, no label gives up
    more than a quarter of its examples, and perhaps nothing is held out.
    """
    left = Counter(label for example in examples for label in labels(example))
    least = {label: count - count // 4 if evenly else 1 for label, count in left.items()}
    enough = ENOUGH_TO_CALIBRATE if evenly else ENOUGH
    wanted = min(most, max(1, len(examples) // HELD_OUT_SHARE, min(enough, len(examples) // SMALL_FILE_SHARE)))
    held: set[int] = set()
    for members in _groups(examples, group, ties):
        taken = Counter(label for number in members for label in labels(examples[number]))
        is_minority = 2 * (len(held) + len(members)) <= len(examples)
        spared = is_minority and all(left[label] - count >= least[label] for label, count in taken.items())
        if spared and len(held) < wanted:
            held.update(members)
            left.subtract(taken)
    if not held and evenly:
        return examples, []
    if not held and ties:
        return hold_out(examples, most, group, labels)
    if not held:
        raise UserError(f"{examples[0].source} has too few examples to hold any out; give more, or --valid")
    return [e for n, e in enumerate(examples) if n not in held], [examples[n] for n in sorted(held)]


def _groups(
    examples: list[Example], group: Callable[[Example], str], ties: Callable[[Example], Iterable[str]] | None
) -> list[list[int]]:
    """The numbers of each one's examples, in an order that their texts decide."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    keys = [text_hash(group(example)) for example in examples]
    joined = DisjointSet(keys)
    firsts: dict[int, int] = {}
    for key, example in zip(keys, examples, strict=True):
        for tie in ties(example) if ties else ():
            joined.merge(key, firsts.setdefault(text_hash(tie), key))
    groups: dict[int, list[int]] = {}
    for number, key in enumerate(keys):
        groups.setdefault(joined[key], []).append(number)
    return sorted(groups.values(), key=lambda members: keys[members[0]])
