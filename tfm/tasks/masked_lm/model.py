"""A BERT: fills masks, scores lines, is evaluated on raw text, and is exported."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.masking import Examples, MaskedRows
from tfm.data.datasets.passages import survey
from tfm.data.datasets.windows import Window, WindowBatch, capacity
from tfm.data.readers.documents import Documents, Paragraphs, Paths, Split
from tfm.data.readers.unlabelled import Needs
from tfm.errors import UserError
from tfm.inference.batching import ByRows
from tfm.inference.lines import Lines, as_texts
from tfm.inference.model import Model, Read, require_format
from tfm.inference.scoring import of_labels, scoring
from tfm.inference.tables import TextColumns, answered, asks_for_table
from tfm.inference.tokenising import encode_lines, warn_of_unknown
from tfm.interop.huggingface.folders import Published, write_published
from tfm.interop.huggingface.heads import PublishedHead
from tfm.interop.onnx.export import write_onnx
from tfm.layers.pooling import gather
from tfm.models.bert import Bert, init_bert, trained_heads
from tfm.runs.own_parts import overrides_of
from tfm.runs.spec import ModelSpec
from tfm.runtime.console import warn
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike, as_path, scratch_folder
from tfm.tasks.masked_lm.loss import bert_scores, bert_sums, bert_weights
from tfm.tasks.masked_lm.masked_examples import draw_examples
from tfm.tasks.pretraining.model import Pretrained
from tfm.tasks.pretraining.scoring import score_lines
from tfm.training.evaluation import Evaluator

EVALUATION_LENGTH, EVALUATION_ROWS = 128, 16


class Encoder(Pretrained):
    """Made by `tfm.load` and `tfm.pretrain`."""

    noun = "a BERT"
    trained_by = "masked_lm"

    def fill_mask(
        self, lines: Iterable[str], *, top_k: int = 5, batch_size: int = 32
    ) -> list[list[list[dict[str, Any]]]]:
        """For each line, for each `[MASK]` in it, the `top_k` likeliest `{"token", "score"}`, best first."""
        self._require_head()
        if not 1 <= top_k <= len(self.tokenizer):
            raise UserError(f"--top-k must be from 1 to {len(self.tokenizer)}, not {top_k}")
        lines = as_texts(lines)
        encoded = encode_lines(self.tokenizer, lines, self.length, "each mask sees only the text around it")
        warn_of_unknown(self.tokenizer, lines, encoded)
        windows = [self._mask_windows(lines, index, ids) for index, ids in enumerate(encoded)]
        every = [window for some in windows for window in some]
        found = iter(self.network.run(_guess, (len(self.tokenizer), top_k), every, batch_size))
        return [[self._guesses(*mask) for _ in some for mask in next(found)] for some in windows]

    def score(self, lines: Iterable[str] | Any, *, batch_size: int = 32, text_columns: TextColumns = None) -> Any:
        """For each line, its number of `tokens`, and their summed `log_probability` when each is masked in turn.

        That is the pseudo-log-likelihood (Salazar et al. 2020).
        """
        if asks_for_table(lines, text_columns):
            return answered(lines, text_columns, scoring(partial(self.score, batch_size=batch_size), Needs()))
        self._require_head()

        def windows(ids: list[int]) -> Iterator[Window]:
            return self._around(ids, range(len(ids)))

        run = partial(self.network.run, masked_log_probabilities, (self.tokenizer.mask_id,))
        size = capacity(self.tokenizer, self.length)
        return score_lines(self.tokenizer, lines, self.length, size, windows, run, batch_size)

    def _mask_windows(self, lines: Lines[str], index: int, ids: list[int]) -> list[Window]:
        masks = [place for place, id in enumerate(ids) if id == self.tokenizer.mask_id]
        if lines[index].strip() and not masks:
            raise UserError(f"{lines.place(index)} has no [MASK], in capitals: {lines[index][:60]!r}")
        return list(self._around(ids, masks))

    def _around(self, ids: list[int], indices: Iterable[int]) -> Iterator[Window]:
        """A window for each index, with the index as near its middle as can be."""
        size = capacity(self.tokenizer, self.length)
        for index in indices:
            start = max(0, min(index - size // 2, len(ids) - size))
            segment = self.tokenizer.add_special_tokens(ids[start : start + size])
            yield Window([segment], [segment.starts[0] + index - start])

    def _guesses(self, scores: np.ndarray, ids: np.ndarray) -> list[dict[str, Any]]:
        pieces = self.tokenizer.words_of(ids.astype(int))
        return [{"token": token, "score": score} for token, score in zip(pieces, scores.tolist(), strict=True)]

    def evaluate_text(self, paragraphs: Paragraphs) -> dict[str, Any]:
        """The pairs and masks depend on the text and tokenizer alone."""
        self._require_head()
        text = survey(paragraphs)
        nsp = "next_sentence" in self.params["params"]
        if nsp and text.documents < 2:
            warn("the text is one document, so NSP is not scored; --documents says where documents end")
        nsp &= text.documents > 1
        with scratch_folder() as cache:
            examples = Examples(Corpus(text, self.tokenizer, cache), min(self.length, EVALUATION_LENGTH), nsp)
            examples.corpus.report("evaluation")
            rows = MaskedRows(examples, self.tokenizer)
            sums = partial(bert_sums, self.network.fast, nsp)
            evaluator = Evaluator(sums, bert_weights, identity=sums)
            scores = bert_scores(evaluator.means(self.params, rows, EVALUATION_ROWS))
            if "mlm_loss" not in scores:
                raise UserError(f"there is too little text in {text.paragraphs} to mask any")
            return scores | {"examples": len(examples.spans)}

    def pretraining_examples(
        self, text: Paths, *, documents: Split | None = None, count: int = 8, seed: int = 0
    ) -> list[dict[str, Any]]:
        """A sample of what pretraining makes of raw text: each `{"tokens", "type_ids", "answers", "is_next"}`."""
        return draw_examples(
            self.provenance.options, self.tokenizer, self.length, Documents(text, documents), count, seed
        )

    def export(self, out: PathLike, *, format: Literal["huggingface", "onnx"] = "huggingface") -> None:
        """Writes a folder that transformers' `AutoTokenizer` loads, with a model for `AutoModel` or ONNX Runtime."""
        export_encoder(self, out, format)

    @classmethod
    def read_params(cls, module: Bert, spec: ModelSpec, read: Read) -> Params:
        return read(partial(init_bert, module, heads=trained_heads(spec.options.nsp)))

    def _require_head(self) -> None:
        if "masked_lm" not in self.params["params"]:
            raise UserError(
                f"{self.folder} has no masked-LM head, so it cannot fill masks or score them; "
                "an embedder, a fine-tuned model and a discriminator such as ELECTRA or DeBERTa-v3 have none"
            )


def export_encoder(encoder: Model, out: PathLike, format: str, head: PublishedHead | None = None) -> None:
    require_format(encoder, format, "huggingface", "onnx")
    module, length = encoder.module, encoder.network.limits.length
    model = Published(Encoder.trained_by, module.config, encoder.params, encoder.tokenizer, length, head)
    write = write_onnx if format == "onnx" else write_published
    write(as_path(out), model, overrides_of(module))


@partial(ByRows, fixed=2)
def masked_log_probabilities(
    module: Bert, mask_id: int, params: Params, batch: WindowBatch
) -> Float[Array, "batch indices"]:
    """Of the tokens at the indices, with those tokens masked."""
    ids = batch.tokens.ids
    is_chosen = (batch.indices[..., None] == jnp.arange(ids.shape[1])) & batch.valid[..., None]
    masked = batch.tokens._replace(ids=jnp.where(is_chosen.any(axis=1), mask_id, ids))
    states = module.bind(params).features(masked, jnp.asarray(batch.type_ids), None, batch.indices)
    return of_labels(partial(module.apply, params, method="token_logits"), states, gather(ids, batch.indices))


@partial(ByRows, fixed=3)
def _guess(
    module: Bert, pieces: int, top_k: int, params: Params, batch: WindowBatch
) -> Float[Array, "batch indices 2 top_k"]:
    """The probabilities of the likeliest tokens, and their ids."""
    model = module.bind(params)
    logits = model.token_logits(gather(model(batch.tokens), batch.indices))
    scores, ids = jax.lax.top_k(jax.nn.softmax(logits)[..., :pieces], top_k)
    return jnp.stack([scores, ids.astype(jnp.float32)], axis=2)
