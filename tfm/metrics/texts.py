"""How near a text is to the right ones: BLEU and chrF, by sacreBLEU, and SQuAD's exact match and F1."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tfm.data.markup.tags import keeps_markup, without_markup
from tfm.data.readers.glossary import Glossary
from tfm.data.sentences import HAN, UNSPACED_LETTER, is_chinese, is_unspaced

_PUNCTUATION = str.maketrans("", "", string.punctuation)


def score(hypotheses: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
    from sacrebleu.metrics import BLEU, CHRF

    text = "".join(references)
    bleu = BLEU(tokenize="char" if is_unspaced(text) else "zh" if is_chinese(text) else "13a", force=True)
    chrf = CHRF()
    return {
        "bleu": bleu.corpus_score(hypotheses, [references]).score,
        "chrf": chrf.corpus_score(hypotheses, [references]).score,
        "bleu_signature": str(bleu.get_signature()),
        "chrf_signature": str(chrf.get_signature()),
        "examples": len(references),
    }


def kept_scores(sources: Sequence[str], translations: Sequence[str], glossary: Glossary | None) -> dict[str, float]:
    """The share of the lines with markup that keep all of it, and that of the terms that appear as they should."""
    markup, terms = [], []
    for source, translation in zip(sources, translations, strict=True):
        if (is_kept := keeps_markup(source, translation)) is not None:
            markup.append(is_kept)
        source, translation = without_markup(source), without_markup(translation).casefold()
        for start, end, wanted in glossary.terms_in(source) if glossary else ():
            terms.append((wanted or source[start:end]).casefold() in translation)
    found = {"markup_kept": markup, "terms_kept": terms}
    return {name: 100 * sum(each) / len(each) for name, each in found.items() if each}


def sentence_chrf(hypothesis: str, reference: str) -> float:
    from sacrebleu.metrics import CHRF

    return CHRF().sentence_score(hypothesis, [reference]).score


def answer_scores(predicted: str, answers: list[str], by_characters: bool = False) -> tuple[float, float]:
    """Exact match and F1 (Rajpurkar et al. 2016, section 6.1) against the best answer. Characters may be the words."""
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
