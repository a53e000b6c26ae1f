"""The `Network` that JAX runs, which has the model's module and weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import flax.core
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tfm.data.datasets.windows import Window, WindowBatch, WindowRows
from tfm.inference.batching import ByRows, run_rows, run_windows
from tfm.inference.headed import Headed, head_of, with_head
from tfm.inference.network import HeadShape, Watch, refuse_nan
from tfm.inference.steady import SteadyRunner
from tfm.kernels.choice import for_inference
from tfm.layers.pooling import gather, segment_means
from tfm.runs.folder import write_saved
from tfm.runs.own_parts import names_of, overrides_of
from tfm.runs.parameters import require_alike, require_finite
from tfm.runs.spec import ModelSpec
from tfm.runtime.devices import Params
from tfm.runtime.paths import Path
from tfm.runtime.target import Target

LOGITS_AT_ONCE = 256  # positions, on each device
STEADY_VECTORS = 32


@dataclass(frozen=True, eq=False)
class JaxNetwork:
    module: Any  # plain, so that any transformation takes it
    params: Params
    limits: Any
    is_steady: bool = field(default=False, kw_only=True)

    @classmethod
    def of(cls, owner: object, module: Any, params: Params, *others: Any) -> Self:
        """From weights that were read from their `owner`, a folder."""
        require_finite(params, owner)
        return cls(module, jax.device_put(params), *others)

    def in_jax(self, purpose: str) -> Self:
        return self

    def steady(self) -> Self:
        return replace(self, is_steady=True)

    @property
    def config(self) -> Any:
        return self.module.config

    @property
    def precision(self) -> str:
        return jnp.dtype(self.module.dtype).name

    @cached_property
    def _steady_runner(self) -> SteadyRunner:
        return SteadyRunner(self.params, self.limits.length)

    @property
    def fast(self) -> Any:
        """The module with this host's operations."""
        return for_inference(self.module, Target.here(), self.limits.length)

    @property
    def files(self) -> list[Any]:
        """What it has beside its weights. Each can `save` itself in a folder."""
        return []

    @property
    def own_parts(self) -> dict[str, str]:
        return names_of(overrides_of(self.module))

    def save(self, folder: Path, spec: ModelSpec, tokenizer: Any) -> None:
        write_saved(folder, spec, self.params, [tokenizer, *self.files])

    def with_params(self, params: Params, owner: object) -> Self:
        require_alike(params, self.params)
        require_finite(params, owner)
        params = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), flax.core.unfreeze(params), self.params)
        return replace(self, params=params)

    @property
    def head(self) -> Params:
        return head_of(self.params)

    def with_head(self, head: Params) -> Self:
        return replace(self, params=with_head(self.params, jax.device_put(head)))

    def run(self, program: ByRows, fixed: Sequence[Any], windows: Sequence[Window], batch_size: int) -> list[Any]:
        """What `program(module, *fixed, params, batch)` gives at the indices of each window."""
        if self.is_steady:
            return self._steady_runner(program, (self.fast, *fixed), windows, at_each_token=False)
        return run_windows(partial(program.start, self.fast, *fixed), self.params, windows, batch_size)

    def states(self, windows: Sequence[Window], layers: tuple[int, ...], mean: bool, batch_size: int) -> list[Any]:
        return self.run(_states, (layers, mean), windows, batch_size)

    def logits(
        self, head: HeadShape, windows: Sequence[Window], batch_size: int, watch: Watch = refuse_nan
    ) -> list[np.ndarray]:
        if not windows:
            return []
        headed = Headed.of(self.fast, head)
        if self.is_steady:
            return self._steady_runner(_logits, (headed,), windows, at_each_token=head.kind != "text")
        return run_rows(partial(_logits.start, headed), self.params, WindowRows(windows), batch_size, watch)

    def projected(self, head: HeadShape, vectors: Any) -> np.ndarray:
        if not head.layers:
            return vectors
        headed = Headed.of(self.module, head)
        if not self.is_steady:
            return np.array(headed.logits(self.params, vectors))
        blocks = len(vectors) // STEADY_VECTORS + 1
        padded = np.resize(vectors, (blocks, STEADY_VECTORS, vectors.shape[1]))
        return np.concatenate([_projected(headed, self.params, block) for block in padded])[: len(vectors)]


def of_labels(
    logits: Callable[[Array], Any], states: Float[Array, "batch length width"], labels: Int[Array, "batch length"]
) -> Float[Array, "batch length"]:
    """The log-probability of each label, with few of the `logits` held at once."""

    def of_one(position: tuple[Array, Array]) -> Array:
        state, label = position
        return jax.nn.log_softmax(logits(state))[label]

    positions = states.reshape(labels.size, -1), labels.ravel()
    return jax.lax.map(of_one, positions, batch_size=LOGITS_AT_ONCE).reshape(labels.shape)


def from_indices(segments: Int[Any, "batch length"], indices: Int[Any, "batch indices"]) -> Int[Array, "batch length"]:
    """The segment ids, with the tokens before a segment's index as padding, so that a mean leaves out a prompt."""
    is_same = gather(segments, indices)[..., None] == segments[:, None]
    is_before = jnp.arange(segments.shape[1]) < indices[..., None]
    return jnp.where(jnp.any(is_same & is_before, axis=1), 0, segments)


@partial(ByRows, fixed=3)
def _states(module: Any, layers: tuple[int, ...], mean: bool, params: Params, batch: WindowBatch) -> Array:
    every, segments = module.layer_states(params, batch.tokens), batch.tokens.segment_ids
    states = jnp.concatenate([every[layer] for layer in layers], axis=-1)
    if not mean:
        return gather(states, batch.indices)
    counted = module.counted(batch.tokens) if hasattr(module, "counted") else True
    return segment_means(states, from_indices(segments, batch.indices) * counted, gather(segments, batch.indices))


_logits = ByRows(Headed.__call__, fixed=1)
_projected = jax.jit(Headed.logits, static_argnums=0)
