"""The tensors in a published model's folder: in safetensors, Flax's msgpack or PyTorch's files, whole or in shards."""

import re
from collections.abc import Callable, Collection
from functools import partial

import flax.serialization
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

from tfm.data.readers.text import read_json
from tfm.errors import UserError, first_line
from tfm.interop.huggingface import pytorch
from tfm.runtime.paths import Path

WEIGHTS, FLAX, PYTORCH = "model.safetensors", "flax_model.msgpack", "pytorch_model.bin"
INDEX = ".index.json"  # after one of those names, if it is in shards
Readers = dict[str, Callable[[], np.ndarray]]


def chosen(files: Collection[str]) -> list[str]:
    """The files of the first format that a folder has."""
    for name in _FORMATS:
        if name in files:
            return [name]
        if name + INDEX in files:
            shard = re.compile(name.replace(".", r"-\d+-of-\d+\."))
            return [name + INDEX, *filter(shard.fullmatch, files)]
    return []


class Tensors:
    """In float32, under PyTorch's names as `spell` writes them. Each is read when it is asked for."""

    def __init__(self, folder: Path, spell: Callable[[str], str] = str) -> None:
        if not (files := chosen([path.name for path in folder.iterdir()])):
            raise UserError(f"{folder} has no weights: neither {WEIGHTS} nor {PYTORCH}")
        self.file = folder / files[0]
        readers_of = _FORMATS[files[0].removesuffix(INDEX)]
        shards = _shards(self.file) if files[0].endswith(INDEX) else [self.file]
        self._readers = {spell(name): reader for shard in shards for name, reader in readers_of(shard).items()}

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


def _shards(index: Path) -> list[Path]:
    if not isinstance(files := read_json(index).get("weight_map"), dict):
        raise UserError(f"{index} is damaged: it has no weight_map")
    names = set(map(str, files.values()))
    if missing := names - {path.name for path in index.parent.iterdir()}:
        raise UserError(f"{index.parent / min(missing)} is missing, and {index.name} names it")
    return [index.parent / name for name in sorted(names)]


def _safetensors_readers(file: Path) -> Readers:
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            return {name: partial(_read, file, name) for name in opened.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise UserError(f"{file} is damaged: {error}") from None


def _read(file: Path, name: str) -> np.ndarray:
    """An open file keeps all that was read of it in memory, so it is opened for each tensor."""
    with safetensors.safe_open(file, "numpy") as opened:
        return opened.get_tensor(name)


def _flax_readers(file: Path) -> Readers:
    try:
        flat = flatten_dict(flax.serialization.msgpack_restore(file.read_bytes()))
    except Exception as error:  # msgpack has errors of many kinds
        raise UserError(f"{file} is damaged: {first_line(error)}") from None
    readers: Readers = {}
    for (*modules, leaf), x in flat.items():
        name = ".".join([*modules, "weight" if leaf in ("kernel", "embedding", "scale") else leaf])
        readers[name] = partial(np.transpose if leaf == "kernel" else np.asarray, x)
    return readers


_FORMATS = {WEIGHTS: _safetensors_readers, FLAX: _flax_readers, PYTORCH: pytorch.readers}
