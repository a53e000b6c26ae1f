"""Keeps XLA from moving a product off its fast CPU kernels."""

import jax
from jaxtyping import Array


def laid_out(x: Array) -> Array:
    """On a CPU, a real copy in row-major order, which XLA can fold into no product.

    Its fast kernels take no transposed left operand, and it widens bfloat16 to float32 for any other order. The axis
    that comes and goes is what resets the order.
    """
    return jax.lax.optimization_barrier(x[None])[0] if jax.default_backend() == "cpu" else x
