"""What a translator asks of its network: ids in, hypotheses or scores out. JAX gives it, or else CTranslate2."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, Self

import numpy as np
from jaxtyping import Float

from tfm.config import Config, option
from tfm.data.tokenizers.protocol import TranslatorTokenizer
from tfm.decoding.hypotheses import Hypotheses, Stop
from tfm.errors import UserError
from tfm.inference.network import AnyNetwork
from tfm.inference.scoring import Score

IdPair = tuple[list[int], list[int]]  # a source and its target, with their end tokens


@dataclass(frozen=True, kw_only=True)
class SearchConfig(Config):
    beam: int = option(4, "Hypotheses kept for each sentence; 1 is greedy.", least=1, most=256)
    n_best: int = option(1, "Translations given for each line.", least=1)
    length_penalty: float = option(1.0, "Rank by log-probability / length ** this.", least=-10, most=10)
    batch_size: int | None = option(
        None, "Sentences decoded together on each device; if not set, it suits the model.", least=1, most=4096
    )
    quantize: Literal["int8"] | None = option(
        None, "Round the large matrix products. Faster from JAX 0.12, on some CPUs."
    )
    stop: Stop | None = option(
        None, "When nothing could still win, or as soon as --beam hypotheses have ended. [exact; first for an export]"
    )
    shortlist: bool = option(False, "Score only the pieces that training found likely for each source. Faster.")
    # Whether any probability or score is wanted, which costs CTranslate2 a second pass. JAX compiles both as one.
    scores_tokens: bool = field(default=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_best > self.beam:
            raise UserError(f"--n-best {self.n_best} is above --beam {self.beam}; raise --beam")


class SearchNetwork(AnyNetwork, Protocol):
    @property
    def tokenizer(self) -> TranslatorTokenizer:
        """For the ids that start and end a translation, and those that it never has."""

    @property
    def has_shortlist(self) -> bool: ...

    def speaking(self, tokenizer: TranslatorTokenizer) -> Self:
        """With its own tokenizer set to other languages."""

    def warm(self, config: SearchConfig) -> None:
        """Compiles all that a steady network will need to search so."""

    def search(self, sources: list[list[int]], config: SearchConfig) -> list[Hypotheses]:
        """Each source's hypotheses, without the batch axis."""

    def score(self, pairs: Sequence[IdPair], batch_size: int) -> list[Score]: ...

    def attention(self, pairs: Sequence[IdPair]) -> list[Float[np.ndarray, "target source"]]:
        """Where the decoder looks in the source as it writes each token of the target."""
