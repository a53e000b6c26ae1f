"""The one way to open a model.

It stands apart from `api.py`, and imports a kind's code where it is needed, so that a command starts quickly.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfm.errors import UserError
from tfm.inference.exports import is_export
from tfm.inference.model import Model
from tfm.loading.engines import open_export
from tfm.runtime.paths import PathLike

if TYPE_CHECKING:
    from tfm.layers.attention import Attend
    from tfm.layers.block import Block
    from tfm.runs.folder import Checkpoint
    from tfm.runtime.hardware import Precision


def load(
    model: PathLike,
    *,
    checkpoint: Checkpoint = "best",
    revision: str | None = None,
    dtype: Precision | None = None,
    attend: Attend | None = None,
    block: type[Block] | None = None,
) -> Any:
    """A `Translator` or a `Pretrained`: from a run, an export, Hugging Face's layout, the Hub or word vectors.

    A run that was trained with its own `attend` or `block` needs them again. Any other model may be given them, and
    the parameters that they add start fresh.
    """
    if is_export(model):
        given: dict[str, Any] = {"revision": revision, "attend": attend, "block": block}
        given |= {"checkpoint": checkpoint != "best", "dtype": dtype not in (None, "float32")}
        return open_export(model, [name for name, value in given.items() if value])

    from tfm.loading.weights import open_model, with_overrides  # imports JAX
    from tfm.runs.own_parts import as_overrides

    overrides = as_overrides(attend, block)
    return with_overrides(open_model(model, checkpoint, dtype, overrides, revision), overrides)


def load_pretrained(model: Any) -> Any:
    """A pretrained model, with its head if it has one."""
    loaded = model if isinstance(model, Model) else load(model)
    if not hasattr(loaded, "embed"):
        raise UserError(f"{loaded.folder} holds {loaded.noun}, and this command needs a pretrained model")
    return loaded


def backbone_of(model: Model) -> Any:
    """Without any fine-tuned head."""
    return getattr(model, "backbone", model)
