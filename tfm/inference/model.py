"""The base of every trained model."""

from typing import Any, Self

import jax

from tfm.errors import UserError
from tfm.inference.overrides import overrides_of
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike
from tfm.training.run import Checkpoint, Run


class Model:
    """A plain module with its weights and its tokenizer."""

    _noun: str  # what it is, in a message

    def __init__(self, module: Any, params: Params, tokenizer: Any, limits: Any, folder: PathLike, preset: str) -> None:
        """`limits` says how long a text it takes, and `preset` which recipe goes on training it."""
        self.module = module
        self.params = jax.device_put(params)
        self.tokenizer = tokenizer
        self.folder = folder
        self._limits = limits
        self._preset = preset

    def __sklearn_clone__(self) -> Self:
        """As a parameter of an estimator it is shared, not copied: nothing changes it."""
        return self

    @classmethod
    def _stored_params(cls, module: Any, run: Run, checkpoint: Checkpoint) -> Params:
        """The weights in a run that trained this kind of model."""
        return run.params(module.init_body, checkpoint)

    @classmethod
    def _stored_limits(cls, run: Run) -> Any:
        return run.settings()["limits"]["length"]

    @property
    def _overrides(self) -> dict[str, Any]:
        return overrides_of(self.module)

    def _require_format(self, given: str, wanted: str) -> None:
        if given != wanted:
            raise UserError(f"{self.folder} holds {self._noun}; export it with --format {wanted}, not {given}")
