"""How near an answer is to the right ones (Rajpurkar et al. 2016, section 6.1)."""

import re
import string
import unicodedata
from collections import Counter

from tfm.data.sentences import HAN, UNSPACED_LETTER

_PUNCTUATION = str.maketrans("", "", string.punctuation)


def answer_scores(predicted: str, answers: list[str], by_characters: bool = False) -> tuple[float, float]:
    """SQuAD's exact match and F1, each against the answer that suits best. Characters may count as words."""
    guess = _normal_words(predicted, by_characters)
    truths = [words for answer in answers if (words := _normal_words(answer, by_characters))] or [[]]
    shared = [(Counter(guess) & Counter(truth)).total() for truth in truths]
    overlaps = (
        2 * n / (len(guess) + len(truth)) if truth else not guess for n, truth in zip(shared, truths, strict=True)
    )
    return float(guess in truths), float(max(overlaps))


def _normal_words(text: str, by_characters: bool) -> list[str]:
    text = text.lower().translate(_PUNCTUATION)
    if by_characters:
        text = "".join(c for c in text if unicodedata.category(c)[0] != "P")
        text = UNSPACED_LETTER.sub(r" \g<0> ", HAN.sub(r" \g<0> ", text))
    return re.sub(r"\b(?:an?|the)\b", " ", text).split()
