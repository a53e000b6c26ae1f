"""Losses that a user's block sows, such as the one that balances a mixture of experts."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from tfm.errors import UserError
from tfm.tokens import Tokens

LOSSES = "losses"  # the collection
AUXILIARY = "auxiliary_loss"


def auxiliary_sums(model: nn.Module, tokens: Tokens, name: str = AUXILIARY) -> dict[str, Array]:
    """All that a bound module has sown as it read `tokens`, if anything, summed over the real ones."""
    sown = jax.tree.leaves_with_path(model.variables.get(LOSSES, {}))
    real = tokens.segment_ids > 0
    for path, values in sown:
        if jnp.shape(values) != real.shape:
            where = jax.tree_util.keystr(path[:-1], simple=True, separator="/")
            raise UserError(
                f"{where} is sown into {LOSSES!r} with the shape {jnp.shape(values)}; "
                f"give a value for each token, in the shape (batch, length), which is {real.shape} here"
            )
    sums = [jnp.where(real, values, 0).sum(dtype=jnp.float32) for _, values in sown]
    return {name: jnp.stack(sums).sum()} if sums else {}


def auxiliary_weights(tokens: Tokens, name: str = AUXILIARY) -> dict[str, Array]:
    return {name: jnp.sum(tokens.segment_ids > 0)}
