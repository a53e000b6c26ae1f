"""The file of `evaluate --predictions`: what the model said of each example, as JSON Lines."""

import os
from collections.abc import Iterable
from typing import Any

from tfm.data.readers.files import is_path
from tfm.errors import UserError
from tfm.runtime.console import json_line
from tfm.runtime.paths import PathLike, as_path, is_remote, replacing


def require_writable(path: PathLike | None, *data: Any) -> None:
    """Before the work is done. `data` is what is read, which may be JSON Lines too."""
    if path is None:
        return
    if not is_path(path) or as_path(path).is_dir() or not (is_remote(path) or as_path(path).parent.is_dir()):
        raise UserError(f"--predictions must be a file in a folder that exists, not {path}")
    read = [item for given in data for item in (given if isinstance(given, list | tuple) else [given])]
    if os.path.realpath(path) in [os.path.realpath(item) for item in read if is_path(item)]:
        raise UserError(f"--predictions would replace {path}, which is the data; give another file")


def write_predictions(path: PathLike | None, records: Iterable[dict[str, Any]]) -> None:
    if path is None:
        return
    with replacing(path) as partial, partial.open("wb") as file:
        for record in records:
            file.write(f"{json_line(record)}\n".encode())
