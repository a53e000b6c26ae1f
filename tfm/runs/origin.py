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
from tfm.runs.checksums import crc_of
from tfm.runs.spec import Origin, Start
from tfm.runtime.console import warn
from tfm.runtime.paths import PathLike, as_path, is_remote

TRAINING_FILES = ("source", "target", "pairs", "text", "train", "beir")
VOCABULARY_FILES = ("tokenizer", "add_tokens")
FILE_FLAGS = (*TRAINING_FILES, "valid_source", "valid_target", "valid_pairs", "valid_text", "valid", *VOCABULARY_FILES)
DATA_FLAGS = (
    *FILE_FLAGS,
    *("encoding", "separator", "quoting", "columns", "languages", "tfds", "documents"),
    *("text_columns", "label_column", "header", "ignore_label", "teacher"),
)
LIBRARIES = ("tfm", "jax", "jaxlib", "flax", "optax", "numpy", "sentencepiece", "tokenizers")
_SNAPSHOT = re.compile(r".*/models--([^/]+)/snapshots/(\w+)")  # a download from the Hub


def origin_of(
    flags: Mapping[str, Any],
    start: PathLike | None,
    checkpoint: str | int | None,
    fixed_vocabulary: bool,
    first: Origin | None,
) -> Origin:
    """From the data's `flags` and the folder of the model to `start` from. `first` is that of a run that resumes."""
    given = {name: value for name, value in flags.items() if value is not None}
    found = {name: _paths(given.pop(name)) for name in FILE_FLAGS if name in given}
    paths = {name: some for name, some in found.items() if some}
    origin = Origin(
        data={name: _plain(value) for name, value in given.items()} | paths,
        in_memory=[name for name in found if name not in paths],
        files={name: _checksums(some, name) for name, some in paths.items()},
        start=None if start is None else start_of(start, checkpoint),
        fixed_vocabulary=fixed_vocabulary,
        versions=_versions(),
    )
    return _resumed(first, origin) if first else origin


def require_unchanged(path: PathLike, first: Origin | None, origin: Origin) -> None:
    """Refuses files that differ from those of the run that `path` holds the spec of."""
    if not first:
        return
    for name, old in first.files.items():
        new = origin.files.get(name, {})
        for file in {**old, **new}:
            if old.get(file) != new.get(file):
                fault = "is new" if file not in old else "is missing" if file not in new else "has changed"
                raise UserError(f"{file} {fault} since the run of {path}; put that back, or give {flag(name)} yourself")
    if others := [f"{name} {old}" for name, old in first.versions.items() if origin.versions.get(name, old) != old]:
        warn(f"{path} ran with {', '.join(others)}, so this run may differ from it")


def _resumed(first: Origin, now: Origin) -> Origin:
    """What a resumed run is not given again stays as it was."""
    data, files = dict(now.data), dict(now.files)
    if files and _contents(now) == _contents(first):  # the flags that read them then still do
        reading = {name: value for name, value in first.data.items() if name not in FILE_FLAGS}
        data = reading | {name: value for name, value in data.items() if name in (*FILE_FLAGS, "ignore_label")}
    for name in VOCABULARY_FILES:
        if name in first.data and name not in data:
            data[name], files[name] = first.data[name], first.files[name]
    start = now.start or first.start
    return now._replace(data=data, files=files, start=start, fixed_vocabulary=first.fixed_vocabulary)


def _contents(origin: Origin) -> dict[str, list[str]]:
    return {name: list(found.values()) for name, found in origin.files.items() if name not in VOCABULARY_FILES}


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


def start_of(folder: PathLike, checkpoint: str | int | None) -> Start:
    if snapshot := _SNAPSHOT.fullmatch(_absolute(folder)):
        return Start(snapshot[1].replace("--", "/"), snapshot[2], checkpoint)
    return Start(_absolute(folder), None, checkpoint)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:  # as when it is run from its source
            versions[name] = "unknown"
    return versions
