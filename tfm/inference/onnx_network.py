"""The `Network` that ONNX Runtime runs, from an export."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from tfm.data.datasets.windows import Window
from tfm.data.tokenizers.protocol import Segment
from tfm.errors import first_line
from tfm.inference.exports import Engine
from tfm.inference.network import HeadShape, Watch, refuse_nan, require_batch_size, require_no_nan
from tfm.inference.onnx_batches import Row, batches_of, rows_of
from tfm.interop.onnx.files import DENSE, JOINS_TEXTS, MODEL
from tfm.runs.checksums import Damaged
from tfm.runs.spec import ModelSpec
from tfm.runtime import extras
from tfm.runtime.paths import PathLike, as_path
from tfm.runtime.workers import usable_cores

# A batch holds so many states' features, so that they stay in a core's cache.
BATCH_FEATURES = 2**17
Read = Callable[[np.ndarray, Window], np.ndarray]  # from the output at each token of a window, that at its indices


@dataclass(frozen=True, eq=False)
class OnnxNetwork(Engine):
    """Each window is one segment, since a head that reads several is not exported."""

    library = "ONNX Runtime"
    pad_id: int
    gives_logits: bool  # or else states
    goes_singly: bool = False

    @classmethod
    def open(cls, folder: PathLike, spec: ModelSpec, tokenizer: Any) -> Self:
        extras.require("onnxruntime", "onnx", f"running {folder}")
        gives_logits = spec.backbone is not None and spec.task != "embed"
        return cls(folder, spec.model, spec.limits, tokenizer.pad_id, gives_logits)

    def steady(self) -> Self:
        """In int8 the states of a batch are scaled together, and one caller's answer must not depend on another's."""
        return replace(self, goes_singly=True) if self.precision == "int8" else self

    @property
    def head(self) -> Any:
        return {}

    def with_head(self, head: Any) -> Self:
        return self

    def states(self, windows: Sequence[Window], layers: tuple[int, ...], mean: bool, batch_size: int) -> list[Any]:
        if self.gives_logits:
            raise self.refusal("embed, since it gives only its head's answers")
        if layers not in ((-1,), (self.config.layers,)):
            raise self.refusal("give other --layers than the last")
        return self._run("last_hidden_state", windows, batch_size, _mean if mean else _at_indices)

    def logits(
        self, head: HeadShape, windows: Sequence[Window], batch_size: int, watch: Watch = refuse_nan
    ) -> list[np.ndarray]:
        return self._run("logits", windows, batch_size, None if head.kind == "text" else _at_indices)

    def projected(self, head: HeadShape, vectors: Any) -> np.ndarray:
        return self._session(DENSE, usable_cores()).run(None, {"pooled": vectors})[0] if head.layers else vectors

    def _run(self, output: str, windows: Sequence[Window], batch_size: int, read: Read | None) -> list[Any]:
        """With no `read`, the output is of whole rows. A core for each batch is quicker than all cores for each."""
        require_batch_size(batch_size)
        if not windows:
            return []
        cores, lengths = usable_cores(), [len(window.segments[0].ids) for window in windows]
        may_join = bool(read) and len(windows) > 1 and not self.goes_singly and self._joins_texts
        rows = rows_of(lengths, cores, may_join)
        most_rows = 1 if self.goes_singly else min(batch_size, math.ceil(len(rows) / cores))
        batches = batches_of(rows, lengths, most_rows, BATCH_FEATURES // self.config.width)
        workers = cores if len(batches) >= cores else 1
        session = self._session(MODEL, cores // workers)
        found: dict[int, np.ndarray] = {}

        def compute(batch: list[Row]) -> None:
            inputs = self._inputs([[windows[number].segments[0] for number in row] for row in batch])
            (outputs,) = session.run([output], {wanted.name: inputs[wanted.name] for wanted in session.get_inputs()})
            for row, values in zip(batch, require_no_nan(outputs), strict=True):
                for number, end in zip(row, accumulate(lengths[number] for number in row), strict=True):
                    found[number] = read(values[end - lengths[number] : end], windows[number]) if read else values[None]

        if workers == 1:
            list(map(compute, batches))
        else:
            with ThreadPoolExecutor(workers) as pool:
                list(pool.map(compute, batches))
        return [found[number] for number in range(len(windows))]

    @property
    def _joins_texts(self) -> bool:
        return JOINS_TEXTS in self._session(MODEL, 1).get_modelmeta().custom_metadata_map

    def _inputs(self, rows: list[list[Segment]]) -> dict[str, np.ndarray]:
        shape = len(rows), sum(len(segment.ids) for segment in rows[0])
        ids = np.full(shape, self.pad_id, np.int64)
        type_ids, mask = np.zeros_like(ids), np.zeros_like(ids)
        for number, row in enumerate(rows):
            start = 0
            for segment in row:
                part = number, slice(start, start + len(segment.ids))
                ids[part], type_ids[part], mask[part] = segment.ids, segment.type_ids, 1 + start
                start += len(segment.ids)
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": type_ids}

    def _session(self, name: str, threads: int) -> Any:
        import onnxruntime

        if (name, threads) not in self.loaded:
            options, file = onnxruntime.SessionOptions(), as_path(self.folder) / name
            options.intra_op_num_threads = threads
            options.add_session_config_entry("session.force_spinning_stop", "1")  # between calls, others need the cores
            options.log_severity_level = 4  # it raises what goes wrong
            try:
                self.loaded[name, threads] = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
            except Exception as error:  # its errors share no other class
                raise Damaged(file, first_line(error)) from None
        return self.loaded[name, threads]


def _at_indices(outputs: Float[np.ndarray, "length features"], window: Window) -> np.ndarray:
    return outputs[np.asarray(window.indices, int)]


def _mean(states: Float[np.ndarray, "length width"], window: Window) -> np.ndarray:
    (first,) = window.indices
    return states[first:].mean(axis=0, keepdims=True)
