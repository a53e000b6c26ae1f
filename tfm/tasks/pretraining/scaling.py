"""The rule that carries a `tiny` recipe, which is the one that is tuned, to a larger model and a longer run."""

import math

from tfm.layers.config import TransformerConfig

WARMUP_SHARE = 0.03


def batch_for(tokens: int) -> int:
    """The power of two nearest to the square root of a run's tokens, so that steps and batch grow alike."""
    return 2 ** round(math.log2(tokens) / 2)


def carried_rate(rate: float, tiny: TransformerConfig, model: TransformerConfig, batch: float, steps: float) -> float:
    """From `tiny`'s `rate`, for `batch` times its batch and `steps` times its steps. It has two digits.

    A larger batch has less noise. In a wider or deeper model, an update of the same size changes the output more. A
    longer run has more time to get there (Bjorck et al. 2024).
    """
    size = model.width * model.layers / (tiny.width * tiny.layers)
    return float(f"{rate * math.sqrt(batch / size) / math.cbrt(steps):.2g}")
