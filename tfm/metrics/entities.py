"""CoNLL's scores of whole entities, by SeqScore."""

from collections.abc import Sequence
from typing import Any

from seqscore.scoring import ClassificationScore, score_label_sequences

from tfm.metrics.classes import rates


def entity_scores(true: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> dict[str, Any]:
    """From each sentence's tags, in IOB2."""
    found, _ = score_label_sequences(predicted, true, "BIO", repair=None)
    by_kind = {kind: _rates(part) for kind, part in sorted(found.type_scores.items())}
    overall = {name: rate for name, rate in _rates(found).items() if name != "support"}
    return overall | {"classes": by_kind}


def _rates(score: ClassificationScore) -> dict[str, float]:
    return rates(score.true_pos, score.total_pos, score.total_ref)
