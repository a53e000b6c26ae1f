"""The tensors in a file of `torch.save`, without PyTorch.

A pickle describes each tensor as a view of a storage, and the storages' bytes lie beside it: as the entries of a zip
file since PyTorch 1.6, and before that one after another.
"""

import io
import math
import struct
import zipfile
from collections.abc import Callable
from functools import partial
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from tfm.errors import UserError, first_line
from tfm.interop.huggingface.pickles import Name, NotData, as_dict, unpickled
from tfm.runtime.paths import Path

LONGEST_PICKLE = 2**22  # bytes, which describe some 30,000 tensors
MOST_SHARING = 8  # the bytes of all tensors over those of the file. A tied table has up to four names
_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    f"torch.{name}Storage": np.dtype(dtype)
    for name, dtype in {
        "Float": np.float32,
        "Half": np.float16,
        "BFloat16": jnp.bfloat16,
        "Double": np.float64,
        "Long": np.int64,
        "Int": np.int32,
        "Short": np.int16,
        "Char": np.int8,
        "Byte": np.uint8,
        "Bool": np.bool_,
    }.items()
}


class Storage(NamedTuple):
    key: str
    dtype: np.dtype
    length: int

    @property
    def size(self) -> int:
        return self.length * self.dtype.itemsize


class View(NamedTuple):
    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span(self) -> int:
        """How many of the storage's numbers lie from its first to its last."""
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return last + 1 if all(self.shape) else 0


Places = dict[str, tuple[int, int]]  # where each storage starts in the file, and its size in bytes


def readers(file: Path) -> dict[str, Callable[[], np.ndarray]]:
    """For each tensor, a function that reads it."""
    try:
        with file.open("rb") as opened:
            is_zip = opened.read(2) == b"PK"
            saved, places = _read_zip(opened) if is_zip else _read_stream(opened)
            views = _checked(saved, places, size=opened.seek(0, io.SEEK_END))
    except NotData as error:
        raise UserError(f"{file} holds {str(error)[:80]!r}, and tfm reads only tensors and plain containers") from None
    except (ValueError, LookupError, TypeError, zipfile.BadZipFile, struct.error, EOFError, RuntimeError) as error:
        raise UserError(f"{file} is damaged, or PyTorch did not save it: {first_line(error)[:120]!r}") from None
    return {name: partial(_read, file, places[view.storage.key][0], view) for name, view in views.items()}


def _read_zip(file: IO[bytes]) -> tuple[Any, Places]:
    places = {}
    for entry in zipfile.ZipFile(file).infolist():
        if entry.compress_type != zipfile.ZIP_STORED or entry.header_offset < 0:
            raise ValueError(f"its entry {entry.filename} is compressed or misplaced")
        file.seek(entry.header_offset)
        header = struct.Struct("<26xHH")  # the lengths of the two fields that follow it
        start = entry.header_offset + header.size + sum(header.unpack(file.read(header.size)))
        places[entry.filename.partition("/")[2]] = start, entry.file_size

    def content(name: str) -> bytes:
        start, size = places[name]
        file.seek(start)
        return file.read(min(size, LONGEST_PICKLE))

    if "byteorder" in places and content("byteorder") != b"little":
        raise NotData("big-endian numbers")
    saved = unpickled(io.BytesIO(content("data.pkl")), _KNOWN, _storage)
    return saved, {name.removeprefix("data/"): place for name, place in places.items()}


def _read_stream(file: IO[bytes]) -> tuple[Any, Places]:
    """Five pickles, and then each storage after its length."""
    file.seek(0)
    head = io.BytesIO(file.read(LONGEST_PICKLE))
    storages: dict[str, Storage] = {}

    def noted(given: Any) -> Storage:
        storage = _storage(given)
        return storages.setdefault(storage.key, storage)

    if not head.getvalue().startswith(b"\x80") or unpickled(head, _KNOWN, noted) != _MAGIC:
        raise ValueError("it starts as neither of PyTorch's formats does")
    _, system, saved, keys = (unpickled(head, _KNOWN, noted) for _ in range(4))
    if not system["little_endian"]:
        raise NotData("big-endian numbers")
    places, start = {}, head.tell()
    for key in as_dict((key, None) for key in keys):
        file.seek(start)
        if struct.unpack("<q", file.read(8)) != (storages[key].length,):
            raise ValueError(f"the storage {key} has two lengths")
        places[key] = start + 8, storages[key].size
        start += 8 + storages[key].size
    return saved, places


def _storage(given: Any) -> Storage:
    _, kind, key, _, length, *parent = given
    if not (isinstance(kind, Name) and isinstance(key, str) and _are_sizes([length])) or any(parent):
        raise ValueError("a storage is not described as PyTorch does")
    return Storage(key, _DTYPES[kind.dotted], length)


def _view(storage: Any, offset: Any, shape: Any, strides: Any, *more: Any) -> View:
    """`more` is whether it needs a gradient, its hooks, and any mark that it is to be read negated."""
    if not (isinstance(storage, Storage) and len(shape) == len(strides) <= 8) or any(more[2:]):
        raise ValueError("a tensor is not described as PyTorch does")
    if not _are_sizes([offset, *shape, *strides]):
        raise ValueError("a tensor has a size, a stride or an offset that no file could hold")
    return View(storage, offset, tuple(shape), tuple(strides))


def _are_sizes(numbers: list[Any]) -> bool:
    return all(isinstance(number, int) and 0 <= number < 2**40 for number in numbers)


_KNOWN = dict.fromkeys(_DTYPES) | {
    "collections.OrderedDict": as_dict,
    "torch._utils._rebuild_tensor": _view,
    "torch._utils._rebuild_tensor_v2": _view,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
}


def _checked(saved: Any, places: Places, size: int) -> dict[str, View]:
    """The tensors of a state dict, if a file of this `size` holds them."""
    if not isinstance(saved, dict):
        raise ValueError("it holds no dict of tensors")
    views = {str(name): view for name, view in saved.items() if isinstance(view, View)}
    for name, view in views.items():
        start, held = places[view.storage.key]
        needed = max(view.offset + view.span, math.prod(view.shape))
        if needed > view.storage.length or view.storage.size > held or start + held > size:
            raise ValueError(f"the tensor {name} reaches past what the file holds")
    if sum(math.prod(view.shape) * view.storage.dtype.itemsize for view in views.values()) > MOST_SHARING * size:
        raise ValueError("its tensors are far larger than the file")
    return views


def _read(file: Path, start: int, view: View) -> np.ndarray:
    dtype = view.storage.dtype
    with file.open("rb") as opened:
        opened.seek(start + view.offset * dtype.itemsize)
        content = opened.read(view.span * dtype.itemsize)
    return np.ndarray(view.shape, dtype, content, strides=[stride * dtype.itemsize for stride in view.strides])
