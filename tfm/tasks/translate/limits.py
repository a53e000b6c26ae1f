"""What a translator knows of the pairs that it was trained on."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

# Target tokens for each source token, when the training pairs are not known. A translation may have twice as many.
PUBLISHED_RATIO = 1.25


class Limits(NamedTuple):
    longest_source: int  # in tokens, with </s>
    length_ratio: float  # target tokens for each source token
    prefix: str | None = ""  # that stood before each source; None if there was one, and it is not known
    sentences: bool | None = None  # whether each was one sentence and its translation; None if that is not known
    languages: Sequence[str] | None = None  # of the sources and of the targets, if the data named them

    @classmethod
    def of_published(cls, length: int, prefix: str | None) -> Self:
        return cls(length, PUBLISHED_RATIO, prefix)

    def longest_translation(self, source_length: int, max_length: int) -> int:
        """In tokens. It depends on its own source alone, not on the rest of the batch."""
        return min(math.ceil(2 * max(1.0, self.length_ratio) * source_length) + 10, max_length)
