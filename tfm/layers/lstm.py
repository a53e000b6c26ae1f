"""An LSTM with a projected output (Sak et al. 2014), over packed rows."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.layers.linear import Linear, affine
from tfm.layers.operations import PLAIN, Operations


class Lstm(nn.Module):
    """Reads each segment from an empty state: from left to right, or `backward`."""

    cells: int
    backward: bool = False
    dtype: DTypeLike = jnp.float32
    operations: Operations = PLAIN

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch length width"], segment_ids: Int[Array, "batch length"]
    ) -> Float[Array, "batch length width"]:
        batch, _, width = x.shape
        recurrent = self.param("recurrent", _matrix, width, 4 * self.cells)
        projection = self.param("projection", _matrix, self.cells, width)

        def times(x: Array, matrix: dict[str, Array]) -> Array:
            return self.operations[affine](x, matrix["kernel"], None, self.dtype)

        def step(carry: Any, inputs: tuple[Array, Array]) -> tuple[Any, Array]:
            cell, state, last_segment = carry
            from_input, segment = inputs
            same_segment = (segment == last_segment)[:, None]
            gates = from_input + times(state * same_segment, recurrent)
            input_gate, forget_gate, output_gate, candidate = jnp.split(gates, 4, axis=-1)
            # The added 1 makes a fresh model keep its memory (Jozefowicz et al. 2015).
            cell = nn.sigmoid(forget_gate + 1) * cell * same_segment + nn.sigmoid(input_gate) * jnp.tanh(candidate)
            state = times(nn.sigmoid(output_gate) * jnp.tanh(cell), projection)
            return (cell, state, segment), state

        empty = jnp.zeros((batch, self.cells)), jnp.zeros((batch, width)), jnp.zeros(batch, int)
        from_inputs = Linear(4 * self.cells, self.dtype, self.operations, name="input")(x.swapaxes(0, 1))
        _, states = jax.lax.scan(step, empty, (from_inputs, segment_ids.T), reverse=self.backward)
        return states.swapaxes(0, 1)


def _matrix(key: Array, *shape: int) -> dict[str, Array]:
    """Optimizers know a layer's matrix by this name."""
    return {"kernel": nn.initializers.xavier_uniform()(key, shape)}
