"""A cell that holds several labels: as a list, or joined by a separator."""

import ast
import json
import re
from collections.abc import Collection

from tfm.data.readers.examples import Example
from tfm.errors import UserError

SEPARATOR = ","
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_ITEM = rf"{_QUOTED}|(?:-?\d+\.?\d*|[Tt]rue|[Ff]alse)(?=[,\s\])}}])"
_ITEMS = rf"\s*(?:(?:{_ITEM})[,\s]*+)*+"
# As JSON or Python writes a list, a tuple or a set, or NumPy an array, which has no commas.
_LIST = re.compile(rf"\[{_ITEMS}\]|\({_ITEMS}\)|\{{{_ITEMS}\}}|set\(\)")
_MARKS = {"0": False, "1": True, "false": False, "true": True}
_JOINERS = ",#|;/+&、，； "


def is_list(cell: str) -> bool:
    """Numbers in other brackets than square ones, as in `(0, 18)`, are more likely the name of a class."""
    return bool(_LIST.fullmatch(cell)) and (cell[0] == "[" or bool(re.search(_QUOTED, cell)))


def with_label_lists(examples: list[Example], separator: str) -> list[Example]:
    """Each label, which is a cell's text, becomes a tuple of its items."""
    return [example._replace(label=tuple(_split(example, separator))) for example in examples]


def count_marks(examples: list[Example]) -> int | None:
    """If the lists are zeros and ones that mark each label in turn, how many labels there are."""
    lengths = {len(example.label) for example in examples if example.label}
    are_marks = all(item.lower() in _MARKS for example in examples for item in example.label)
    return max(lengths) if are_marks and len(lengths) == 1 and max(lengths) > 1 else None


def marked(example: Example) -> Example:
    """With the numbers of the labels that its list marks."""
    return example._replace(label=tuple(str(n) for n, item in enumerate(example.label) if _MARKS[item.lower()]))


def likely_separator(labels: Collection[str]) -> tuple[str, str] | None:
    """A label that is other labels joined, and what joins them."""
    for label in labels:
        for separator in _JOINERS:
            if separator in label and all(part.strip() in labels for part in label.split(separator)):
                return label, separator
    return None


def _split(example: Example, separator: str) -> list[str]:
    cell = example.label
    fault = f"{example.where()} has the label {cell[:60]}, which is not a plain list of labels"
    if _LIST.fullmatch(cell):
        found = re.findall(_ITEM, cell)
        if any(re.fullmatch(r"-?\d+\.\d*[1-9]\d*", item) for item in found):
            raise UserError(f"{fault}; round its probabilities to 0 or 1")
        items = list(map(_unquoted, found))
    elif cell[:1] in ("[", "{") and re.search(r"""["'\[]""", cell[1:]):
        raise UserError(fault)
    else:
        items = (cell[1:-1] if cell[:1] + cell[-1:] == "[]" else cell).split(separator)
    return [item.strip() for item in items if item.strip()]


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return item.partition(".")[0]  # a whole number, which may be written as 1.0
    try:
        return json.loads(item) if item[0] == '"' else ast.literal_eval(item)
    except (ValueError, SyntaxError):  # a backslash that starts no escape
        return item[1:-1]
