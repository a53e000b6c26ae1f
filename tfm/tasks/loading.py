"""Opens any model that a user names."""

from typing import Any

from tfm.errors import UserError
from tfm.layers.attention import Attend
from tfm.layers.block import Block
from tfm.runtime.hardware import Precision, keep_compiled_programs
from tfm.runtime.paths import PathLike
from tfm.tasks.parts import own_parts
from tfm.tasks.translate.translator import TASK, open_translator
from tfm.training.run import Checkpoint, Run


def load(
    model: PathLike,
    *,
    checkpoint: Checkpoint = "best",
    dtype: Precision | None = None,
    attend: Attend | None = None,
    block: type[Block] | None = None,
) -> Any:
    """A `Translator` or a `Pretrained`: from a run folder, Hugging Face's layout, the Hub or a file of word vectors.

    A run that was trained with its own `attend` or `block` needs them again.
    """
    if checkpoint not in ("best", "latest") or dtype not in (None, "float32", "bfloat16"):
        raise UserError("checkpoint must be best or latest, and dtype float32 or bfloat16")
    keep_compiled_programs()
    run, parts = Run(model), own_parts(attend, block)
    if run.exists() and run.settings()["task"] == TASK:
        return open_translator(run, parts, checkpoint, dtype)
    from tfm.tasks.opening import open_model  # a translator starts sooner without these imports

    return open_model(model, parts, checkpoint, dtype)
