"""How arrays are kept between products, which depends on the device."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from tfm.runtime.devices import on_cpu


def state_dtype(dtype: DTypeLike) -> DTypeLike:
    """Of the states inside a stack. An accelerator waits for memory, and a CPU would wait for the conversions."""
    return jnp.float32 if on_cpu() else dtype


def laid_out(x: Array) -> Array:
    """On a CPU, a real copy in row-major order, which XLA can fold into no product.

    Its fast kernels take no transposed left operand, and it widens bfloat16 to float32 for any other order. The axis
    that comes and goes is what resets the order.
    """
    return jax.lax.optimization_barrier(x[None])[0] if on_cpu() else x
