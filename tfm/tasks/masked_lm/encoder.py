"""A pretrained BERT: fills masks, embeds text, and leaves for transformers."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tfm.console import counted, warn
from tfm.data.buckets import length_buckets
from tfm.data.documents import Documents, Paths, Split
from tfm.data.masking import MaskedRows
from tfm.data.passages import Examples, survey
from tfm.data.text import PathLike, as_lines
from tfm.data.wordpiece import WordPiece
from tfm.errors import UserError
from tfm.interop import huggingface
from tfm.models.bert import Bert
from tfm.tasks.jobs import own_parts
from tfm.tasks.masked_lm.task import MaskedLMTask
from tfm.tokens import Tokens
from tfm.training.step import Evaluator
from tfm.training.task import Params

Pooling = Literal["cls", "mean"]
EVALUATION_LENGTH, EVALUATION_ROWS = 128, 16


class Encoder:
    """Made by `tfm.load` and `tfm.pretrain`."""

    def __init__(
        self, module: Bert, params: Params, tokenizer: WordPiece, length: int, folder: Path, preset: str
    ) -> None:
        self.module, self.params, self.tokenizer, self.folder = module, jax.device_put(params), tokenizer, folder
        self._length, self._preset = length, preset
        self._compiled_embed = jax.jit(self._embed, static_argnames=("layers", "pooling"))
        self._compiled_guess = jax.jit(self._guess, static_argnames="top_k")

    def fill_mask(
        self, lines: Iterable[str], *, top_k: int = 5, batch_size: int = 32
    ) -> list[list[list[dict[str, Any]]]]:
        """For each line, for each `[MASK]` in it, the `top_k` likeliest `{"token", "score"}`, best first."""
        self._require_head()
        if not 1 <= top_k <= len(self.tokenizer):
            raise UserError(f"--top-k must be from 1 to {len(self.tokenizer)}, not {top_k}")
        lines = as_lines(lines)
        encoded, room = self._encode(lines, "each mask sees only the text around it"), self._length - 2
        windows, places, results = [], [], []
        for line, ids in zip(lines, encoded, strict=True):
            masks = [place for place, id in enumerate(ids) if id == self.tokenizer.mask_id]
            if line.strip() and not masks:
                raise UserError(f"there is no [MASK], in capitals, in the line {line[:60]!r}")
            for place in masks:
                start = max(0, min(place - room // 2, len(ids) - room))
                windows.append(ids[start : start + room])
                places.append(place - start + 1)
            results.append(range(len(windows) - len(masks), len(windows)))
        guesses = {}
        for members, tokens in self._batches(windows, batch_size):
            at = np.pad([places[member] for member in members], (0, len(tokens.ids) - len(members)))
            found = jax.device_get(self._compiled_guess(self.params, tokens, at, top_k))
            for member, scores, ids in zip(members, *found, strict=False):
                pieces = zip(self.tokenizer.pieces(ids), scores.tolist(), strict=True)
                guesses[member] = [{"token": token, "score": score} for token, score in pieces]
        return [[guesses[member] for member in members] for members in results]

    def embed(
        self, lines: Iterable[str], *, layers: Sequence[int] = (-1,), pooling: Pooling = "mean", batch_size: int = 32
    ) -> Float[np.ndarray, "lines features"]:
        """A vector for each line, from the given layers end to end. Layer 0 is the embeddings, and -1 the last.

        The mean counts [CLS] and [SEP]. A line that is too long gets the mean over its windows, by their lengths.
        """
        depth, layers = self.module.config.layers, tuple(layers)
        if not layers or not all(-depth - 1 <= layer <= depth for layer in layers):
            raise UserError(f"--layers must be from {-depth - 1} to {depth} for this model, not {list(layers)}")
        if pooling not in ("cls", "mean"):
            raise UserError(f"--pooling must be cls or mean, not {pooling!r}")
        encoded = self._encode(as_lines(lines), "each is embedded in windows, whose vectors are averaged")
        windows, owners, shares = [], [], []
        for line, ids in enumerate(encoded):
            for window in np.array_split(np.array(ids, int), max(1, -(-len(ids) // (self._length - 2)))):
                windows.append(window.tolist())
                owners.append(line)
                shares.append(len(window) / len(ids) if ids else 1.0)
        vectors = np.zeros((len(encoded), len(layers) * self.module.config.width), np.float32)
        for members, tokens in self._batches(windows, batch_size):
            pooled = np.asarray(self._compiled_embed(self.params, tokens, layers, pooling))
            for member, vector in zip(members, pooled, strict=False):
                vectors[owners[member]] += shares[member] * vector
        return vectors

    def evaluate(self, data: Paths, *, documents: Split | None = None) -> dict[str, Any]:
        """Masked-LM and NSP scores on raw text. The pairs and masks depend on the text and tokenizer alone."""
        self._require_head()
        text = survey(Documents(data, documents))
        nsp = "next_sentence" in self.params["params"]
        if nsp and text.documents < 2:
            warn("the text is one document, so NSP is not scored; --documents says where documents end")
        nsp &= text.documents > 1
        with tempfile.TemporaryDirectory() as cache:
            examples = Examples(text, self.tokenizer, min(self._length, EVALUATION_LENGTH), nsp, Path(cache))
            examples.report("evaluation")
            rows = MaskedRows(examples, self.tokenizer)
            task = MaskedLMTask(self.module, rows, rows, nsp)
            scores = task.validate(self.params, Evaluator(task).means(self.params, rows, EVALUATION_ROWS))
            if "mlm_loss" not in scores:
                raise UserError(f"there is too little text in {text.paragraphs} to mask any")
            return scores | {"examples": len(examples.spans)}

    def export(self, out: PathLike, *, format: Literal["huggingface"] = "huggingface") -> None:
        """Writes a folder that transformers' `AutoModel` and `AutoTokenizer` load."""
        if format != "huggingface":
            raise UserError(f"an encoder exports with --format huggingface, not {format}")
        parts = list(own_parts(self.module.attend, self.module.block))
        if obstacles := huggingface.obstacles(self.module.config, parts):
            raise UserError(f"transformers has no class for a model with {' and '.join(obstacles)}")
        huggingface.write(Path(out), self.module.config, self.params, self.tokenizer, self._length)

    def _require_head(self) -> None:
        if "masked_lm" not in self.params["params"]:
            raise UserError(f"{self.folder} has no masked-LM head, so it can only embed")

    def _encode(self, lines: list[str], if_long: str) -> list[list[int]]:
        encoded = [self.tokenizer.encode(line) for line in lines]
        if long := sum(len(ids) + 2 > self._length for ids in encoded):
            warn(f"{counted(long, 'line')} longer than the {self._length} tokens that this model takes: {if_long}")
        return encoded

    def _batches(self, windows: list[list[int]], size: int) -> Iterable[tuple[list[int], Tokens]]:
        if size < 1:
            raise UserError(f"--batch-size must be at least 1, not {size}")
        framed = [[self.tokenizer.cls_id, *window, self.tokenizer.sep_id] for window in windows]
        return length_buckets(framed, size, self._length)

    def _guess(self, params: Params, tokens: Tokens, places: Int[Array, " batch"], top_k: int) -> Sequence[Array]:
        model = self.module.bind(params)
        logits = model.token_logits(model(tokens)[jnp.arange(len(places)), places])
        return jax.lax.top_k(jax.nn.softmax(logits)[:, : len(self.tokenizer)], top_k)

    def _embed(self, params: Params, tokens: Tokens, layers: tuple[int, ...], pooling: Pooling) -> Array:
        _, extras = self.module.apply(params, tokens, mutable="intermediates")
        states = jnp.concatenate([extras["intermediates"]["encoder"]["states"][layer] for layer in layers], axis=-1)
        real = (tokens.segment_ids > 0)[..., None]
        return states[:, 0] if pooling == "cls" else jnp.sum(states * real, axis=1) / jnp.maximum(real.sum(axis=1), 1)
