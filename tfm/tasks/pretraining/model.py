"""What every pretrained model can do: embed texts and words."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tfm.data.datasets.windows import Window, WindowBatch, capacity, centred_windows
from tfm.data.readers.documents import Documents, Paragraphs, Paths, Split, TextColumns
from tfm.data.readers.examples import Columns
from tfm.data.readers.files import Format, Quoting
from tfm.data.readers.minimal_pairs import read_minimal_pairs
from tfm.data.tokenizers.pipeline import MASK
from tfm.data.tokenizers.protocol import Encoding
from tfm.data.tokenizers.words import encode_sentences
from tfm.errors import UserError
from tfm.inference.attention import stack_attention
from tfm.inference.batching import ByRows, Start, run_windows
from tfm.inference.lines import Lines, as_lines, as_texts
from tfm.inference.model import Model
from tfm.inference.predictions import require_writable
from tfm.inference.scoring import Score, score_windows
from tfm.inference.vectors import Long, Pooling, VectorConfig
from tfm.kernels.choice import for_inference
from tfm.layers.config import TransformerConfig
from tfm.layers.pooling import gather, segment_means
from tfm.metrics.retrieval import Vectors
from tfm.runtime.console import warn
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike
from tfm.runtime.target import Target
from tfm.tasks.pretraining.minimal_pairs import judge
from tfm.viz.attention import Attention


class Pretrained(Model):
    """A backbone: BERT, GPT, ELMo or word vectors. Made by `tfm.load` and `tfm.pretrain`."""

    def embed(
        self,
        lines: Iterable[str],
        *,
        layers: Sequence[int] = (-1,),
        pooling: Pooling | None = None,
        batch_size: int = 32,
        normalize: bool | None = None,
        long: Long | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
    ) -> Float[np.ndarray, "lines features"]:
        """A vector for each line, from the given layers end to end. Layer 0 is the embeddings, and -1 the last.

        By default a model of sentence embeddings does as its modules say, and cuts a line that is too long. Any other
        takes the mean, which counts special tokens such as [CLS] and [SEP], over all of a line's windows.
        """
        config = VectorConfig(
            pooling=pooling,
            batch_size=batch_size,
            normalize=normalize,
            long=long,
            prompt=prompt,
            prompt_name=prompt_name,
            dimensions=dimensions,
        )
        return self._embed(as_texts(lines), self._layers(layers), config)

    def _embed(self, lines: Lines[str], layers: tuple[int, ...], config: VectorConfig) -> Vectors:
        if config.prompt_name is not None:
            raise UserError(f"{self.folder} has no prompts to pick by name; give the text itself with --prompt")
        return config.finished(self._pooled(lines, layers, config, self._length))

    def _pooled(
        self, lines: Lines[str], layers: tuple[int, ...], config: VectorConfig, length: int, skipped: int = 0
    ) -> Vectors:
        """The pooling leaves out the first `skipped` tokens of each line, which are its prompt's."""
        mean = config.pooling != "cls"
        if not mean and not isinstance(self.module.config, TransformerConfig):
            warn(f"no token stands for a text in {self._noun}, so the mean is taken")
            mean = True
        size = capacity(self.tokenizer, length)
        if config.prompt and len(self.tokenizer.encode(config.prompt)) >= size:
            raise UserError(f"the prompt fills the {length} tokens that this model takes; give a shorter one")
        if_long = "its end is not read" if config.long == "cut" else "the vectors of its windows are averaged"
        encoded = self._encode(lines.replaced((config.prompt or "") + line for line in lines), if_long, length)
        self._warn_of_unknown(lines, encoded)
        windows, owners, shares = [], [], []
        for line, ids in enumerate(encoded):
            parts = config.parts(ids, size)
            for number, part in enumerate(parts):
                segment = self.tokenizer.add_special_tokens(part)
                first = 0 if number else min(skipped, len(segment.ids) - 1)
                windows.append(Window([segment], [first if mean or first else segment.summary]))
                owners.append(line)
                shares.append(len(part) / len(ids) if len(parts) > 1 else 1.0)
        vectors = np.zeros((len(encoded), len(layers) * self.module.config.width), np.float32)
        states = partial(_states.start, self._fast, layers, mean)
        found = run_windows(states, self.params, windows, config.batch_size)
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
        self._warn_of_unknown(sentences, [words.ids for words in encoded])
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
        lines, length = as_texts(lines), length or self._length
        encoded = self.tokenizer.encode_all(lines)
        _warn_of_long(lines, encoded, capacity(self.tokenizer, length), length, if_long)
        return encoded

    def _warn_of_unknown(self, lines: Lines[Any], encoded: Sequence[Sequence[Any]] | None = None) -> None:
        """Of lines that the vocabulary mostly cannot spell. Each is a text, or a pair of texts, or a list of words.

        Given the tokens of each, only the lines that have an unknown one are read again.
        """
        unknown = self.tokenizer.unknown_id
        texts = {
            index: (line if isinstance(line, str) else " ".join(line)).replace(MASK, " ")
            for index, line in enumerate(lines)
            if encoded is None or unknown in encoded[index]
        }
        found = zip(texts, self.tokenizer.encode_corpus(list(texts.values())), strict=True)
        affected = {index for index, encoding in found if _is_mostly(unknown, encoding)}
        fault = "is mostly unknown to this model's vocabulary, so its result says little about it"
        lines.warn((index in affected for index in range(len(lines))), fault)

    def _score_lines(
        self,
        lines: Iterable[str],
        size: int,
        windows: Callable[[list[int]], Iterable[Window]],
        function: Start,
        batch_size: int,
    ) -> list[Score]:
        """A window holds `size` tokens of text. Equal lines are scored once, so that they tie exactly."""
        lines = as_texts(lines)
        encoded = [tuple(found.ids) for found in self.tokenizer.encode_corpus(lines)]
        _warn_of_long(lines, encoded, size, self._length, "each token is scored on the text near it")
        self._warn_of_unknown(lines, encoded)
        distinct = list(dict.fromkeys(encoded))
        scores = score_windows(function, self.params, [windows(list(ids)) for ids in distinct], batch_size)
        found = dict(zip(distinct, scores, strict=True))
        return [dict(found[ids]) for ids in encoded]


def _warn_of_long(lines: Lines[str], encoded: Sequence[Sequence[Any]], size: int, length: int, result: str) -> None:
    """A window of `length` tokens holds `size` of text."""
    fault = f"is longer than the {length} tokens that this model takes, so {result}"
    lines.warn((len(ids) > size for ids in encoded), fault)


def _is_mostly(token: Any, encoding: Encoding) -> bool:
    """By tokens or by characters, since one unknown token may stand for a whole sentence that has no spaces."""
    is_token = [id == token for id in encoding.ids]
    sizes = [end - start for start, end in encoding.offsets]
    return 2 * sum(is_token) > len(is_token) or 2 * np.dot(is_token, sizes) > sum(sizes)


def from_indices(segments: Int[Any, "batch length"], indices: Int[Any, "batch indices"]) -> Int[Array, "batch length"]:
    """The segment ids, with the tokens before a segment's index as padding, so that a mean leaves out a prompt."""
    is_same = gather(segments, indices)[..., None] == segments[:, None]
    is_before = jnp.arange(segments.shape[1]) < indices[..., None]
    return jnp.where(jnp.any(is_same & is_before, axis=1), 0, segments)


@partial(ByRows, fixed=3)
def _states(module: Any, layers: tuple[int, ...], mean: bool, params: Params, batch: WindowBatch) -> Array:
    """The state at each index, or the `mean` of those from there to the end of its segment."""
    every, segments = module.layer_states(params, batch.tokens), batch.tokens.segment_ids
    states = jnp.concatenate([every[layer] for layer in layers], axis=-1)
    if not mean:
        return gather(states, batch.indices)
    counted = module.counted(batch.tokens) if hasattr(module, "counted") else True
    return segment_means(states, from_indices(segments, batch.indices) * counted, gather(segments, batch.indices))
