"""A pretrained model: embeds texts and words, fills masks, and leaves for transformers."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfm.console import counted, warn
from tfm.data.buckets import length_buckets
from tfm.data.documents import Documents, Paths, Split
from tfm.data.masking import MaskedRows
from tfm.data.passages import Examples, survey
from tfm.data.text import as_lines
from tfm.data.windows import WindowBatch, WindowRows, centred_windows
from tfm.data.wordpiece import WordPiece
from tfm.data.words import encode_sentences
from tfm.devices import ByRows, replicated
from tfm.errors import UserError
from tfm.interop import huggingface
from tfm.interop.heads import PublishedHead
from tfm.layers.block import at_places
from tfm.models.bert import Bert
from tfm.paths import PathLike, as_path, scratch_folder
from tfm.tasks.attention import encoder_attention
from tfm.tasks.jobs import own_parts
from tfm.tasks.masked_lm.examples import draw_examples
from tfm.tasks.masked_lm.task import MaskedLMTask
from tfm.tasks.windows import require_batch_size, run_rows
from tfm.tokens import Tokens
from tfm.training.step import Evaluator
from tfm.training.task import Params
from tfm.viz.attention import Attention

Pooling = Literal["cls", "mean"]
EVALUATION_LENGTH, EVALUATION_ROWS = 128, 16


class Encoder:
    """Made by `tfm.load` and `tfm.pretrain`."""

    def __init__(
        self, module: Bert, params: Params, tokenizer: WordPiece, length: int, folder: PathLike, preset: str
    ) -> None:
        self.module, self.params, self.tokenizer, self.folder = module, jax.device_put(params), tokenizer, folder
        self._length, self._preset = length, preset

    def __sklearn_clone__(self) -> Self:
        """As a parameter of an estimator it is shared, not copied: nothing changes it."""
        return self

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
        guesses, params = {}, replicated(self.params)
        for members, tokens in self._batches(windows, batch_size):
            at = np.pad([places[member] for member in members], (0, len(tokens.ids) - len(members)))
            found = _guess(self.module, len(self.tokenizer), top_k, params, (tokens, at))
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
        layers = self._layers(layers)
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
        params = replicated(self.params)
        for members, tokens in self._batches(windows, batch_size):
            pooled = _pooled(self.module, layers, pooling, params, tokens)
            for member, vector in zip(members, pooled, strict=False):
                vectors[owners[member]] += shares[member] * vector
        return vectors

    def embed_words(
        self,
        sentences: Iterable[Sequence[str]],
        *,
        layers: Sequence[int] = (-1,),
        pooling: Literal["first", "mean"] = "mean",
        batch_size: int = 32,
    ) -> list[Float[np.ndarray, "words features"]]:
        """For each list of words, a vector for each word: its first token's, or the mean of its tokens'."""
        layers, sentences = self._layers(layers), as_lines(sentences)
        if pooling not in ("first", "mean"):
            raise UserError(f"pooling must be first or mean, not {pooling!r}")
        if any(isinstance(words, str) or not all(isinstance(word, str) for word in words) for words in sentences):
            raise UserError("give each sentence as a list of words, such as text.split()")
        encoded = encode_sentences(self.tokenizer, sentences)
        places = [words.firsts if pooling == "first" else list(range(len(words.ids))) for words in encoded]
        windows = [
            centred_windows(self.tokenizer, w.ids, at, self._length) for w, at in zip(encoded, places, strict=True)
        ]
        flat = [window for some in windows for window in some]
        states = iter(
            run_rows(partial(_at_places, self.module, layers), self.params, WindowRows(flat), batch_size)
            if flat
            else ()
        )
        vectors, empty = [], np.zeros((0, len(layers) * self.module.config.width), np.float32)
        for words, some in zip(encoded, windows, strict=True):
            found = np.concatenate([empty, *(next(states) for _ in some)])
            if pooling == "mean" and some:
                found = np.add.reduceat(found, words.firsts) / np.diff([*words.firsts, len(found)])[:, None]
            vectors.append(found.astype(np.float32))
        return vectors

    def evaluate(self, data: Paths, *, documents: Split | None = None) -> dict[str, Any]:
        """Masked-LM and NSP scores on raw text. The pairs and masks depend on the text and tokenizer alone."""
        return self._score(Documents(data, documents))

    def _score(self, paragraphs: Iterable[tuple[int, str]]) -> dict[str, Any]:
        self._require_head()
        text = survey(paragraphs)
        nsp = "next_sentence" in self.params["params"]
        if nsp and text.documents < 2:
            warn("the text is one document, so NSP is not scored; --documents says where documents end")
        nsp &= text.documents > 1
        with scratch_folder() as cache:
            examples = Examples(text, self.tokenizer, min(self._length, EVALUATION_LENGTH), nsp, cache)
            examples.report("evaluation")
            rows = MaskedRows(examples, self.tokenizer)
            task = MaskedLMTask(self.module, rows, rows, nsp)
            scores = task.validate(self.params, lambda: Evaluator(task).means(self.params, rows, EVALUATION_ROWS))
            if "mlm_loss" not in scores:
                raise UserError(f"there is too little text in {text.paragraphs} to mask any")
            return scores | {"examples": len(examples.spans)}

    def attention(self, text: str, second: str | None = None) -> Attention:
        """The weights of every layer and head, on one text or on a pair."""
        return encoder_attention(self.module, self.params, self.tokenizer, self._length, text, second)

    def pretraining_examples(
        self, text: Paths, *, documents: Split | None = None, count: int = 8, seed: int = 0
    ) -> list[dict[str, Any]]:
        """A sample of what pretraining makes of raw text: each `{"tokens", "type_ids", "answers", "is_next"}`."""
        return draw_examples(self.folder, self.tokenizer, self._length, Documents(text, documents), count, seed)

    def export(self, out: PathLike, *, format: Literal["huggingface"] = "huggingface") -> None:
        """Writes a folder that transformers' `AutoModel` and `AutoTokenizer` load."""
        if format != "huggingface":
            raise UserError(f"an encoder exports with --format huggingface, not {format}")
        if obstacles := huggingface.obstacles(self.module.config, list(self._parts)):
            raise UserError(f"transformers has no class for a model with {' and '.join(obstacles)}")
        huggingface.write(as_path(out), self.module.config, self.params, self.tokenizer, self._length, self._head())

    @property
    def _parts(self) -> dict[str, Any]:
        return own_parts(self.module.attend, self.module.block)

    def _head(self) -> PublishedHead | None:
        return None

    def _layers(self, layers: Sequence[int]) -> tuple[int, ...]:
        depth, layers = self.module.config.layers, tuple(layers)
        if not layers or not all(-depth - 1 <= layer <= depth for layer in layers):
            raise UserError(f"--layers must be from {-depth - 1} to {depth} for this model, not {list(layers)}")
        return layers

    def _require_head(self) -> None:
        if "masked_lm" not in self.params["params"]:
            raise UserError(f"{self.folder} has no masked-LM head, so it cannot guess or score masked words")

    def _encode(self, lines: list[str], if_long: str) -> list[list[int]]:
        for number, line in enumerate(lines, 1):
            if not isinstance(line, str):
                raise UserError(f"line {number} is not text: {line!r:.60}")
        encoded = [self.tokenizer.encode(line) for line in lines]
        if long := sum(len(ids) + 2 > self._length for ids in encoded):
            warn(f"{counted(long, 'line')} longer than the {self._length} tokens that this model takes: {if_long}")
        return encoded

    def _batches(self, windows: list[list[int]], size: int) -> Iterable[tuple[list[int], Tokens]]:
        require_batch_size(size)
        framed = [self.tokenizer.frame(window).ids for window in windows]
        return length_buckets(framed, size, self._length)


@partial(ByRows, fixed=3)
def _guess(module: Bert, pieces: int, top_k: int, params: Params, rows: tuple[Tokens, Array]) -> Sequence[Array]:
    model, (tokens, places) = module.bind(params), rows
    logits = model.token_logits(model(tokens)[jnp.arange(len(places)), places])
    return jax.lax.top_k(jax.nn.softmax(logits)[:, :pieces], top_k)


def _states(module: Bert, layers: tuple[int, ...], params: Params, tokens: Tokens) -> Array:
    _, extras = module.apply(params, tokens, mutable="intermediates")
    return jnp.concatenate([extras["intermediates"]["encoder"]["states"][layer] for layer in layers], axis=-1)


@partial(ByRows, fixed=3)
def _pooled(module: Bert, layers: tuple[int, ...], pooling: Pooling, params: Params, tokens: Tokens) -> Array:
    states, real = _states(module, layers, params, tokens), (tokens.segment_ids > 0)[..., None]
    return states[:, 0] if pooling == "cls" else jnp.sum(states * real, axis=1) / jnp.maximum(real.sum(axis=1), 1)


@partial(ByRows, fixed=2)
def _at_places(module: Bert, layers: tuple[int, ...], params: Params, batch: WindowBatch) -> Array:
    return at_places(_states(module, layers, params, batch.tokens), batch.places)
