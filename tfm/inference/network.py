"""A model's network: windows of tokens in, arrays out. This one is JAX's.

To embed and to predict, a head asks only for its `config`, `states`, `logits` and `projected`, so another engine can
stand in for it there. A program to `run`, as for filling masks, needs JAX.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from tfm.data.datasets.windows import Window, WindowBatch, WindowRows
from tfm.inference.batching import ByRows, require_no_nan, run_rows, run_windows
from tfm.inference.headed import Headed, HeadShape, with_head
from tfm.kernels.choice import for_inference
from tfm.layers.pooling import gather, segment_means
from tfm.runtime.devices import Params
from tfm.runtime.target import Target

Watch = Callable[[np.ndarray, WindowBatch], object]  # gets each batch's outputs


def refuse_nan(logits: np.ndarray, batch: WindowBatch) -> None:
    require_no_nan(logits[np.asarray(batch.valid, bool)])


@dataclass(frozen=True, eq=False)
class Network:
    module: Any  # plain, so that any transformation takes it
    params: Params
    limits: Any  # how long a text it takes

    @property
    def config(self) -> Any:
        return self.module.config

    @property
    def fast(self) -> Any:
        """The module with this host's operations."""
        return for_inference(self.module, Target.here(), self.limits.length)

    @property
    def files(self) -> list[Any]:
        """What it has beside its weights. Each can `save` itself in a folder."""
        return []

    def with_head(self, head: Params) -> Self:
        return replace(self, params=with_head(self.params, jax.device_put(head)))

    def run(self, program: ByRows, fixed: Sequence[Any], windows: Sequence[Window], batch_size: int) -> list[Any]:
        """What `program(module, *fixed, params, batch)` gives at the indices of each window."""
        return run_windows(partial(program.start, self.fast, *fixed), self.params, windows, batch_size)

    def states(self, windows: Sequence[Window], layers: tuple[int, ...], mean: bool, batch_size: int) -> list[Any]:
        """Of these layers, end to end: the state at each index, or the `mean` from there to the end of its segment."""
        return self.run(_states, (layers, mean), windows, batch_size)

    def logits(
        self, head: HeadShape, windows: Sequence[Window], batch_size: int, watch: Watch = refuse_nan
    ) -> list[np.ndarray]:
        """Of the head that is among its weights, at the indices of each window."""
        if not windows:
            return []
        program = partial(_logits.start, Headed.of(self.fast, head))
        return run_rows(program, self.params, WindowRows(windows), batch_size, watch)

    def projected(self, head: HeadShape, vectors: Any) -> np.ndarray:
        """Through the layers of a head of vectors."""
        return np.array(Headed.of(self.module, head).logits(self.params, vectors))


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
