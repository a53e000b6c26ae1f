"""The tensors in a published model's folder: in safetensors, whole or in shards, or in Flax's msgpack."""

import re
from collections.abc import Callable, Collection
from functools import partial

import flax.serialization
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

from tfm.data.readers.text import read_json
from tfm.errors import UserError, first_line
from tfm.runtime.paths import Path

WEIGHTS, INDEX, FLAX = "model.safetensors", "model.safetensors.index.json", "flax_model.msgpack"
_SHARD = re.compile(r"model-\d+-of-\d+\.safetensors")


def chosen(files: Collection[str]) -> list[str]:
    """The files of the first format that a folder has."""
    if WEIGHTS in files:
        return [WEIGHTS]
    if INDEX in files:
        return [INDEX, *filter(_SHARD.fullmatch, files)]
    return [FLAX] if FLAX in files else []


class Tensors:
    """In float32, under PyTorch's names as `spell` writes them. Each is read when it is asked for."""

    def __init__(self, folder: Path, spell: Callable[[str], str] = str) -> None:
        if not (files := chosen([path.name for path in folder.iterdir()])):
            raise UserError(
                f"{folder} has no {WEIGHTS}, and tfm never opens a pickle such as pytorch_model.bin; "
                "load it in transformers and call save_pretrained, which writes safetensors"
            )
        self.file = folder / files[0]
        if files[0] == FLAX:
            readers = _flax_readers(self.file)
        else:
            shards = _shards(self.file) if files[0] == INDEX else files
            readers = {
                name: partial(_read, folder / shard, name) for shard in shards for name in _names(folder / shard)
            }
        self._readers = {spell(name): reader for name, reader in readers.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._readers[name]().astype(np.float32, copy=False)

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def take(self, name: str, *others: str) -> np.ndarray:
        """The tensor of this name, or else of another that it may have been saved under."""
        for candidate in name, *others:
            if candidate in self:
                return self[candidate]
        raise UserError(f"{self.file} lacks the tensor {name}")


def write_weights(folder: Path, tensors: dict[str, np.ndarray]) -> None:
    (folder / WEIGHTS).write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))


def _shards(index: Path) -> list[str]:
    if not isinstance(files := read_json(index).get("weight_map"), dict):
        raise UserError(f"{index} is damaged: it has no weight_map")
    return sorted(set(map(str, files.values())))


def _names(file: Path) -> list[str]:
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            return list(opened.keys())
    except FileNotFoundError:
        raise UserError(f"{file} is missing, and {INDEX} names it") from None
    except safetensors.SafetensorError as error:
        raise UserError(f"{file} is damaged: {error}") from None


def _read(file: Path, name: str) -> np.ndarray:
    """An open file keeps all that was read of it in memory, so it is opened for each tensor."""
    with safetensors.safe_open(file, "numpy") as opened:
        return opened.get_tensor(name)


def _flax_readers(file: Path) -> dict[str, Callable[[], np.ndarray]]:
    try:
        flat = flatten_dict(flax.serialization.msgpack_restore(file.read_bytes()))
    except Exception as error:  # msgpack has errors of many kinds
        raise UserError(f"{file} is damaged: {first_line(error)}") from None
    readers: dict[str, Callable[[], np.ndarray]] = {}
    for (*modules, leaf), x in flat.items():
        name = ".".join([*modules, "weight" if leaf in ("kernel", "embedding", "scale") else leaf])
        readers[name] = partial(np.transpose if leaf == "kernel" else np.asarray, x)
    return readers
