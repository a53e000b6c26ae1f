"""The base of every trained model."""

import dataclasses
from functools import partial
from typing import Any, Self

import flax.core
import jax
import jax.numpy as jnp

from tfm.errors import UserError
from tfm.layers.config import TransformerConfig
from tfm.runs.folder import Checkpoint, Run, Settings
from tfm.runs.overrides import Overrides, overrides_of
from tfm.runs.own_parts import name_overrides
from tfm.runs.parameters import completed, require_alike, require_finite
from tfm.runs.saved import write_saved
from tfm.runtime.console import say
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike, as_path


class Model:
    """A plain module with its weights and its tokenizer."""

    _noun: str  # what it is, in a message
    _task: str  # that trains it, as a config.json names it

    def __init__(self, module: Any, params: Params, tokenizer: Any, limits: Any, folder: PathLike, preset: str) -> None:
        """`limits` says how long a text it takes, and `preset` which recipe goes on training it."""
        require_finite(params, folder)
        self.module = module
        self.params = jax.device_put(params)
        self.tokenizer = tokenizer
        self.folder = folder
        self._limits = limits
        self._preset = preset

    def with_params(self, params: Params) -> Self:
        """A copy of this model with other weights, which must have the paths and shapes of its own."""
        require_alike(params, self.params)
        params = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), flax.core.unfreeze(params), self.params)
        return self._with(self.module, params)

    def save(self, folder: PathLike) -> None:
        """Writes a new folder that `tfm.load` opens, and that a run can start from."""
        write_saved(as_path(folder), self._settings(), self.tokenizer, self.params, self._extras.values())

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

    @classmethod
    def _stored_extras(cls, run: Run) -> dict[str, Any]:
        return {}

    @property
    def _extras(self) -> dict[str, Any]:
        """The further arguments that this kind of model is made with. Each can `save` itself in a folder."""
        return {}

    @classmethod
    def _published_limits(cls, published: Any) -> Any:
        return published.length

    def _settings(self) -> Settings:
        """What a run's config.json says of its model."""
        return {
            "task": self._task,
            "preset": self._preset,
            "model": dataclasses.asdict(self.module.config),
            "options": {},
            "parts": name_overrides(self._overrides),
            "limits": self._limits._asdict() if hasattr(self._limits, "_asdict") else {"length": self._limits},
        }

    def _with(self, module: Any, params: Params) -> Self:
        return type(self)(module, params, self.tokenizer, self._limits, self.folder, self._preset, **self._extras)

    def _with_overrides(self, overrides: Overrides) -> Self:
        new = {kind: part for kind, part in overrides.items() if kind not in self._overrides}
        if not new:
            return self
        if not isinstance(self.module.config, TransformerConfig):
            raise UserError(f"{self.folder} holds {self._noun}, which has no blocks; leave out attend and block")
        say(f"{self.folder} was trained with the stock {' and '.join(new)}, and now runs with yours")
        module = self.module.clone(**new)
        params, _ = completed(self.params, partial(self._init, module))
        return self._with(module, params)

    def _init(self, module: Any, key: jax.Array) -> Params:
        """Fresh weights for all the parts that this model has."""
        return module.init_body(key)

    @property
    def _overrides(self) -> dict[str, Any]:
        return overrides_of(self.module)

    def _require_format(self, given: str, *wanted: str) -> None:
        if given not in wanted:
            formats = " or ".join(wanted)
            raise UserError(f"{self.folder} holds {self._noun}; export it with --format {formats}, not {given}")
