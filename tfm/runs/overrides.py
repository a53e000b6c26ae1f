"""A user's own attention function and block, which take the place of the stock ones."""

from collections.abc import Mapping
from typing import Any

from tfm.errors import UserError
from tfm.layers.attention import Attend, attend
from tfm.layers.block import Block

Overrides = Mapping[str, Any]


def as_overrides(own_attend: Attend | None, own_block: type[Block] | None) -> dict[str, Any]:
    kind = getattr(own_block, "func", own_block)  # of a functools.partial
    if own_block is not None and not (isinstance(kind, type) and issubclass(kind, Block)):
        raise UserError(f"block must be a subclass of tfm.Block, not {own_block!r:.60}")
    given = {"attend": own_attend, "block": own_block}
    return {kind: override for kind, override in given.items() if override not in (None, attend, Block)}


def overrides_of(module: Any) -> dict[str, Any]:
    return as_overrides(getattr(module, "attend", None), getattr(module, "block", None))
