"""`states_at`, where the last block computes only the states that are read. It is built from a block's own steps."""

import flax.linen as nn
from jaxtyping import Array, Float, Int

from tfm.layers.attention import Mask, attend
from tfm.layers.block import Block, Context, States
from tfm.layers.dropout import Seeds
from tfm.layers.pooling import gather
from tfm.layers.stack import Stack, states_at, within_window
from tfm.tokens import Tokens

FEW = 0.75  # of a row's tokens; with more, gathering costs what it saves


def skipping_states_at(
    stack: Stack, x: States, tokens: Tokens, seeds: Seeds | None, indices: Int[Array, "batch indices"]
) -> Float[Array, "batch indices width"]:
    """The last block's dropout draws other masks than in the plain version, since its rows are shorter."""
    stock = stack.block is Block and stack.attend is attend  # a user's own parts always get whole rows
    # A gathered query no longer stands at its own place, which these three go by.
    by_place = stack.causal or stack.config.biases_scores or stack.layer[-1].config.local_window
    if not stock or by_place or indices.shape[1] >= FEW * x.shape[1]:
        return states_at(stack, x, tokens, seeds, indices)
    context = stack.context(tokens, seeds)
    x = x.astype(stack.state_dtype)
    *earlier, last = stack.layer
    for block in earlier:
        x, _ = block(x, within_window(context, block))
    block_at = nn.remat(_block_at) if stack.remat else _block_at
    return stack.output(block_at(last, x, context, indices))


def _block_at(block: Block, x: States, context: Context, indices: Int[Array, "batch indices"]) -> Array:
    y = block.norm_before("self_attention", x)
    key_values = block.self_attention.key_values(y, context.positions)
    mask = Mask(gather(context.mask.query_segments, indices), context.mask.key_segments)
    y = block.self_attention(gather(y, indices), key_values, mask, gather(context.positions, indices))
    x = block.add_and_norm("self_attention", gather(x, indices), y, context)
    y = block.feed_forward(block.norm_before("feed_forward", x))
    return block.add_and_norm("feed_forward", x, y, context)
