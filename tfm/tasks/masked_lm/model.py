"""A BERT: fills masks, scores lines, is evaluated on raw text, and is exported."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.masking import MaskedRows
from tfm.data.datasets.passages import survey
from tfm.data.datasets.spans import Examples
from tfm.data.datasets.windows import Window, WindowBatch, capacity
from tfm.data.readers.documents import Documents, Paragraphs, Paths, Split
from tfm.errors import UserError
from tfm.inference.batching import ByRows, run_windows
from tfm.inference.lines import Lines, as_lines
from tfm.inference.scoring import Score, masked_log_probabilities
from tfm.interop.huggingface.folders import Published, write_published
from tfm.interop.huggingface.heads import PublishedHead
from tfm.interop.onnx.export import write_onnx
from tfm.layers.pooling import gather
from tfm.models.bert import Bert, init_bert, trained_heads
from tfm.runs.folder import Checkpoint, Run
from tfm.runtime.console import warn
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike, as_path, scratch_folder
from tfm.tasks.masked_lm.loss import bert_scores, bert_sums, bert_weights
from tfm.tasks.masked_lm.masked_examples import draw_examples
from tfm.tasks.pretraining.model import Pretrained
from tfm.training.evaluation import Evaluator

EVALUATION_LENGTH, EVALUATION_ROWS = 128, 16


class Encoder(Pretrained):
    """Made by `tfm.load` and `tfm.pretrain`."""

    _noun = "a BERT"
    _task = "masked_lm"

    def fill_mask(
        self, lines: Iterable[str], *, top_k: int = 5, batch_size: int = 32
    ) -> list[list[list[dict[str, Any]]]]:
        """For each line, for each `[MASK]` in it, the `top_k` likeliest `{"token", "score"}`, best first."""
        self._require_head()
        if not 1 <= top_k <= len(self.tokenizer):
            raise UserError(f"--top-k must be from 1 to {len(self.tokenizer)}, not {top_k}")
        lines = as_lines(lines)
        encoded = self._encode(lines, "each mask sees only the text around it")
        self._warn_of_unknown(lines, encoded)
        windows = [self._mask_windows(lines, index, ids) for index, ids in enumerate(encoded)]
        guess = partial(_guess.start, self._fast, len(self.tokenizer), top_k)
        found = iter(run_windows(guess, self.params, [window for some in windows for window in some], batch_size))
        return [[self._guesses(*mask) for _ in some for mask in next(found)] for some in windows]

    def score(self, lines: Iterable[str], *, batch_size: int = 32) -> list[Score]:
        """For each line, its number of `tokens`, and their summed `log_probability` when each is masked in turn.

        That is the pseudo-log-likelihood (Salazar et al. 2020).
        """
        self._require_head()
        function = partial(masked_log_probabilities.start, self._fast, self.tokenizer.mask_id)
        size = capacity(self.tokenizer, self._length)
        return self._score_lines(lines, size, lambda ids: self._around(ids, range(len(ids))), function, batch_size)

    def _mask_windows(self, lines: Lines[str], index: int, ids: list[int]) -> list[Window]:
        masks = [place for place, id in enumerate(ids) if id == self.tokenizer.mask_id]
        if lines[index].strip() and not masks:
            raise UserError(f"{lines.place(index)} has no [MASK], in capitals: {lines[index][:60]!r}")
        return list(self._around(ids, masks))

    def _around(self, ids: list[int], indices: Iterable[int]) -> Iterator[Window]:
        """A window for each index, with the index as near its middle as can be."""
        size = capacity(self.tokenizer, self._length)
        for index in indices:
            start = max(0, min(index - size // 2, len(ids) - size))
            segment = self.tokenizer.add_special_tokens(ids[start : start + size])
            yield Window([segment], [segment.starts[0] + index - start])

    def _guesses(self, scores: np.ndarray, ids: np.ndarray) -> list[dict[str, Any]]:
        pieces = self.tokenizer.words_of(ids.astype(int))
        return [{"token": token, "score": score} for token, score in zip(pieces, scores.tolist(), strict=True)]

    def _evaluate_text(self, paragraphs: Paragraphs) -> dict[str, Any]:
        """The pairs and masks depend on the text and tokenizer alone."""
        self._require_head()
        text = survey(paragraphs)
        nsp = "next_sentence" in self.params["params"]
        if nsp and text.documents < 2:
            warn("the text is one document, so NSP is not scored; --documents says where documents end")
        nsp &= text.documents > 1
        with scratch_folder() as cache:
            examples = Examples(Corpus(text, self.tokenizer, cache), min(self._length, EVALUATION_LENGTH), nsp)
            examples.corpus.report("evaluation")
            rows = MaskedRows(examples, self.tokenizer)
            evaluator = Evaluator(partial(bert_sums, self._fast, nsp), bert_weights)
            scores = bert_scores(evaluator.means(self.params, rows, EVALUATION_ROWS))
            if "mlm_loss" not in scores:
                raise UserError(f"there is too little text in {text.paragraphs} to mask any")
            return scores | {"examples": len(examples.spans)}

    def pretraining_examples(
        self, text: Paths, *, documents: Split | None = None, count: int = 8, seed: int = 0
    ) -> list[dict[str, Any]]:
        """A sample of what pretraining makes of raw text: each `{"tokens", "type_ids", "answers", "is_next"}`."""
        self._require_bert("has no masked examples")
        return draw_examples(self.folder, self.tokenizer, self._length, Documents(text, documents), count, seed)

    def export(self, out: PathLike, *, format: Literal["huggingface", "onnx"] = "huggingface") -> None:
        """Writes a folder that transformers' `AutoTokenizer` loads, with a model for `AutoModel` or ONNX Runtime."""
        self._require_bert("cannot be exported with its head")
        self._require_format(format, "huggingface", "onnx")
        config = self.module.config
        model = Published(self._task, config, self.params, self.tokenizer, self._length, self._head())
        write = write_onnx if format == "onnx" else write_published
        write(as_path(out), model, self._overrides)

    @classmethod
    def _stored_params(cls, module: Bert, run: Run, checkpoint: Checkpoint) -> Params:
        heads = trained_heads(run.settings()["options"]["nsp"])
        return run.params(partial(init_bert, module, heads=heads), checkpoint)

    def _init(self, module: Bert, key: Array) -> Params:
        return init_bert(module, key, tuple(self.params["params"]))

    def _head(self) -> PublishedHead | None:
        return None

    def _require_bert(self, lack: str) -> None:
        """A `Predictor` is an `Encoder`, whatever its backbone."""
        if not isinstance(self.module, Bert):
            raise UserError(f"{self.folder} holds {self._noun}, which {lack}")

    def _require_head(self) -> None:
        if "masked_lm" not in self.params["params"]:
            raise UserError(f"{self.folder} has no masked-LM head, so it cannot guess or score masked words")


@partial(ByRows, fixed=3)
def _guess(
    module: Bert, pieces: int, top_k: int, params: Params, batch: WindowBatch
) -> Float[Array, "batch indices 2 top_k"]:
    """The probabilities of the likeliest tokens, and their ids."""
    model = module.bind(params)
    logits = model.token_logits(gather(model(batch.tokens), batch.indices))
    scores, ids = jax.lax.top_k(jax.nn.softmax(logits)[..., :pieces], top_k)
    return jnp.stack([scores, ids.astype(jnp.float32)], axis=2)
