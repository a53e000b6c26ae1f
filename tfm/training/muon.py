"""Muon (Jordan et al. 2024): a matrix moves along its momentum, with all singular values brought near 1."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float

from tfm.runtime.devices import Params, of_all_devices, over_rows

COEFFICIENTS, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
ADAM_SIZE = 0.2  # the root mean square of a typical Adam update, so that one rate suits both (Liu et al. 2025)


def muon(decay: float, sharing: Mesh | None = None) -> optax.GradientTransformation:
    """The devices of `sharing` each orthogonalise some of the matrices. Without it, each does them all."""
    matrix = optax.contrib.MuonDimensionNumbers()
    # With no iterations, it gives the momentum at a Frobenius norm of 1.
    momentum = optax.contrib.scale_by_muon(
        ns_steps=0, beta=decay, weight_dimension_numbers=partial(jax.tree.map, lambda _: matrix)
    )

    def directions(momenta: Params, _: Params | None) -> Params:
        matrices, structure = jax.tree.flatten(momenta)
        wide = [x.T if _is_tall(x) else x for x in matrices]
        found = _shared(_direction, wide, sharing) if sharing else map(_direction, wide)
        turned_back = [y.T if _is_tall(x) else y for x, y in zip(matrices, found, strict=True)]
        return jax.tree.unflatten(structure, turned_back)

    return optax.chain(momentum, optax.stateless(directions))


def _direction(x: Float[Array, "fewer more"]) -> Float[Array, "fewer more"]:
    """By Newton and Schulz's iteration."""
    a, b, c = COEFFICIENTS

    def iterate(_: int, x: Array) -> Array:
        gram = x @ x.T
        return a * x + (b * gram + c * gram @ gram) @ x

    return ADAM_SIZE * math.sqrt(x.shape[1]) * jax.lax.fori_loop(0, ITERATIONS, iterate, x)


def _is_tall(x: Array) -> bool:
    return x.shape[0] > x.shape[1]


def _shared(function: Callable[[Array], Array], matrices: list[Array], mesh: Mesh) -> list[Array]:
    """`map`, where the matrices of each shape are stacked, and each device takes a part of the stack."""

    def on_a_device(_: None, part: Array) -> Array:
        return of_all_devices(jax.lax.map(function, part))

    alike, found = defaultdict(list), dict[int, Array]()
    for number, x in enumerate(matrices):
        alike[x.shape, x.dtype].append(number)
    for numbers in alike.values():
        stack = [matrices[number] for number in numbers]
        stack += stack[:1] * (-len(stack) % mesh.size)
        results = over_rows(on_a_device, mesh, summed=True)(None, jnp.stack(stack))
        found.update(zip(numbers, results, strict=False))
    return [found[number] for number in range(len(matrices))]
