"""An ONNX graph, built by calling its operators as functions."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx

OPSET, IR_VERSION = 17, 8  # the first with LayerNormalization, so that runtimes from 2022 on load it
LARGEST_FILE = 2 * 10**9  # bytes. Protocol Buffers hold no more, so larger weights go in a file of their own
Value = str  # its name in the graph
Shape = Sequence[int | str]  # a name stands for a free axis


class Graph:
    """`graph.Add(x, 1.0)` adds a node and gives its output. An input is a value, or a number or array to store."""

    def __init__(self) -> None:
        opset = onnx.helper.make_opsetid("", OPSET)
        self._model = onnx.ModelProto(producer_name="tfm", ir_version=IR_VERSION, opset_import=[opset])
        self._model.graph.name = "tfm"
        self._numbers = count()
        self._bytes = 0
        self.heavy: list[Value] = []  # the nodes whose weights are worth rounding to int8

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        def add(*inputs: Any, **attributes: Any) -> Value:
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            output = f"{operator}_{next(self._numbers)}"
            self._model.graph.node.append(onnx.helper.make_node(operator, names, [output], output, **attributes))
            return output

        return add

    def constant(self, value: Any) -> Value:
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        name = f"constant_{next(self._numbers)}"
        self._model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        self._bytes += array.nbytes
        return name

    def integer_input(self, name: str, shape: Shape, default: int | None = None) -> Value:
        if default is not None:
            self._model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(default, np.int64), name))
        self._model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, shape))
        return name

    def float_input(self, name: str, shape: Shape) -> Value:
        self._model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return name

    def declare(self, key: str) -> None:
        self._model.metadata_props.add(key=key, value="true")

    def as_float(self, x: Value) -> Value:
        return self.Cast(x, to=onnx.TensorProto.FLOAT)

    def save(self, path: Path, outputs: Mapping[str, tuple[Value, Shape]], in_int8: bool = False) -> None:
        for name, (value, shape) in outputs.items():
            self._model.graph.node.append(onnx.helper.make_node("Identity", [value], [name], name))
            self._model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        weights = path.with_name(f"{path.name}_data")
        if in_int8:
            self._save_in_int8(path)
        else:
            onnx.save(self._model, path, save_as_external_data=self._bytes > LARGEST_FILE, location=weights.name)
        if weights.exists():
            shutil.copymode(path, weights)  # onnx makes it for its owner alone

    def _save_in_int8(self, path: Path) -> None:
        """Weights get 7 bits, since the sums of 8-bit products overflow on a CPU without VNNI."""
        from onnxruntime.quantization import quantize_dynamic

        with tempfile.TemporaryDirectory(dir=path.parent) as scratch, _without_advice():
            whole = Path(scratch, path.name)
            onnx.save(self._model, whole, save_as_external_data=self._bytes > LARGEST_FILE)
            quantize_dynamic(
                whole,
                path,
                nodes_to_quantize=self.heavy,
                per_channel=True,
                reduce_range=True,
                use_external_data_format=self._bytes > 3 * LARGEST_FILE,
            )


@contextlib.contextmanager
def _without_advice() -> Iterator[None]:
    """The quantiser tells the root logger to simplify the graph first, which this one does not need."""
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    root.setLevel(logging.ERROR)
    try:
        yield
    finally:
        root.setLevel(level)
        root.handlers = handlers
