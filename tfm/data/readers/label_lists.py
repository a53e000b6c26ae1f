"""A cell that holds several labels: as a list, or joined by a separator."""

import ast
import json
import re
from collections.abc import Collection, Sequence

from tfm.data.readers.examples import Example
from tfm.errors import UserError
from tfm.runtime.console import say

SEPARATOR = ","
_ITEM = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?\d+\.?\d*(?![\d.])"""
# As JSON or Python writes a list, a tuple or a set, or NumPy an array, which has no commas.
_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_ITEM})[,\s]*+)*+[\])}}]|set\(\)")
_JOINERS = ",#|;/+&、，； "


def is_list(cell: str) -> bool:
    """`(1)` is more likely the name of a class."""
    return bool(_LIST.fullmatch(cell)) and not re.fullmatch(r"\(\d+\)", cell)


def with_label_lists(examples: list[Example], separator: str) -> list[Example]:
    """Each label, which is a cell's text, becomes a tuple."""
    lists = [_split(example, separator) for example in examples]
    values = {item.rstrip("0").rstrip(".") if "." in item else item for items in lists for item in items}
    if values <= {"0", "1"} and len({len(items) for items in lists}) == 1 and len(lists[0]) > 1:
        say(f"each example has {len(lists[0])} zeros and ones, which are read as marks of the labels 0, 1, ...")
        lists = [[str(number) for number, item in enumerate(items) if float(item)] for items in lists]
    return [example._replace(label=tuple(dict.fromkeys(items))) for example, items in zip(examples, lists, strict=True)]


def likely_separator(labels: Collection[str]) -> tuple[str, str] | None:
    """A label that is other labels joined, and what joins them."""
    for label in labels:
        for separator in _JOINERS:
            if separator in label and all(part.strip() in labels for part in label.split(separator)):
                return label, separator
    return None


def _split(example: Example, separator: str) -> list[str]:
    cell = example.label
    items: Sequence[str]
    if is_list(cell):
        items = [_unquoted(item) for item in re.findall(_ITEM, cell)]
    elif cell[:1] == "[" and re.search(r"""["'\[]""", cell[1:]):
        raise UserError(f"{example.where()} has the label {cell[:60]}, which is not a plain list of labels")
    else:
        items = (cell[1:-1] if cell[:1] + cell[-1:] == "[]" else cell).split(separator)
    return [item.strip() for item in items if item.strip()]


def _unquoted(item: str) -> str:
    try:
        return json.loads(item) if item[0] == '"' else ast.literal_eval(item) if item[0] == "'" else item
    except (ValueError, SyntaxError):  # a backslash that starts no escape
        return item[1:-1]
