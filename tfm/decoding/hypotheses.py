"""What a search gives, whichever engine ran it."""

from typing import Any, Literal, NamedTuple

from jaxtyping import Bool, Float, Int

Stop = Literal["exact", "first"]


class Hypotheses(NamedTuple):
    """Best first. Lengths count the end token; a place that no hypothesis fills has the score -inf."""

    ids: Int[Any, "batch n length"]
    log_probs: Float[Any, "batch n length"]
    lengths: Int[Any, "batch n"]
    scores: Float[Any, "batch n"]
    finished: Bool[Any, "batch n"]
