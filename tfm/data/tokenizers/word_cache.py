"""WordPiece for a corpus. No piece crosses a space, so each distinct word is encoded once and then looked up."""

from collections.abc import Sequence
from itertools import chain, filterfalse, pairwise

import numpy as np

from tfm.data.chunks import chunked
from tfm.data.tokenizers.wordpiece import WordPiece

WORDS_AT_ONCE = 50  # in one text, since each text costs as much as a word
MOST_BYTES = 48 * 2**20
BYTES_PER_WORD = 150  # that Python takes for an entry, beside its characters and tokens


class WordCache:
    def __init__(self, tokenizer: WordPiece) -> None:
        self._tokenizer = tokenizer
        self._words: dict[str, bytes] = {}  # 32 bits a token: twice its id, plus 1 if it is joined to the one before
        self._bytes = 0

    def __call__(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All of the ids, how many each text has, and whether each goes on with the word before it."""
        if self._bytes > MOST_BYTES:
            self._words.clear()
            self._bytes = 0
        split = [text.split(" ") for text in texts]
        if new := set(filterfalse(self._words.__contains__, chain.from_iterable(split))):
            self._learn(list(new))
        look_up = self._words.__getitem__
        encoded = [b"".join(map(look_up, words)) for words in split]
        tokens = np.frombuffer(b"".join(encoded), np.int32)
        return tokens >> 1, np.fromiter(map(len, encoded), np.int64) // 4, (tokens & 1).astype(bool)

    def _learn(self, words: list[str]) -> None:
        encodings = self._tokenizer.encode_corpus([" ".join(some) for some in chunked(words, WORDS_AT_ONCE)])
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
        spans = np.fromiter(chain.from_iterable(span for encoding in encodings for span in encoding.offsets), np.int64)
        # Characters are counted as if all of the words were one text.
        word_starts = np.cumsum([0, *(len(word) + 1 for word in words)])
        shifts = np.repeat(word_starts[:-1:WORDS_AT_ONCE], [len(encoding) for encoding in encodings])
        starts, ends = spans.reshape(-1, 2).T + shifts

        joined, han = self._tokenizer.inner[ids], self._tokenizer.han[ids]
        joined[1:] |= han[1:] & han[:-1] & (starts[1:] == ends[:-1])  # a Chinese word has no space in it
        tokens = (2 * ids + joined).astype(np.int32).tobytes()
        bounds = (4 * np.searchsorted(ends, word_starts, "right")).tolist()
        self._words.update(zip(words, (tokens[a:b] for a, b in pairwise(bounds)), strict=True))
        self._bytes += len(tokens) + 2 * int(word_starts[-1]) + BYTES_PER_WORD * len(words)
