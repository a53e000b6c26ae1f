"""Reads the run folders of earlier formats as today's.

Format 2 added checksums and `origin`. Format 3 added what a translator knows of its pairs, and left Orbax's layout of
checkpoints. A config's field that an older run lacks has its default, which is how things were before it was added.
"""

from collections.abc import Callable, Container, Iterator
from functools import partial
from typing import Any

import numpy as np

from tfm.data.readers.languages import languages_in_names
from tfm.data.readers.text import read_json
from tfm.data.segments import are_sentence_pairs
from tfm.data.tokenizers.marian import MarianPieces
from tfm.runtime.paths import Path

PROGRESS = "_CHECKPOINT_METADATA"
UNFINISHED = ".orbax-checkpoint-tmp"  # in the name of what a killed save left
_ARRAY = {"driver": "zarr", "fill_missing_data_reads": False}  # a lost chunk is an error, and not zeros


def upgraded(written: dict[str, Any], folder: Path) -> dict[str, Any]:
    written = _without_hopper(written)
    if written["format_version"] >= 3 or written["task"] != "translate":
        return written
    limits = {"sentences": _had_sentences(folder), "languages": _languages(written)} | written["limits"]
    return {name: value for name, value in written.items() if name != "languages"} | {"limits": limits}


def digest_of(tokenizer: Any, stored: str | None) -> str:
    """The `stored` digest, if an earlier format could have given this tokenizer that one."""
    if isinstance(tokenizer, MarianPieces) and stored in tokenizer.possible_digests():
        return str(stored)
    return tokenizer.digest


def _without_hopper(written: dict[str, Any]) -> dict[str, Any]:
    """That kernel is gone. Which one a run takes changes only its speed."""
    if (written.get("training") or {}).get("attention") != "hopper":
        return written
    return written | {"training": written["training"] | {"attention": "auto"}}


def _had_sentences(folder: Path) -> bool | None:
    """By the pairs that the run validated on. A saved model has none."""
    sample = folder / "valid.source", folder / "valid.target"
    if not all(file.exists() for file in sample):
        return None
    sources, targets = (file.read_bytes().decode(errors="replace").split("\n")[:-1] for file in sample)
    pairs = list(zip(sources, targets, strict=False))
    return are_sentence_pairs(pairs) if pairs else None


def _languages(written: dict[str, Any]) -> list[str] | None:
    """By the flags that named its data."""
    data = (written.get("origin") or {}).get("data", {})
    names = written.get("languages") or data.get("languages") or data.get("columns")
    if not names and data.get("source"):
        names = languages_in_names(data["source"][0], data["target"][0])
    return names if names and not any(str(name).isdecimal() for name in names) else None


def is_orbax(part: Path) -> bool:
    """Either file may be the one that is lost."""
    return (part / PROGRESS).exists() or (part / "manifest.ocdbt").exists()


def read_progress(file: Path) -> dict[str, Any]:
    return read_json(file)["custom_metadata"]


def open_arrays(
    part: Path, names: Container[str] | None
) -> Iterator[tuple[str, tuple[int, ...], Callable[[], np.ndarray]]]:
    """The key and shape of each piece of these arrays, or of all, and a function that reads it."""
    import tensorstore  # on which Orbax is built

    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": {"driver": "file", "path": f"{part}/"}}).result()
    keys = {key.decode().partition("/")[0] for key in store.list().result()}
    if not keys:
        raise ValueError("it holds no arrays")
    wanted = [key for key in keys if names is None or key.partition("@")[0] in names]
    opening = {key: tensorstore.open(_ARRAY, kvstore=store / f"{key}/") for key in wanted}
    for key, array in opening.items():
        yield key, array.result().shape, partial(_read, array.result())


def _read(array: Any) -> np.ndarray:
    return array.read().result()
