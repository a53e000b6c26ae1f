"""What every pretrained model can do: embed texts and words."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfm.config import as_boolean
from tfm.data.datasets.windows import Window, WindowBatch, capacity, centred_windows
from tfm.data.readers.documents import Documents, Paragraphs, Paths, Split, TextColumns
from tfm.data.readers.examples import Columns
from tfm.data.readers.files import Format, Quoting
from tfm.data.readers.minimal_pairs import read_minimal_pairs
from tfm.data.readers.model_input import as_lines
from tfm.data.tokenizers.words import encode_sentences
from tfm.errors import UserError
from tfm.inference.attention import stack_attention
from tfm.inference.batching import ByRows, Start, run_windows
from tfm.inference.minimal_pairs import judge
from tfm.inference.model import Model
from tfm.inference.predictions import require_writable
from tfm.inference.scoring import Score, score_windows
from tfm.kernels.choice import for_inference
from tfm.layers.config import TransformerConfig
from tfm.layers.pooling import gather, segment_means
from tfm.metrics.retrieval import unit_rows
from tfm.runtime.console import counted, warn
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike
from tfm.runtime.target import Target
from tfm.viz.attention import Attention

Pooling = Literal["cls", "mean"]


class Pretrained(Model):
    """A backbone: BERT, GPT, ELMo or word vectors. Made by `tfm.load` and `tfm.pretrain`."""

    def embed(
        self,
        lines: Iterable[str],
        *,
        layers: Sequence[int] = (-1,),
        pooling: Pooling | None = None,
        batch_size: int = 32,
        normalize: bool = False,
    ) -> Float[np.ndarray, "lines features"]:
        """A vector for each line, from the given layers end to end. Layer 0 is the embeddings, and -1 the last.

        With no `pooling`, a model of sentence embeddings uses its own, and any other the mean, which counts special
        tokens such as [CLS] and [SEP]. A line that is too long gets the mean over its windows, by their lengths.
        """
        if pooling not in (None, "cls", "mean"):
            raise UserError(f"--pooling must be cls or mean, not {pooling!r}")
        normalize = as_boolean("normalize", normalize)
        vectors = self._embed(_texts(as_lines(lines)), self._layers(layers), pooling, batch_size, self._length)
        return unit_rows(vectors) if normalize else vectors

    def _embed(
        self, lines: list[str], layers: tuple[int, ...], pooling: Pooling | None, batch_size: int, length: int
    ) -> Float[np.ndarray, "lines features"]:
        if pooling == "cls" and not isinstance(self.module.config, TransformerConfig):
            warn(f"no token stands for a text in {self._noun}, so the mean is taken")
            pooling = "mean"
        encoded = self._encode(lines, "each is embedded in windows, whose vectors are averaged", length)
        size = capacity(self.tokenizer, length)
        windows, owners, shares = [], [], []
        for line, ids in enumerate(encoded):
            for start, end in _even_parts(len(ids), size):
                windows.append(Window.of_summaries([self.tokenizer.add_special_tokens(ids[start:end])]))
                owners.append(line)
                shares.append((end - start) / len(ids) if ids else 1.0)
        vectors = np.zeros((len(encoded), len(layers) * self.module.config.width), np.float32)
        states = partial(_states.start, self._fast, layers, pooling != "cls")
        found = run_windows(states, self.params, windows, batch_size)
        for owner, share, (vector,) in zip(owners, shares, found, strict=True):
            vectors[owner] += share * vector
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
        indices = [words.firsts if pooling == "first" else list(range(len(words.ids))) for words in encoded]
        windows = [
            centred_windows(self.tokenizer, w.ids, at, self._length) for w, at in zip(encoded, indices, strict=True)
        ]
        flat = [window for some in windows for window in some]
        states = iter(run_windows(partial(_states.start, self._fast, layers, False), self.params, flat, batch_size))
        vectors, empty = [], np.zeros((0, len(layers) * self.module.config.width), np.float32)
        for words, some in zip(encoded, windows, strict=True):
            found = np.concatenate([empty, *(next(states) for _ in some)])
            if pooling == "mean" and some:
                found = np.add.reduceat(found, words.firsts) / np.diff([*words.firsts, len(found)])[:, None]
            vectors.append(found.astype(np.float32))
        return vectors

    def evaluate(
        self,
        data: Paths | Any = None,
        *,
        documents: Split | None = None,
        text_columns: TextColumns | None = None,
        encoding: str | None = None,
        separator: str | None = None,
        quoting: Quoting = "auto",
        minimal_pairs: Paths | Any = None,
        predictions: PathLike | None = None,
    ) -> dict[str, Any]:
        """The scores of its pretraining objective, on files of raw text or a table in memory.

        Or, on `minimal_pairs`, the `accuracy` with which `score` prefers the good sentence. `predictions` is then a
        file to write, with a line of JSON for each pair.
        """
        format = Format(encoding=encoding, separator=separator, quoting=quoting)
        if (data is None) == (minimal_pairs is None):
            raise UserError("give either raw text or minimal_pairs to evaluate on")
        if minimal_pairs is None:
            if predictions is not None:
                raise UserError("--predictions goes with --minimal-pairs; raw text has no examples to list")
            return self._evaluate_text(Documents(data, documents, text_columns, format))
        if not hasattr(self, "score"):
            raise UserError(f"{self.folder} holds {self._noun}; --minimal-pairs needs a BERT or a GPT")
        if documents:
            raise UserError("--documents is for raw text, and does not go with --minimal-pairs")
        require_writable(predictions, minimal_pairs)
        pairs = read_minimal_pairs(minimal_pairs, Columns.of(text_columns, None, None, format=format))
        return judge(self.score, pairs, predictions)

    def attention(self, text: str, second: str | None = None) -> Attention:
        """The weights of every layer and head, on one text or on a pair."""
        if not isinstance(self.module.config, TransformerConfig):
            raise UserError(f"{self.folder} holds {self._noun}, with no attention to show")
        return stack_attention(self.module, self.params, self.tokenizer, self._length, text, second)

    def _evaluate_text(self, paragraphs: Paragraphs) -> dict[str, Any]:
        raise UserError(f"{self.folder} holds {self._noun}, which raw text cannot score")

    def _for_finetuning(self) -> Self:
        return self

    @property
    def _fast(self) -> Any:
        """The module with this host's operations. `module` itself stays plain, for any transformation."""
        return for_inference(self.module, Target.here(), self._length)

    @property
    def _length(self) -> int:
        """The most tokens that it takes at once."""
        return self._limits

    @property
    def _backbone(self) -> "Pretrained":
        """Without any fine-tuned head."""
        return self

    def _layers(self, layers: Sequence[int]) -> tuple[int, ...]:
        depth, layers = self.module.config.layers, tuple(layers)
        if not layers or not all(-depth - 1 <= layer <= depth for layer in layers):
            raise UserError(f"--layers must be from {-depth - 1} to {depth} for this model, not {list(layers)}")
        return layers

    def _encode(self, lines: list[str], if_long: str, length: int | None = None) -> list[list[Any]]:
        length = length or self._length
        encoded, size = self._encode_quietly(lines), capacity(self.tokenizer, length)
        if long := sum(len(ids) > size for ids in encoded):
            warn(f"{counted(long, 'line')} longer than the {length} tokens that this model takes: {if_long}")
        return encoded

    def _score_lines(
        self,
        lines: Iterable[str],
        size: int,
        windows: Callable[[list[int]], Iterable[Window]],
        function: Start,
        batch_size: int,
    ) -> list[Score]:
        """A window holds `size` tokens of text. Equal lines are scored once, so that they tie exactly."""
        encoded = [tuple(found.ids) for found in self.tokenizer.encode_corpus(_texts(as_lines(lines)))]
        if long := sum(len(ids) > size for ids in encoded):
            warn(
                f"{counted(long, 'line')} longer than the {self._length} tokens that this model takes: "
                "each token is scored on the text near it"
            )
        distinct = list(dict.fromkeys(encoded))
        scores = score_windows(function, self.params, [windows(list(ids)) for ids in distinct], batch_size)
        found = dict(zip(distinct, scores, strict=True))
        return [dict(found[ids]) for ids in encoded]

    def _encode_quietly(self, lines: list[str]) -> list[list[Any]]:
        return self.tokenizer.encode_all(_texts(lines))


def _texts(lines: list[Any]) -> list[str]:
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise UserError(f"line {number} is not text: {line!r:.60}")
    return lines


def _even_parts(count: int, most: int) -> list[tuple[int, int]]:
    parts = max(1, math.ceil(count / most))
    ends = [n * (count // parts) + min(n, count % parts) for n in range(parts + 1)]
    return list(zip(ends, ends[1:], strict=False))


@partial(ByRows, fixed=3)
def _states(module: Any, layers: tuple[int, ...], mean: bool, params: Params, batch: WindowBatch) -> Array:
    """At each place, or the `mean` of the segment that it is in."""
    every, segments = module.layer_states(params, batch.tokens), batch.tokens.segment_ids
    states = jnp.concatenate([every[layer] for layer in layers], axis=-1)
    if not mean:
        return gather(states, batch.indices)
    counted = module.counted(batch.tokens) if hasattr(module, "counted") else True
    return segment_means(states, segments * counted, gather(segments, batch.indices))
