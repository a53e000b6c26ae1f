"""The head that makes a vector of a line, or of each of its words, from a network's states."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from tfm.data.datasets.windows import Window, capacity, centred_windows
from tfm.data.tokenizers.words import encode_sentences
from tfm.errors import UserError
from tfm.inference.lines import END_UNREAD, Lines
from tfm.inference.network import Network
from tfm.inference.tokenising import encode_lines, warn_of_unknown
from tfm.inference.vectors import VectorConfig
from tfm.layers.config import TransformerConfig
from tfm.metrics.retrieval import Vectors


@dataclass(frozen=True)
class Pooler:
    tokenizer: Any
    network: Network

    @property
    def similarity(self) -> str:
        """How its vectors are compared: one of `SIMILARITIES`."""
        return "cosine"

    @property
    def search_prompts(self) -> tuple[str, str]:
        """Of a query, and of the texts that it is compared with."""
        return "", ""

    def __call__(self, lines: Lines[str], layers: tuple[int, ...], config: VectorConfig) -> Vectors:
        if config.prompt_name is not None:
            raise UserError("this model has no prompts to pick by name; give the text itself with --prompt")
        return config.finished(self.pooled(lines, layers, config, self.network.limits.length))

    def pooled(
        self, lines: Lines[str], layers: tuple[int, ...], config: VectorConfig, length: int, skipped: int = 0
    ) -> Vectors:
        """The pooling leaves out the first `skipped` tokens of each line, which are its prompt's."""
        mean = config.pooling != "cls"
        if not mean and not isinstance(self.network.config, TransformerConfig):
            lines.warn(lines, "gets the mean, since no token stands for a text in this model")
            mean = True
        size = capacity(self.tokenizer, length)
        if config.prompt and len(self.tokenizer.encode(config.prompt)) >= size:
            raise UserError(f"the prompt fills the {length} tokens that this model takes; give a shorter one")
        encoded = self._encode(lines, config, length)

        windows, owners, shares = [], [], []
        for line, ids in enumerate(encoded):
            parts = config.parts(ids, size)
            for number, part in enumerate(parts):
                segment = self.tokenizer.add_special_tokens(part)
                first = 0 if number else min(skipped, len(segment.ids) - 1)
                windows.append(Window([segment], [first if mean or first else segment.summary]))
                owners.append(line)
                shares.append(len(part) / len(ids) if len(parts) > 1 else 1.0)

        vectors = self._zeros(len(encoded), layers)
        found = self.network.states(windows, layers, mean, config.batch_size)
        for owner, share, (vector,) in zip(owners, shares, found, strict=True):
            vectors[owner] += share * vector
        return vectors

    def of_words(
        self, sentences: Lines[Sequence[str]], layers: tuple[int, ...], mean: bool, batch_size: int
    ) -> list[Float[np.ndarray, "words features"]]:
        """A word has the `mean` of its tokens' states, or else its first token's."""
        encoded = encode_sentences(self.tokenizer, sentences)
        warn_of_unknown(self.tokenizer, sentences, [words.ids for words in encoded])
        windows = []
        for words in encoded:
            indices = list(range(len(words.ids))) if mean else words.firsts
            windows.append(centred_windows(self.tokenizer, words.ids, indices, self.network.limits.length))
        states = iter(self.network.states([window for some in windows for window in some], layers, False, batch_size))

        vectors = []
        for words, some in zip(encoded, windows, strict=True):
            found = np.concatenate([self._zeros(0, layers), *(next(states) for _ in some)])
            if mean and some:
                found = np.add.reduceat(found, words.firsts) / np.diff([*words.firsts, len(found)])[:, None]
            vectors.append(found.astype(np.float32))
        return vectors

    def _encode(self, lines: Lines[str], config: VectorConfig, length: int) -> list[list[Any]]:
        prompted = lines.replaced((config.prompt or "") + line for line in lines)
        if self.network.config.layers:
            if_long = f"its {END_UNREAD}" if config.long == "cut" else "the vectors of its windows are averaged"
            encoded = encode_lines(self.tokenizer, prompted, length, if_long)
            warn_of_unknown(self.tokenizer, lines, encoded)
            return encoded
        # Word vectors skip the words that they lack, and the mean of their windows is the mean of the line.
        encoded = self.tokenizer.encode_all(prompted)
        pairs = list(zip(lines, encoded, strict=True))
        lines.warn((line.strip() and not ids for line, ids in pairs), "has no word with a vector, so it gets zeros")
        warn_of_unknown(self.tokenizer, lines.replaced(line if ids else "" for line, ids in pairs))
        return encoded

    def _zeros(self, rows: int, layers: tuple[int, ...]) -> Vectors:
        return np.zeros((rows, len(layers) * self.network.config.width), np.float32)
