"""What pretraining feeds a BERT, in a form that a person can read."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.masking import Examples, MaskedBatch, MaskedRows
from tfm.data.datasets.passages import survey
from tfm.data.readers.documents import Documents
from tfm.data.tokenizers.protocol import EncoderTokenizer
from tfm.errors import UserError
from tfm.runtime.paths import scratch_folder
from tfm.tasks.masked_lm.presets import PretrainingConfig


def draw_examples(
    trained_with: Any, tokenizer: EncoderTokenizer, length: int, documents: Documents, count: int, seed: int
) -> list[dict[str, Any]]:
    """Made by the trainer's own code, with the options that the model was `trained_with`, or else with the paper's."""
    if count < 1 or seed < 0:
        raise UserError(f"count must be at least 1 and seed at least 0, not {count} and {seed}")
    options = trained_with if isinstance(trained_with, PretrainingConfig) else PretrainingConfig()
    random = np.random.default_rng(seed)
    with scratch_folder() as cache:
        examples = Examples(Corpus(survey(documents), tokenizer, cache), options.length or length, options.nsp)
        if count > len(examples.spans):
            raise UserError(f"{documents} makes only {len(examples.spans):,} examples; lower count, or give more text")
        rows = MaskedRows(examples, tokenizer, options.mask_rate, options.whole_word)
        chosen = random.permutation(len(rows))[:count]
        batch = rows.batch(chosen, random.integers(2**32, size=len(chosen), dtype=np.uint32))
    return list(islice(_unpacked(batch, tokenizer), count))


def _unpacked(batch: MaskedBatch, tokenizer: EncoderTokenizer) -> Iterator[dict[str, Any]]:
    for row, segment_ids in enumerate(batch.tokens.segment_ids):
        answers, labels = (
            dict(zip(asked.indices[row, asked.valid[row]].tolist(), asked.labels[row].tolist(), strict=False))
            for asked in (batch.masks, batch.pairs)
        )
        for segment in range(1, segment_ids.max() + 1):
            indices = np.flatnonzero(segment_ids == segment).tolist()
            yield {
                "tokens": tokenizer.pieces(batch.tokens.ids[row, indices]),
                "type_ids": batch.type_ids[row, indices].tolist(),
                "answers": {n: tokenizer.pieces([answers[at]])[0] for n, at in enumerate(indices) if at in answers},
                "is_next": labels[indices[0]] == 0 if indices[0] in labels else None,
            }
