"""The names that a language goes by in a table's header, a file's suffix or a prefix."""

import re
from collections.abc import Sequence
from pathlib import PurePath

# Each has its code first, and then its name in English.
_LISTED = """
    en english eng 英文 英语, zh chinese zho cmn cn 中文 汉语, de german deu ger deutsch, fr french fra fre français,
    es spanish spa español, ja japanese jpn 日本語, ko korean kor, ru russian rus, it italian ita, pt portuguese por,
    ar arabic ara, ro romanian ron, nl dutch nld
"""
CODES = {name: names.split()[0] for names in _LISTED.split(",") for name in names.split()}
NAMES = {code: name.title() for code, name, *_ in map(str.split, _LISTED.split(","))}
_TASK = re.compile(r"translate (?:from )?(\w+) (?:in)?to (\w+)", re.IGNORECASE)


def language_of(name: str) -> str:
    """`German`, `de-DE` and `translation.de` are all `de`. Any other name stands for itself."""
    name = name.casefold().removeprefix("translation.")
    known = {CODES[word] for word in re.split(r"[\W_]+", name)[:1] if word in CODES}
    known = known or {CODES[word] for word in re.split(r"[\W_]+", name) if word in CODES}
    return known.pop() if len(known) == 1 else name


def are_other_languages(names: Sequence[str], languages: Sequence[str]) -> bool:
    """Whether all are known as languages, and the `names` are not those `languages`."""
    found, wanted = ([language_of(name) for name in pair] for pair in (names, languages))
    return found != wanted and all(code in CODES for code in (*found, *wanted))


def languages_in_names(source: object, target: object) -> list[str] | None:
    """The one part in which the names of two files differ, as `train.en` and `train.de` do."""
    sides = (re.split(r"[._-]", PurePath(str(file)).name) for file in (source, target))
    differing = [[one, other] for one, other in zip(*sides, strict=False) if one != other]
    return differing[0] if len(differing) == 1 else None


def languages_in_prefix(prefix: str | None) -> list[str] | None:
    """Of a T5's task, such as "translate English to German:"."""
    found = _TASK.search(prefix or "")
    return list(found.groups()) if found else None


def columns_of(languages: Sequence[str], header: Sequence[str]) -> list[str] | None:
    """The names in `header` of the two languages, if it has one for each."""
    for spell in str.casefold, language_of:
        found = [[name for name in header if spell(name) == spell(language)] for language in languages]
        if [len(names) for names in found] == [1, 1] and found[0] != found[1]:
            return [names[0] for names in found]
    return None
