"""Which files a command may write. It asks before it does the work."""

import os
from collections.abc import Iterable, Sequence

from tfm.errors import UserError
from tfm.runtime.paths import PathLike, as_path, is_remote, require_ordinary

# Those files of a run that have the suffix of some output. No other file of a model has one.
RUN_FILES = ("curves.png", "metrics.jsonl")


def require_output(flag: str, path: PathLike, suffixes: Sequence[str], inputs: Iterable[object] = ()) -> None:
    """Refuses to replace one of the `inputs`, a model's file, a pipe or a device, by its name or through a link."""
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"{flag} must be the name of a file, not {path!r:.60}")
    target = as_path(path if is_remote(path) else os.path.realpath(path))
    for given in inputs:
        if isinstance(given, str | os.PathLike) and _are_one(given, target):
            raise UserError(f"{flag} would replace {path}, which is the data; give another file")
    named = {as_path(path).suffix.lower(), target.suffix.lower()}
    if len(named) > 1 or not named <= set(suffixes) or not (is_remote(path) or target.parent.is_dir()):
        kinds = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
        link = f", which is a link to {target}" if len(named) > 1 else ""
        raise UserError(f"{flag} must be a {kinds} file in a folder that exists, not {path}{link}")
    require_ordinary(path)
    if target.name in RUN_FILES and (target.parent / "config.json").exists():
        raise UserError(f"{flag} would replace {path}, which is a run's own file; give another name")


def _are_one(first: PathLike, second: PathLike) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.fspath(first) == os.fspath(second)
