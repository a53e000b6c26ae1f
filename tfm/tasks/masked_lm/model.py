"""A BERT: fills masks, scores lines, is evaluated on raw text, and is exported."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from tfm.data.datasets.windows import Window, capacity
from tfm.data.readers.documents import Documents, Paragraphs, Paths, Split
from tfm.data.readers.unlabelled import Needs
from tfm.data.tokenizers.pipeline import MASK
from tfm.errors import UserError
from tfm.inference.exports import Engine, Quantization
from tfm.inference.lines import Lines, as_texts
from tfm.inference.model import Read
from tfm.inference.scoring import scoring
from tfm.inference.tables import TextColumns, answered, asks_for_table
from tfm.inference.tokenising import encode_lines, warn_of_unknown
from tfm.runs.spec import ModelSpec
from tfm.runtime.paths import PathLike
from tfm.tasks.pretraining.model import Pretrained
from tfm.tasks.pretraining.scoring import score_lines

if TYPE_CHECKING:
    from tfm.runtime.devices import Params


class Guesses(NamedTuple):
    """For one mask, best first."""

    scores: list[float]
    ids: list[int]

    @classmethod
    def of(cls, scores: np.ndarray, ids: np.ndarray) -> Guesses:
        return cls(scores.tolist(), ids.astype(int).tolist())


class Encoder(Pretrained):
    """Made by `tfm.load` and `tfm.pretrain`."""

    noun = "a BERT"
    trained_by = "masked_lm"

    def fill_mask(
        self, lines: Iterable[str], *, top_k: int = 5, batch_size: int = 32
    ) -> list[list[list[dict[str, Any]]]]:
        """For each line, for each `[MASK]` in it, the `top_k` likeliest `{"token", "score"}`, best first."""
        return [list(map(self._spelled, masks)) for masks in self.mask_guesses(lines, top_k, batch_size)]

    @property
    def fills_masks(self) -> bool:
        return not isinstance(self.network, Engine) and "masked_lm" in self.params["params"]

    def mask_guesses(self, lines: Iterable[str], top_k: int, batch_size: int = 32) -> list[list[Guesses]]:
        network = self._with_head("fill masks")
        from tfm.tasks.masked_lm.programs import guesses  # imports JAX

        if not 1 <= top_k <= len(self.tokenizer):
            raise UserError(f"--top-k must be from 1 to {len(self.tokenizer)}, not {top_k}")
        lines = as_texts(lines)
        encoded = encode_lines(self.tokenizer, lines, self.length, "each mask sees only the text around it")
        warn_of_unknown(self.tokenizer, lines, encoded)
        windows = [self._mask_windows(lines, index, ids) for index, ids in enumerate(encoded)]
        every = [window for some in windows for window in some]
        found = iter(network.run(guesses, (len(self.tokenizer), top_k), every, batch_size))
        return [[Guesses.of(*mask) for _ in some for mask in next(found)] for some in windows]

    def with_usual_masks(self, line: str) -> str:
        """`[MASK]` in place of the model's own spelling, such as `<mask>`."""
        (own,) = self.tokenizer.pieces([self.tokenizer.mask_id])
        return line.replace(own, MASK)

    def filled(self, line: str, tokens: Mapping[int, str]) -> str:
        """With the masks of these numbers replaced. A token may start with ##, or with a space of its own."""
        text, *following = self.with_usual_masks(line).split(MASK)
        for number, after in enumerate(following):
            token = tokens.get(number, MASK)
            if token.startswith("##"):
                text = text.rstrip() + token[2:]
            else:
                text += token if text[-1:].strip() else token.lstrip()
            text += after
        return text

    def score(self, lines: Iterable[str] | Any, *, batch_size: int = 32, text_columns: TextColumns = None) -> Any:
        """For each line, its number of `tokens`, and their summed `log_probability` when each is masked in turn.

        That is the pseudo-log-likelihood (Salazar et al. 2020).
        """
        if asks_for_table(lines, text_columns):
            return answered(lines, text_columns, scoring(partial(self.score, batch_size=batch_size), Needs()))
        network = self._with_head("score lines")
        from tfm.tasks.masked_lm.programs import masked_log_probabilities  # imports JAX

        def windows(ids: list[int]) -> Iterator[Window]:
            return self._around(ids, range(len(ids)))

        run = partial(network.run, masked_log_probabilities, (self.tokenizer.mask_id,))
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

    def _spelled(self, guesses: Guesses) -> list[dict[str, Any]]:
        pieces = self.tokenizer.words_of(guesses.ids)
        return [{"token": token, "score": score} for token, score in zip(pieces, guesses.scores, strict=True)]

    def evaluate_text(self, paragraphs: Paragraphs) -> dict[str, Any]:
        """The pairs and masks depend on the text and tokenizer alone."""
        network = self._with_head("score raw text")
        from tfm.tasks.masked_lm.programs import text_scores  # imports JAX

        return text_scores(network, self.tokenizer, paragraphs)

    def pretraining_examples(
        self, text: Paths, *, documents: Split | None = None, count: int = 8, seed: int = 0
    ) -> list[dict[str, Any]]:
        """A sample of what pretraining makes of raw text: each `{"tokens", "type_ids", "answers", "is_next"}`."""
        from tfm.tasks.masked_lm.masked_examples import draw_examples  # imports JAX

        return draw_examples(
            self.provenance.options, self.tokenizer, self.length, Documents(text, documents), count, seed
        )

    def export(
        self,
        out: PathLike,
        *,
        format: Literal["huggingface", "onnx"] = "huggingface",
        quantize: Quantization | None = None,
    ) -> None:
        """Writes a folder that transformers' `AutoTokenizer` loads, with a model for `AutoModel` or ONNX Runtime."""
        self.network.in_jax("be exported again")
        from tfm.tasks.masked_lm.exporting import export_encoder  # imports JAX

        export_encoder(self, out, format, quantize)

    @classmethod
    def read_params(cls, module: Any, spec: ModelSpec, read: Read) -> Params:
        from tfm.models.bert import init_bert, trained_heads  # imports JAX

        return read(partial(init_bert, module, heads=trained_heads(spec.options.nsp)))

    def _with_head(self, purpose: str) -> Any:
        """Its network, which has to be JAX's and to have masked LM's head."""
        network = self.network.in_jax(purpose)
        if not self.fills_masks:
            raise UserError(
                f"{self.folder} has no masked-LM head, so it cannot fill masks or score them; "
                "an embedder, a fine-tuned model and a discriminator such as ELECTRA or DeBERTa-v3 have none"
            )
        return network
