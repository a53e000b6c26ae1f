"""The table of a vocabulary: embeddings (sections 3.4 and 3.5), logits, and their loss."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.errors import UserError
from tfm.layers.linear import Layer, einsum
from tfm.layers.positions import added_sinusoids
from tfm.tokens import Tokens


def look_up(
    table: Float[Array, "entries width"], indices: Int[Array, "*batch"], what: str
) -> Float[Array, "*batch width"]:
    """Refuses an index outside the table. Under `jit` indices are not known, so its row is NaN, never a neighbour's."""
    check_range(indices, len(table), what)
    return jnp.asarray(table).at[indices].get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)


def check_range(indices: Int[Array, "*batch"], size: int, what: str) -> None:
    if not isinstance(indices, jax.core.Tracer):
        values = np.asarray(indices)
        outside = values[(values < 0) | (values >= size)]
        if outside.size:
            raise UserError(f"{what} {outside[0]} is outside this model's range of 0 to {size - 1}")


def vocabulary_loss(
    states: Float[Array, "batch length width"],
    table: Float[Array, "vocab width"],
    labels: Int[Array, "batch length"],
    weights: Float[Array, "batch length"],
    smoothing: float = 0.0,
    dtype: DTypeLike = jnp.float32,
    bias: Float[Array, " vocab"] | None = None,
) -> Float[Array, ""]:
    """The weighted sum of the cross-entropies of states · tableᵀ + bias, with label smoothing (section 5.4)."""
    logits = einsum("blw,vw->blv", states, table, dtype)
    if bias is not None:
        logits += bias
    targets = (1 - smoothing) * jax.nn.one_hot(labels, len(table)) + smoothing / len(table)
    losses = -jnp.sum(targets * jax.nn.log_softmax(logits), axis=-1)
    return jnp.sum(weights * losses)


class Embedding(Layer):
    """One table embeds the tokens, and turns states into logits."""

    scale: float = 1.0

    def setup(self) -> None:
        config = self.config
        init = nn.initializers.normal(config.init_deviation or config.width**-0.5)
        self.table = self.param("table", init, (config.vocab_size, config.width))
        if config.learns_positions:
            self.positions = self.param("positions", init, (config.max_length, config.width))

    def __call__(self, tokens: Tokens) -> Float[Array, "batch length width"]:
        config = self.config
        check_range(tokens.positions, config.max_length, "position")
        vectors = tokens.ids if tokens.are_vectors else look_up(self.table, tokens.ids, "token id")
        x = jnp.asarray(vectors) * self.scale
        if config.learns_positions:
            # They start as small as the tokens' rows, and so are scaled like them. Sinusoids are of size 1 already.
            x += look_up(self.positions, tokens.positions, "position") * self.scale
        elif config.positions == "sinusoidal":
            waves = added_sinusoids(config)
            x += look_up(jnp.asarray(waves), tokens.positions, "position")
        return x

    def logits(self, states: Float[Array, "*batch width"]) -> Float[Array, "*batch vocab"]:
        return einsum("...w,vw->...v", states, self.table, self.dtype)

    def loss(
        self, states: Array, labels: Array, weights: Array, smoothing: float = 0.0, bias: Array | None = None
    ) -> Float[Array, ""]:
        return self.operations[vocabulary_loss](states, self.table, labels, weights, smoothing, self.dtype, bias)
