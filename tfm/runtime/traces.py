"""Keeps what tracing gives on disk, so that a second command on a CPU does not trace again.

JAX's cache knows a compiled program by its text, which only tracing can write. Here that text is known by an
`identity`: all the values that its function closes over. The key adds tfm's source, the libraries' versions and JAX's
settings.

Only the `tfm` command turns this on, since a Python program may have changed any function that is traced.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import io
import os
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import flax.linen as nn
import jax
from jax import export
from jax.sharding import Mesh

from tfm.errors import UserError
from tfm.runtime.paths import is_remote, replacing
from tfm.runtime.workers import usable_cores

Value = TypeVar("Value")
KEPT_BYTES = 2**29
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scipy")
_source: bytes | None = None  # its digest, once traces are kept


def keep_traces() -> None:
    """For the rest of the process. They go inside JAX's cache of compiled programs, and so are trusted as it is."""
    global _source
    _source = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))).digest()


def shapes_of(init: Callable[[jax.Array], Value], identity: Any) -> Value:
    """Of what `init` draws from a random key. With no identity, they are not kept."""
    file = _file_of(identity and ("shapes", identity))
    if (shapes := _read(file)) is None:
        shapes = jax.eval_shape(lambda: init(jax.random.key(0)))
        _write(file, shapes)
    return shapes


def kept(function: Callable[..., Value], identity: Any) -> Callable[..., Value]:
    """The same function of arrays, to be jitted. With no identity, its trace is not kept."""

    def call(*arguments: Any) -> Value:
        leaves, structure = jax.tree.flatten(arguments)
        types = [jax.typeof(x) for x in leaves]
        if not (file := _file_of(identity and (identity, str(structure), str(types)))):
            return function(*arguments)
        if not (trace := _read(file)):
            trace = _traced(function, structure, types)
            # JAX makes LAPACK ready as it traces, so a program that calls it cannot do without that.
            if b"lapack_" not in trace.program:
                _write(file, trace)
        return jax.tree.unflatten(trace.results, export.deserialize(trace.program).call(*leaves))

    return call


class _Trace(NamedTuple):
    program: bytearray  # from and to lists of arrays
    results: Any  # their structure


def _traced(function: Callable[..., Any], arguments: Any, types: list[Any]) -> _Trace:
    structures = []

    def on_leaves(*leaves: jax.Array) -> list[jax.Array]:
        results, structure = jax.tree.flatten(function(*jax.tree.unflatten(arguments, leaves)))
        structures.append(structure)
        return results

    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types]
    return _Trace(export.export(jax.jit(on_leaves))(*shapes).serialize(), *structures)


class _Describer(pickle.Pickler):
    """Writes the same bytes for equal values in any process. A function is written as its name."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, nn.Module):  # it also holds a number of its own
            return type(value), tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        if isinstance(value, Mesh):
            return tuple, ((value.axis_names, value.device_ids.tolist()),)
        return NotImplemented


def _folder() -> Path | None:
    settings = jax.config.values
    cache = _source and settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    if not cache or is_remote(cache) or jax.default_backend() != "cpu" or jax.process_count() > 1:
        return None
    return Path(cache, "traces")


def _file_of(identity: Any) -> Path | None:
    if identity is None or not (folder := _folder()):
        return None
    described = io.BytesIO()
    describer = _Describer(described)
    describer.fast = True  # or the bytes would say which equal values are one object
    try:
        describer.dump((_surroundings(), identity))
    except (pickle.PicklingError, AttributeError):  # a function with no name, whose values cannot be told
        return None
    return folder / hashlib.sha256(described.getvalue()).hexdigest()


@functools.cache
def _surroundings() -> Any:
    versions = [importlib.metadata.version(name) for name in LIBRARIES]
    settings = sorted(f"{name}={value}" for name, value in jax.config.values.items())
    return _source, versions, settings, usable_cores()


def _read(file: Path | None) -> Any:
    """None if it is missing or damaged, which only costs time."""
    with contextlib.suppress(OSError, zlib.error):
        if file:
            value = pickle.loads(zlib.decompress(file.read_bytes()))
            file.touch()
            return value
    return None


def _write(file: Path | None, value: Any) -> None:
    """Those that were used longest ago make room."""
    if not file:
        return
    with contextlib.suppress(OSError, UserError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as partial:
            partial.write_bytes(zlib.compress(pickle.dumps(value), level=1))
        room = KEPT_BYTES
        for path in sorted(file.parent.iterdir(), key=os.path.getmtime, reverse=True):
            room -= path.stat().st_size
            if room < 0:
                path.unlink()
