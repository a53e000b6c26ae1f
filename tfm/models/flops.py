"""Floating-point operations in a model's matrix products, forward and backward, for the utilisation that is logged."""

from tfm.layers.config import TransformerConfig

# A multiply and an add for each weight and token, once forward and twice backward.
PER_WEIGHT = 6


def stack_flops(config: TransformerConfig, depth: int, tokens: int, memory: int = 0) -> int:
    """For one row of `tokens`, which also attends to `memory` tokens if it is a decoder's."""
    width, inner = config.width, config.heads * config.head_width
    matrices = 3 if config.gated else 2
    block = tokens * (4 * width * inner + matrices * width * config.ffn_width + 2 * tokens * inner)
    if memory:
        block += 2 * (tokens + memory) * width * inner + 2 * tokens * memory * inner
    return PER_WEIGHT * depth * block


def vocabulary_flops(config: TransformerConfig, tokens: float) -> float:
    return PER_WEIGHT * tokens * config.width * config.vocab_size
