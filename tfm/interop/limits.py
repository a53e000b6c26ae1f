"""Why a model cannot leave in a format."""

from collections.abc import Mapping
from typing import Any

from tfm.config import Config, flag
from tfm.errors import UserError
from tfm.runtime.console import warn
from tfm.runtime.paths import PathLike


def outside(config: Config, allowed: Mapping[str, tuple[Any, ...]], parts: list[str]) -> list[str]:
    """The options of a model that another library cannot express."""
    found = [f"{flag(name)} {getattr(config, name)}" for name in allowed if getattr(config, name) not in allowed[name]]
    return found + [f"its own {part}" for part in parts]


def warn_if_held(obstacles: list[str], library: str) -> None:
    if obstacles:
        warn(f"a model with {' and '.join(obstacles)} cannot be exported to {library}")


def require_format(folder: PathLike, noun: str, given: str, wanted: str) -> None:
    if given != wanted:
        raise UserError(f"{folder} holds {noun}; export it with --format {wanted}, not {given}")
