"""A BERT: fills masks, is scored on raw text, and leaves for transformers."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfm.data.datasets.buckets import length_buckets
from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.masking import MaskedRows
from tfm.data.datasets.passages import Paragraphs, survey
from tfm.data.datasets.spans import Examples
from tfm.data.datasets.windows import capacity
from tfm.data.readers.documents import Documents, Paths, Split
from tfm.data.readers.text import as_lines
from tfm.data.tokenizers.wordpiece import WordPiece
from tfm.errors import UserError
from tfm.interop import bert
from tfm.interop.heads import PublishedHead
from tfm.models.bert import Bert, BertConfig, init_bert, trained_heads
from tfm.runtime.console import warn
from tfm.runtime.devices import ByRows, replicated
from tfm.runtime.paths import PathLike, as_path, scratch_folder
from tfm.tasks.masked_lm.examples import draw_examples
from tfm.tasks.masked_lm.task import MaskedLMTask
from tfm.tasks.pretrained import Pretrained
from tfm.tasks.windows import require_batch_size
from tfm.tokens import Tokens
from tfm.training.run import Checkpoint, Run
from tfm.training.step import Evaluator
from tfm.training.task import Params

EVALUATION_LENGTH, EVALUATION_ROWS = 128, 16


class Encoder(Pretrained):
    """Made by `tfm.load` and `tfm.pretrain`."""

    _noun, _Module, _Config, _Tokenizer = "a BERT", Bert, BertConfig, WordPiece
    _preset_after_finetuning = None

    def fill_mask(
        self, lines: Iterable[str], *, top_k: int = 5, batch_size: int = 32
    ) -> list[list[list[dict[str, Any]]]]:
        """For each line, for each `[MASK]` in it, the `top_k` likeliest `{"token", "score"}`, best first."""
        self._require_head()
        if not 1 <= top_k <= len(self.tokenizer):
            raise UserError(f"--top-k must be from 1 to {len(self.tokenizer)}, not {top_k}")
        lines = as_lines(lines)
        require_batch_size(batch_size)
        encoded, size = (
            self._encode(lines, "each mask sees only the text around it"),
            capacity(self.tokenizer, self._length),
        )
        windows, indices, results = [], [], []
        for line, ids in zip(lines, encoded, strict=True):
            masks = [place for place, id in enumerate(ids) if id == self.tokenizer.mask_id]
            if line.strip() and not masks:
                raise UserError(f"there is no [MASK], in capitals, in the line {line[:60]!r}")
            for place in masks:
                start = max(0, min(place - size // 2, len(ids) - size))
                segment = self.tokenizer.add_special_tokens(ids[start : start + size])
                windows.append(segment.ids)
                indices.append(segment.starts[0] + place - start)
            results.append(range(len(windows) - len(masks), len(windows)))
        guesses, params = {}, replicated(self.params)
        for members, tokens in length_buckets(windows, batch_size * jax.local_device_count(), self._length):
            at = np.pad([indices[member] for member in members], (0, len(tokens.ids) - len(members)))
            found = _guess(self._fast, len(self.tokenizer), top_k, params, (tokens, at))
            for member, scores, ids in zip(members, *found, strict=False):
                pieces = zip(self.tokenizer.pieces(ids), scores.tolist(), strict=True)
                guesses[member] = [{"token": token, "score": score} for token, score in pieces]
        return [[guesses[member] for member in members] for members in results]

    def _score(self, paragraphs: Paragraphs) -> dict[str, Any]:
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
            task = MaskedLMTask(self._fast, rows, rows, nsp)
            scores = task.validate(self.params, lambda: Evaluator(task).means(self.params, rows, EVALUATION_ROWS))
            if "mlm_loss" not in scores:
                raise UserError(f"there is too little text in {text.paragraphs} to mask any")
            return scores | {"examples": len(examples.spans)}

    def pretraining_examples(
        self, text: Paths, *, documents: Split | None = None, count: int = 8, seed: int = 0
    ) -> list[dict[str, Any]]:
        """A sample of what pretraining makes of raw text: each `{"tokens", "type_ids", "answers", "is_next"}`."""
        self._require_bert("has no masked examples")
        return draw_examples(self.folder, self.tokenizer, self._length, Documents(text, documents), count, seed)

    def export(self, out: PathLike, *, format: Literal["huggingface"] = "huggingface") -> None:
        """Writes a folder that transformers' `AutoModel` and `AutoTokenizer` load."""
        self._require_bert("transformers has no class for with its head")
        self._require_format(format, "huggingface")
        if obstacles := bert.obstacles(self.module.config, list(self._parts)):
            raise UserError(f"transformers has no class for a model with {' and '.join(obstacles)}")
        bert.write(as_path(out), self.module.config, self.params, self.tokenizer, self._length, self._head())

    def _restore(self, run: Run, checkpoint: Checkpoint) -> Params:
        return run.params(
            partial(init_bert, self.module, heads=trained_heads(run.settings()["options"]["nsp"])), checkpoint
        )

    def _head(self) -> PublishedHead | None:
        return None

    def _require_bert(self, lack: str) -> None:
        """A `Predictor` is an `Encoder`, whatever its backbone."""
        if not isinstance(self.module, Bert):
            raise UserError(f"{self.folder} holds {self._kind._noun}, which {lack}")

    def _require_head(self) -> None:
        if "masked_lm" not in self.params["params"]:
            raise UserError(f"{self.folder} has no masked-LM head, so it cannot guess or score masked words")


@partial(ByRows, fixed=3)
def _guess(module: Bert, pieces: int, top_k: int, params: Params, rows: tuple[Tokens, Array]) -> Sequence[Array]:
    model, (tokens, indices) = module.bind(params), rows
    logits = model.token_logits(model(tokens)[jnp.arange(len(indices)), indices])
    return jax.lax.top_k(jax.nn.softmax(logits)[:, :pieces], top_k)
