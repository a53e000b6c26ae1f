"""Where a run came from: its files, the model that it started from, and the libraries. `config.json` keeps this."""

import contextlib
import importlib.metadata
import os
import platform
import re
from collections.abc import Iterable, Mapping
from typing import Any

from tfm.config import flag
from tfm.data.readers.documents import Texts, expand
from tfm.data.readers.files import is_path
from tfm.errors import UserError
from tfm.runtime.console import warn
from tfm.runtime.paths import PathLike, as_path, is_remote
from tfm.runs.request import Repeated, Request
from tfm.runs.checksums import crc_of
from tfm.runs.folder import Settings
from tfm.runs.stored_fields import FILE_FLAGS

LIBRARIES = ("tfm", "jax", "jaxlib", "flax", "optax", "numpy", "grain", "sentencepiece", "tokenizers")
_SNAPSHOT = re.compile(r".*/models--([^/]+)/snapshots/(\w+)")  # a download from the Hub


def origin_of(request: Request, earlier: Settings | None) -> dict[str, Any]:
    """What a resumed run is not given again stays as it was."""
    flags = {
        name: value for name, value in {**request.data, "tokenizer": request.tokenizer}.items() if value is not None
    }
    paths = {name: _paths(flags.pop(name)) for name in FILE_FLAGS if name in flags}
    origin: dict[str, Any] = {
        "data": {name: _plain(value) for name, value in flags.items()} | {name: x for name, x in paths.items() if x},
        "in_memory": [name for name, x in paths.items() if not x],
        "files": {name: _checksums(x, name) for name, x in paths.items() if x},
        "start": request.start and _start(request),
        "fixed_vocabulary": "vocab_size" in request.options,
        "versions": _versions(),
    }
    if earlier and (first := earlier.get("origin")):
        origin["start"] = origin["start"] or first["start"]
        origin["fixed_vocabulary"] = first["fixed_vocabulary"]
        if origin["files"] and _contents(origin) == _contents(first):  # the flags that read them then still do
            reading = {name: value for name, value in first["data"].items() if name not in FILE_FLAGS}
            origin["data"] = reading | {
                name: x for name, x in origin["data"].items() if name in (*paths, "ignore_label")
            }
        if "tokenizer" in first["data"] and request.tokenizer is None:
            origin["data"]["tokenizer"] = first["data"]["tokenizer"]
            origin["files"]["tokenizer"] = first["files"]["tokenizer"]
    elif request.repeated and (first := request.repeated.settings.get("origin")):
        origin["fixed_vocabulary"] |= first["fixed_vocabulary"]
        _require_unchanged(request.repeated, origin)
    return origin


def require_repeated(repeated: Repeated, settings: Settings) -> None:
    """Refuses what the file says and the new run's `settings` would not follow."""
    old, new = repeated.settings, settings
    start = old.get("origin", {}).get("start")
    if start and old["inputs"]["--init"] != new["inputs"]["--init"]:
        raise UserError(
            f"{start['model']} does not have the weights that the run of {repeated.path} started from; "
            "give the model to start from yourself"
        )
    same_pieces = old["inputs"]["tokenizer"] == new["inputs"]["tokenizer"]
    if same_pieces and not new["inputs"]["--init"] and old["model"]["vocab_size"] != new["model"]["vocab_size"]:
        raise UserError(f"the model's vocab_size in {repeated.path} only records a result; give --vocab-size")


def _require_unchanged(repeated: Repeated, origin: Mapping[str, Any]) -> None:
    first = repeated.settings["origin"]
    for name, old in first["files"].items():
        new = origin["files"].get(name, {})
        for file in {**old, **new}:
            if old.get(file) != new.get(file):
                fault = "is new" if file not in old else "is missing" if file not in new else "has changed"
                raise UserError(
                    f"{file} {fault} since the run of {repeated.path}; put that back, or give {flag(name)} yourself"
                )
    if others := [f"{name} {old}" for name, old in first["versions"].items() if origin["versions"].get(name) != old]:
        warn(f"{repeated.path} ran with {', '.join(others)}, so this run may differ from it")


def _contents(origin: Mapping[str, Any]) -> dict[str, list[str]]:
    return {name: list(found.values()) for name, found in origin["files"].items() if name != "tokenizer"}


def _paths(given: Any) -> list[str] | None:
    """None for data in memory."""
    if isinstance(given, Texts):
        return None
    items = [given] if is_path(given) else given
    return list(map(_absolute, items)) if isinstance(items, list | tuple) and all(map(is_path, items)) else None


def _absolute(path: PathLike) -> str:
    return os.fspath(path) if is_remote(path) else os.path.abspath(path)


def _plain(value: Any) -> Any:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return value.item() if hasattr(value, "item") else value


def _checksums(paths: list[str], name: str) -> dict[str, str]:
    """A file that cannot be read is left to its reader, which says why. A tokenizer's folder may be a whole run."""
    found: dict[str, str] = {}
    for path in paths:
        with contextlib.suppress(UserError, OSError):
            if name == "tokenizer" and as_path(path).is_dir():
                continue
            files: list[Any] = [path] if is_remote(path) else expand(path)
            found |= {str(file): crc_of(as_path(file)) for file in files}
    return found


def _start(request: Request) -> dict[str, Any]:
    folder = _absolute(request.start.folder)
    snapshot = _SNAPSHOT.fullmatch(folder)
    model, revision = (snapshot[1].replace("--", "/"), snapshot[2]) if snapshot else (folder, None)
    return {"model": model, "revision": revision, "checkpoint": request.checkpoint}


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:  # as when it is run from its source
            versions[name] = "unknown"
    return versions
