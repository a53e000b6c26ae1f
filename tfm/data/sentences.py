"""Where text may be cut: between sentences, else between clauses, else between words."""

import re
import unicodedata
from collections.abc import Callable
from itertools import pairwise

import regex

_CLOSERS = "\"'”’»）)\\]」』】》"
# Each pattern matches what ends a part, with the space that follows it.
_ABBREVIATION = r"(?<!\b[A-Z]\.)(?<!\.[a-z]\.)(?<!\b(?:Mr|Ms|Dr|St|Mt|Jr|Sr|vs|mr|dr)\.)(?<!\b[Mm]rs\.)"
_SENTENCE_END = re.compile(
    # It opens with one class of characters, which `re` looks for far sooner than for either of two.
    rf"[.!?…。！？](?:(?<=[.!?…]){_ABBREVIATION}[{_CLOSERS}]*\s+|(?<=[。！？])[。！？{_CLOSERS}]*\s*)"
)
_CLAUSE_END = re.compile(r"[,;:]\s+|[，；：、]\s*")
_WORD_END = re.compile(r"\s+")
HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
UNSPACED = re.compile("[\u3000-\u30ff\uff00-\uffef]|" + HAN.pattern)
# Kana, Thai, Lao, Tibetan, Burmese and Khmer.
UNSPACED_LETTER = re.compile("[\u3041-\u30fa\uff66-\uff9d\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]")
SPACED_LETTER = regex.compile(rf"(?:(?!{UNSPACED.pattern}|{UNSPACED_LETTER.pattern})[\p{{L}}\p{{N}}])")  # or a digit
_SMALLEST_WORD = regex.compile(rf"(?:{SPACED_LETTER.pattern}[\p{{M}}\p{{Cf}}]*)+|(?=\S)\X")
# Chinese words average under two characters, and unspaced clauses far more than three.
LONGEST_MEAN_WORD = 3


def _cut(text: str, ends: re.Pattern[str]) -> list[str]:
    stops = [match.end() for match in ends.finditer(text)]
    return [text[start:stop] for start, stop in pairwise([0, *stops, len(text)]) if start < stop]


def cut_sentences(paragraph: str) -> list[str]:
    """Each with the spaces after it. A full stop after a title or an initial ends none: "Dr. J. Smith" stays whole."""
    return _cut(paragraph, _SENTENCE_END)


def ends_sentence(text: str) -> bool:
    return any(match.end() > len(text) for match in _SENTENCE_END.finditer(text + " "))


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word starts and ends. A punctuation mark, a symbol or a Han character is a word by itself."""
    spans: list[tuple[int, int]] = []
    may_grow = False
    for place, character in enumerate(text):
        kind = unicodedata.category(character)
        touches = bool(spans) and spans[-1][1] == place
        letter = kind[0] in "LN" and not HAN.match(character)
        if touches and (kind[0] == "M" or kind == "Cf" or (letter and may_grow)):
            spans[-1] = spans[-1][0], place + 1
        elif not character.isspace() and kind not in ("Cc", "Cf"):
            spans.append((place, place + 1))
            may_grow = letter
    return spans


def smallest_words(text: str) -> list[tuple[int, int]]:
    """As `word_spans`, but a character of any script with no spaces is a word, and only spaces are left out."""
    return [match.span() for match in _SMALLEST_WORD.finditer(text)]


def split_to_fit(text: str, fits: Callable[[str], bool]) -> list[str]:
    """`text` whole if it fits. Otherwise its sentences, each cut further only as far as it has to be."""
    if fits(text):
        return [text]
    parts = [part for sentence in _cut(text, _SENTENCE_END) for part in _fitting(sentence, fits)]
    return [part.strip() for part in parts if part.strip()]


def _fitting(text: str, fits: Callable[[str], bool]) -> list[str]:
    if fits(text.strip()) or len(text) == 1:
        return [text]
    middle = len(text) // 2
    for ends in (_CLAUSE_END, _WORD_END):
        stops = [match.end() for match in ends.finditer(text) if len(text) // 5 < match.end() < len(text) * 4 // 5]
        if stops:
            middle = min(stops, key=lambda stop: abs(2 * stop - len(text)))
            break
    return _fitting(text[:middle], fits) + _fitting(text[middle:], fits)


def join(parts: list[str]) -> str:
    """With spaces between the parts, but for scripts that are written without them."""
    parts = [part for part in parts if part]
    return "".join(part if i == 0 or UNSPACED.match(parts[i - 1][-1]) else " " + part for i, part in enumerate(parts))


def is_chinese(text: str) -> bool:
    """Whether at least a fifth of the letters are Han characters."""
    return 5 * len(HAN.findall(text)) >= max(1, sum(map(str.isalpha, text)))


def is_unspaced(text: str) -> bool:
    """Whether at least a tenth of the letters are of a script, other than Chinese, with no spaces between words."""
    return 10 * len(UNSPACED_LETTER.findall(text)) >= max(1, sum(map(str.isalpha, text)))
