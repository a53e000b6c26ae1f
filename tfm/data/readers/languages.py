"""The names that a language goes by in a table's header, a file's suffix or a prefix."""

import re
from collections.abc import Sequence

_NAMES = """
    en eng english 英文 英语, zh zho cmn cn chinese 中文 汉语, de deu ger german deutsch, fr fra fre french français,
    es spa spanish español, ja jpn japanese 日本語, ko kor korean, ru rus russian, it ita italian, pt por portuguese,
    ar ara arabic, ro ron romanian, nl nld dutch
"""
_CODES = {name: names.split()[0] for names in _NAMES.split(",") for name in names.split()}


def language_of(name: str) -> str:
    """`German`, `de-DE` and `translation.de` are all `de`. Any other name stands for itself."""
    name = name.casefold().removeprefix("translation.")
    known = {_CODES[word] for word in re.split(r"[\W_]+", name)[:1] if word in _CODES}
    known = known or {_CODES[word] for word in re.split(r"[\W_]+", name) if word in _CODES}
    return known.pop() if len(known) == 1 else name


def columns_of(languages: Sequence[str], header: Sequence[str]) -> list[str] | None:
    """The names in `header` of the two languages, if it has one for each."""
    for spell in str.casefold, language_of:
        found = [[name for name in header if spell(name) == spell(language)] for language in languages]
        if [len(names) for names in found] == [1, 1] and found[0] != found[1]:
            return [names[0] for names in found]
    return None
