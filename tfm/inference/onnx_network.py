"""The `Network` that ONNX Runtime runs, from an export."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from tfm.data.datasets.windows import Window
from tfm.errors import first_line
from tfm.inference.exports import Engine
from tfm.inference.network import HeadShape, Watch, refuse_nan, require_batch_size, require_no_nan
from tfm.interop.onnx.files import DENSE, MODEL
from tfm.runs.checksums import Damaged
from tfm.runs.spec import ModelSpec
from tfm.runtime import extras
from tfm.runtime.paths import PathLike, as_path
from tfm.runtime.workers import usable_cores

# A batch holds so many states' features, so that they stay in a core's cache.
BATCH_FEATURES = 2**16
Read = Callable[[np.ndarray, list[Window]], Any]  # from a batch's output, that of each of its windows


@dataclass(frozen=True, eq=False)
class OnnxNetwork(Engine):
    """Each window is one segment, since a head that reads several is not exported."""

    library = "ONNX Runtime"
    pad_id: int
    gives_logits: bool  # or else states

    @classmethod
    def open(cls, folder: PathLike, spec: ModelSpec, tokenizer: Any) -> Self:
        extras.require("onnxruntime", "onnx", f"running {folder}")
        gives_logits = spec.backbone is not None and spec.task != "embed"
        return cls(folder, spec.model, spec.limits, tokenizer.pad_id, gives_logits)

    def with_head(self, head: Any) -> Self:
        return self

    def states(self, windows: Sequence[Window], layers: tuple[int, ...], mean: bool, batch_size: int) -> list[Any]:
        if self.gives_logits:
            raise self.refusal("embed, since it gives only its head's answers")
        if layers not in ((-1,), (self.config.layers,)):
            raise self.refusal("give other --layers than the last")
        return self._run("last_hidden_state", windows, batch_size, _means if mean else _at_indices)

    def logits(
        self, head: HeadShape, windows: Sequence[Window], batch_size: int, watch: Watch = refuse_nan
    ) -> list[np.ndarray]:
        return self._run("logits", windows, batch_size, _of_texts if head.kind == "text" else _at_indices)

    def projected(self, head: HeadShape, vectors: Any) -> np.ndarray:
        return self._session(DENSE, usable_cores()).run(None, {"pooled": vectors})[0] if head.layers else vectors

    def _run(self, output: str, windows: Sequence[Window], batch_size: int, read: Read) -> list[Any]:
        """A core for each batch is quicker than all cores for each, unless there are too few batches."""
        require_batch_size(batch_size)
        batches = list(self._batches(windows, batch_size))
        cores = usable_cores()
        workers = cores if len(batches) >= cores else 1
        session = self._session(MODEL, cores // workers) if batches else None

        def of_batch(numbers: list[int]) -> Any:
            some = [windows[number] for number in numbers]
            return read(require_no_nan(self._computed(session, output, some)), some)

        if workers == 1:
            outputs = list(map(of_batch, batches))
        else:
            with ThreadPoolExecutor(workers) as pool:
                outputs = list(pool.map(of_batch, batches))
        found = dict(zip(chain.from_iterable(batches), chain.from_iterable(outputs), strict=True))
        return [found[number] for number in range(len(windows))]

    def _batches(self, windows: Sequence[Window], size: int) -> Iterator[list[int]]:
        """The numbers of windows of like length, from the longest."""
        lengths = [len(window.segments[0].ids) for window in windows]
        order = sorted(range(len(windows)), key=lengths.__getitem__, reverse=True)
        start = 0
        while start < len(order):
            rows = min(size, max(1, BATCH_FEATURES // (self.config.width * lengths[order[start]])))
            yield order[start : start + rows]
            start += rows

    def _computed(self, session: Any, output: str, windows: list[Window]) -> np.ndarray:
        segments = [window.segments[0] for window in windows]
        mask = np.arange(len(segments[0].ids)) < _lengths(windows)[:, None]
        ids, type_ids = np.full(mask.shape, self.pad_id, np.int64), np.zeros(mask.shape, np.int64)
        ids[mask] = [id for segment in segments for id in segment.ids]
        type_ids[mask] = [id for segment in segments for id in segment.type_ids]
        inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": type_ids}
        return session.run([output], {wanted.name: inputs[wanted.name] for wanted in session.get_inputs()})[0]

    def _session(self, name: str, threads: int) -> Any:
        import onnxruntime

        if (name, threads) not in self.loaded:
            options, file = onnxruntime.SessionOptions(), as_path(self.folder) / name
            options.intra_op_num_threads = threads
            options.log_severity_level = 4  # it raises what goes wrong
            try:
                self.loaded[name, threads] = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
            except Exception as error:  # its errors share no other class
                raise Damaged(file, first_line(error)) from None
        return self.loaded[name, threads]


def _lengths(windows: list[Window]) -> np.ndarray:
    return np.array([len(window.segments[0].ids) for window in windows])


def _of_texts(logits: Float[np.ndarray, "batch outputs"], windows: list[Window]) -> Any:
    return logits[:, None]


def _at_indices(outputs: Float[np.ndarray, "batch length features"], windows: list[Window]) -> Any:
    return [row[np.asarray(window.indices, int)] for row, window in zip(outputs, windows, strict=True)]


def _means(states: Float[np.ndarray, "batch length width"], windows: list[Window]) -> Any:
    places, firsts = np.arange(states.shape[1]), np.array([window.indices for window in windows])
    members = ((places >= firsts) & (places < _lengths(windows)[:, None])).astype(np.float32)
    return np.einsum("bl,blw->bw", members / members.sum(axis=1, keepdims=True), states)[:, None]
