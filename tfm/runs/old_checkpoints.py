"""Checkpoints of formats 1 and 2, which are in Orbax's layout. TensorStore, on which Orbax is built, reads them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tfm.data.readers.text import read_json
from tfm.runtime.paths import Path

PROGRESS = "_CHECKPOINT_METADATA"
UNFINISHED = ".orbax-checkpoint-tmp"  # in the name of what a killed save left
_ARRAY = {"driver": "zarr", "fill_missing_data_reads": False}  # a lost chunk is an error, and not zeros


def is_old(part: Path) -> bool:
    """Either file may be the one that is lost."""
    return (part / PROGRESS).exists() or (part / "manifest.ocdbt").exists()


def read_progress(file: Path) -> dict[str, Any]:
    return read_json(file)["custom_metadata"]


def open_arrays(part: Path) -> Iterator[tuple[str, tuple[int, ...], Callable[[], np.ndarray]]]:
    """The key and shape of each, and a function that reads it."""
    import tensorstore

    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": {"driver": "file", "path": f"{part}/"}}).result()
    keys = {key.decode().partition("/")[0] for key in store.list().result()}
    opening = {key: tensorstore.open(_ARRAY, kvstore=store / f"{key}/") for key in keys}
    for key, array in opening.items():
        yield key, array.result().shape, partial(_read, array.result())


def _read(array: Any) -> np.ndarray:
    return array.read().result()
