"""The options of `embed`. They import no JAX, so that `--help` is quick."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tfm.config import Config, option
from tfm.errors import UserError
from tfm.metrics.retrieval import Vectors, unit_rows

Pooling = Literal["cls", "mean"]
Long = Literal["cut", "average"]


@dataclass(frozen=True, kw_only=True)
class VectorConfig(Config):
    """None leaves the choice to the model."""

    pooling: Pooling | None = option(None, "In place of a sentence embedder's own modules. [those, or else mean]")
    batch_size: int = option(32, "Lines computed together on each device.", least=1)
    normalize: bool | None = option(None, "Scale each vector to length 1. [as the model says]")
    long: Long | None = option(
        None, "Cut a line that is too long, or average its windows. [cut for a sentence embedder, or else average]"
    )
    prompt: str | None = option(None, "Text to put before each line, such as 'query: '. [the model's default]")
    prompt_name: str | None = option(None, "One of the model's own prompts, such as query.")
    dimensions: int | None = option(None, "Keep the first N features, before any scaling to length 1.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.prompt, str | None) or not isinstance(self.prompt_name, str | None):
            raise UserError("--prompt and --prompt-name each take one text")
        if self.prompt is not None and self.prompt_name is not None:
            raise UserError("--prompt and --prompt-name both say what goes before a line; give one of them")

    def parts(self, ids: Sequence[Any], most: int) -> list[Sequence[Any]]:
        """What is read of a line, in parts of at `most` so many tokens that are as even as can be."""
        if self.long == "cut":
            return [ids[:most]]
        count = max(1, math.ceil(len(ids) / most))
        ends = [n * (len(ids) // count) + min(n, len(ids) % count) for n in range(count + 1)]
        return [ids[start:end] for start, end in zip(ends, ends[1:], strict=False)]

    def finished(self, vectors: Vectors) -> Vectors:
        if self.dimensions and self.dimensions > vectors.shape[1]:
            raise UserError(f"--dimensions must be at most {vectors.shape[1]} for this model, not {self.dimensions}")
        vectors = np.ascontiguousarray(vectors[:, : self.dimensions])
        return unit_rows(vectors) if self.normalize else vectors
