"""A user's own attention function and block, and the tokenizer that a run was trained with."""

from collections.abc import Mapping
from typing import Any

from tfm.errors import UserError
from tfm.layers.attention import Attend, attend
from tfm.layers.block import Block
from tfm.training.run import Run

Parts = Mapping[str, Any]


def own_parts(own_attend: Attend | None, own_block: type[Block] | None) -> dict[str, Any]:
    given = {"attend": own_attend, "block": own_block}
    return {kind: part for kind, part in given.items() if part not in (None, attend, Block)}


def parts_of(module: Any) -> dict[str, Any]:
    return own_parts(getattr(module, "attend", None), getattr(module, "block", None))


def run_tokenizer(kind: Any, run: Run) -> Any:
    tokenizer = kind.load(run.folder)
    if tokenizer.digest != run.settings()["inputs"]["tokenizer"]:
        raise UserError(f"the tokenizer in {run.folder} is not the one that the model was trained with; put it back")
    return tokenizer
