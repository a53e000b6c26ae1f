"""BLEU and chrF, by sacreBLEU."""

from collections.abc import Sequence
from typing import Any

from tfm.data.sentences import is_chinese, is_unspaced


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


def sentence_chrf(hypothesis: str, reference: str) -> float:
    from sacrebleu.metrics import CHRF

    return CHRF().sentence_score(hypothesis, [reference]).score
