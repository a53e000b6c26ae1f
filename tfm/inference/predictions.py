"""The file of `evaluate --predictions`: what the model said of each example, as JSON Lines."""

import json
from collections.abc import Iterable
from typing import Any

from tfm.errors import UserError
from tfm.runtime.console import json_line
from tfm.runtime.outputs import require_output
from tfm.runtime.paths import PathLike, as_path, replacing

FIRST_FIELDS = ["file", "line", "input"]  # of every record
LONGEST_RECORD = 2**24  # bytes


def require_writable(path: PathLike | None, *data: Any) -> None:
    """The file must be new, or hold earlier predictions. `data` is what is read, which may be JSON Lines too."""
    if path is None:
        return
    read = [item for given in data for item in (given if isinstance(given, list | tuple) else [given])]
    require_output("--predictions", path, [".jsonl"], read)
    if as_path(path).exists() and not _holds_predictions(path):
        raise UserError(f"--predictions would replace {path}, which holds something else; give a new file")


def _holds_predictions(path: PathLike) -> bool:
    with as_path(path).open("rb") as file:
        first = file.readline(LONGEST_RECORD)
    try:
        return not first or list(json.loads(first))[: len(FIRST_FIELDS)] == FIRST_FIELDS
    except (ValueError, TypeError, RecursionError):
        return False


def write_predictions(path: PathLike | None, records: Iterable[dict[str, Any]]) -> None:
    if path is None:
        return
    with replacing(path) as partial, partial.open("wb") as file:
        for record in records:
            file.write(f"{json_line(record)}\n".encode())
