"""The base of every loaded model. It is a tokenizer and a network, and each kind adds a head that makes answers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import flax.core
import jax
import jax.numpy as jnp

from tfm.config import Config
from tfm.errors import UserError
from tfm.inference.network import Network
from tfm.runs.folder import write_saved
from tfm.runs.own_parts import names_of, overrides_of
from tfm.runs.parameters import require_alike, require_finite
from tfm.runs.spec import ModelSpec
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike, as_path

Read = Callable[[Callable[[jax.Array], Params]], Params]  # a checkpoint's weights, in the shapes that a function draws


class Provenance(NamedTuple):
    """Where a model is from."""

    folder: PathLike
    preset: str = "tiny"  # the recipe that goes on training it
    options: Any = None  # those of the task that trained it, if they are known


class Model:
    noun: str  # what it is, in a message
    trained_by: str  # the task, as a spec names it

    def __init__(self, tokenizer: Any, network: Network, provenance: Provenance) -> None:
        self.tokenizer, self.network, self.provenance = tokenizer, network, provenance
        self.module, self.params, self.folder = network.module, network.params, provenance.folder

    @classmethod
    def assemble(cls, tokenizer: Any, module: Any, params: Params, limits: Any, provenance: Provenance) -> Self:
        """With JAX as its network."""
        require_finite(params, provenance.folder)
        return cls(tokenizer, Network(module, jax.device_put(params), limits), provenance)

    @staticmethod
    def draw_params(module: Any, key: jax.Array) -> Params:
        """Fresh weights for the parts that every model of this kind has."""
        return module.init_body(key)

    @classmethod
    def read_params(cls, module: Any, spec: ModelSpec, read: Read) -> Params:
        """The weights in a run that trained this kind of model."""
        return read(partial(cls.draw_params, module))

    def with_network(self, network: Network) -> Self:
        return self.with_parts(self.tokenizer, network)

    def with_parts(self, tokenizer: Any, network: Network) -> Self:
        return type(self)(tokenizer, network, self.provenance)

    def with_params(self, params: Params) -> Self:
        """A copy of this model with other weights, which must have the paths and shapes of its own."""
        require_alike(params, self.params)
        require_finite(params, self.folder)
        params = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), flax.core.unfreeze(params), self.params)
        return self.with_network(replace(self.network, params=params))

    def save(self, folder: PathLike) -> None:
        """Writes a new folder that `tfm.load` opens, and that a run can start from."""
        write_saved(as_path(folder), self.spec(), self.params, [self.tokenizer, *self.network.files])

    def spec(self) -> ModelSpec:
        return ModelSpec(
            task=self.trained_by,
            preset=self.provenance.preset,
            model=self.module.config,
            options=Config(),
            tokenizer=self.tokenizer.digest,
            limits=self.network.limits,
            parts=names_of(overrides_of(self.module)),
        )

    def __sklearn_clone__(self) -> Self:
        """As a parameter of an estimator it is shared, not copied: nothing changes it."""
        return self


def require_format(model: Model, given: str, *wanted: str) -> None:
    if given not in wanted:
        formats = " or ".join(wanted)
        raise UserError(f"{model.folder} holds {model.noun}; export it with --format {formats}, not {given}")
