"""The base of every loaded model. It is a tokenizer and a network, and each kind adds a head that makes answers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tfm.config import Config
from tfm.errors import UserError
from tfm.inference.network import AnyNetwork
from tfm.runs.spec import ModelSpec
from tfm.runtime.paths import PathLike, as_path

if TYPE_CHECKING:
    from jaxtyping import Array

    from tfm.runtime.devices import Params

Read = Callable[[Callable[["Array"], "Params"]], "Params"]  # a checkpoint's weights, in the shapes of a draw
WEIGHTS = "give its module and weights"


class Provenance(NamedTuple):
    """Where a model is from."""

    folder: PathLike
    preset: str = "tiny"  # the recipe that goes on training it
    options: Any = None  # those of the task that trained it, if they are known
    step: int | None = None  # of the run in that folder, if it has just that step's weights


class Model:
    noun: str  # what it is, in a message
    trained_by: str  # the task, as a spec names it
    scores_pairs = False  # whether it is a reranker

    def __init__(self, tokenizer: Any, network: AnyNetwork, provenance: Provenance) -> None:
        self.tokenizer, self.network, self.provenance = tokenizer, network, provenance
        self.folder = provenance.folder

    @property
    def task(self) -> str:
        """Of its head, or else the one that trained it."""
        return self.trained_by

    @property
    def module(self) -> Any:
        return self.network.in_jax(WEIGHTS).module

    @property
    def params(self) -> Params:
        return self.network.in_jax(WEIGHTS).params

    @classmethod
    def assemble(cls, tokenizer: Any, module: Any, params: Params, limits: Any, provenance: Provenance) -> Self:
        """With JAX as its network."""
        from tfm.inference.jax_network import JaxNetwork  # imports JAX

        return cls(tokenizer, JaxNetwork.of(provenance.folder, module, params, limits), provenance)

    @staticmethod
    def draw_params(module: Any, key: Array) -> Params:
        """Fresh weights for the parts that every model of this kind has."""
        return module.init_body(key)

    @classmethod
    def read_params(cls, module: Any, spec: ModelSpec, read: Read) -> Params:
        """The weights in a run that trained this kind of model."""
        return read(partial(cls.draw_params, module))

    def with_network(self, network: Any) -> Self:
        return self.with_parts(self.tokenizer, network)

    def with_parts(self, tokenizer: Any, network: Any) -> Self:
        return type(self)(tokenizer, network, self.provenance._replace(step=None))

    def steady(self) -> Self:
        """For a server. See `AnyNetwork.steady`."""
        network = self.network.steady()
        return self if network is self.network else self.with_network(network)

    def with_params(self, params: Params) -> Self:
        """A copy of this model with other weights, which must have the paths and shapes of its own."""
        return self.with_network(self.network.in_jax("take other weights").with_params(params, self.folder))

    def save(self, folder: PathLike) -> None:
        """Writes a new folder that `tfm.load` opens, and that a run can start from."""
        self.network.in_jax("be saved as a model to train").save(as_path(folder), self.spec(), self.tokenizer)

    def spec(self) -> ModelSpec:
        return ModelSpec(
            task=self.trained_by,
            preset=self.provenance.preset,
            model=self.network.config,
            options=Config(),
            tokenizer=self.tokenizer.digest,
            limits=self.network.limits,
            parts=self.network.in_jax(WEIGHTS).own_parts,
        )

    def __sklearn_clone__(self) -> Self:
        """As a parameter of an estimator it is shared, not copied: nothing changes it."""
        return self


def require_format(model: Model, given: str, *wanted: str) -> None:
    if given not in wanted:
        formats = " or ".join(wanted)
        raise UserError(f"{model.folder} holds {model.noun}; export it with --format {formats}, not {given}")
