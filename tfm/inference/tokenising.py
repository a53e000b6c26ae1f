"""From lines to token ids, with a notice of those that a model cannot read well."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfm.data.datasets.windows import capacity
from tfm.data.tokenizers.pipeline import MASK
from tfm.data.tokenizers.protocol import BackboneTokenizer, Encoding
from tfm.inference.lines import Lines


def encode_lines(tokenizer: BackboneTokenizer, lines: Lines[str], length: int, if_long: str) -> list[list[Any]]:
    """`if_long` says what happens to a line that does not fit in `length` tokens."""
    encoded = tokenizer.encode_all(lines)
    warn_of_long(lines, encoded, capacity(tokenizer, length), length, if_long)
    return encoded


def warn_of_long(lines: Lines[str], encoded: Sequence[Sequence[Any]], size: int, length: int, result: str) -> None:
    """A window of `length` tokens holds `size` of text."""
    fault = f"is longer than the {length} tokens that this model takes, so {result}"
    lines.warn((len(ids) > size for ids in encoded), fault)


def warn_of_unknown(
    tokenizer: BackboneTokenizer, lines: Lines[Any], encoded: Sequence[Sequence[Any]] | None = None
) -> None:
    """Of lines that the vocabulary mostly cannot spell. Each is a text, or a pair of texts, or a list of words.

    Given the tokens of each, only the lines that have an unknown one are read again.
    """
    unknown = tokenizer.unknown_id
    texts = {
        index: (line if isinstance(line, str) else " ".join(line)).replace(MASK, " ")
        for index, line in enumerate(lines)
        if encoded is None or unknown in encoded[index]
    }
    found = zip(texts, tokenizer.encode_corpus(list(texts.values())), strict=True)
    affected = {index for index, encoding in found if _is_mostly(unknown, encoding)}
    fault = "is mostly unknown to this model's vocabulary, so its result says little about it"
    lines.warn((index in affected for index in range(len(lines))), fault)


def _is_mostly(token: Any, encoding: Encoding) -> bool:
    """By tokens or by characters, since one unknown token may stand for a whole sentence that has no spaces."""
    if token not in encoding.ids:
        return False
    is_token = [id == token for id in encoding.ids]
    sizes = [end - start for start, end in encoding.offsets]
    return 2 * sum(is_token) > len(is_token) or 2 * np.dot(is_token, sizes) > sum(sizes)
