"""A user's own attention function and block. A run records their names and digests, and never their code."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from tfm.errors import UserError
from tfm.layers.attention import Attend, attend
from tfm.layers.block import Block
from tfm.layers.config import TransformerConfig
from tfm.layers.stack import Stack
from tfm.runtime.paths import PathLike
from tfm.tokens import Tokens
from tfm.training.digests import digest_program

Overrides = Mapping[str, Any]  # by the name of the module's field that each replaces


def as_overrides(own_attend: Attend | None, own_block: type[Block] | None) -> dict[str, Any]:
    kind = getattr(own_block, "func", own_block)  # of a functools.partial
    if own_block is not None and not (isinstance(kind, type) and issubclass(kind, Block)):
        raise UserError(f"block must be a subclass of tfm.Block, not {own_block!r:.60}")
    given = {"attend": own_attend, "block": own_block}
    return {kind: override for kind, override in given.items() if override not in (None, attend, Block)}


def overrides_of(module: Any) -> dict[str, Any]:
    return as_overrides(getattr(module, "attend", None), getattr(module, "block", None))


def name_of(part: Any) -> str:
    if hasattr(part, "func"):  # a functools.partial
        return name_of(part.func)
    return getattr(part, "__name__", type(part).__name__)


def names_of(parts: Mapping[str, Any]) -> dict[str, str]:
    return {kind: name_of(part) for kind, part in parts.items() if part}


def require_overrides(folder: PathLike, recorded: Mapping[str, str], overrides: Overrides) -> None:
    given = names_of(overrides)
    for kind in sorted({*recorded, *given}):
        if recorded.get(kind) != given.get(kind):
            was = f"{kind}={recorded[kind]}; pass that from Python" if kind in recorded else f"the stock {kind}"
            raise UserError(f"{folder} was trained with {was}, not with {given.get(kind, 'the stock one')}")


def digest_part(config: TransformerConfig, length: int, override: Overrides) -> str:
    """Of what a plain stack computes with it, in training on a row of that length. Two parts may share a name."""

    def run(stack: Stack, tokens: Tokens) -> Any:
        states = jnp.zeros((1, length, config.width))
        memory = stack.memory(states, tokens.segment_ids) if hasattr(config, "decoder_layers") else None
        return stack(states, tokens, jnp.zeros(1, jnp.uint32), memory)

    stack = Stack(config, depth=1, **override)
    trained = partial(stack.init_with_output, method=run)
    return digest_program(trained, jax.random.key(0), Tokens.pad([[1] * length]))
