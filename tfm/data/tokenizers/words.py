"""The tokens of sentences that are already split into words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tfm.data.sentences import word_spans
from tfm.data.tokenizers.protocol import BackboneTokenizer


class Words(NamedTuple):
    ids: list[Any]
    firsts: list[int]  # the first token of each word
    # Those, and the first token of each part that raw text would make a word: `@`, `home` in `@home`; `北`, `京`.
    parts: list[int]
    reads: list[int]  # the token at which to read each part: its first, or its last if the model sees none ahead


def encode_sentences(tokenizer: BackboneTokenizer, sentences: Sequence[Sequence[str]]) -> list[Words]:
    """A word of which the tokenizer keeps nothing, such as a zero-width space, is the unknown token."""
    distinct = list(dict.fromkeys(word for sentence in sentences for word in sentence))
    known = {}
    for word, encoding in zip(distinct, tokenizer.encode_words(distinct), strict=True):
        starts = {start for start, _ in word_spans(word)[1:]}
        offsets = [start for start, _ in encoding.offsets] if starts else []
        inner = [n for n in range(1, len(offsets)) if offsets[n] in starts and offsets[n] > offsets[n - 1]]
        known[word] = encoding.ids or [tokenizer.unknown_id], [0, *inner]
    encoded = []
    for sentence in sentences:
        words = Words([], [], [], [])
        for word in sentence:
            ids, parts = known[word]
            words.firsts.append(len(words.ids))
            words.parts.extend(len(words.ids) + part for part in parts)
            words.ids.extend(ids)
        lasts = [end - 1 for end in [*words.parts[1:], len(words.ids)]] if words.ids else []
        words.reads.extend(words.parts if tokenizer.reads_ahead else lasts)
        encoded.append(words)
    return encoded
