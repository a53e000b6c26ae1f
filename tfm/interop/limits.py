"""Why a model cannot leave in a format."""

from collections.abc import Mapping
from typing import Any

from tfm.config import Config, flag
from tfm.runtime.console import warn


def outside(config: Config, allowed: Mapping[str, tuple[Any, ...]], overrides: list[str]) -> list[str]:
    """The options of a model that another library cannot express."""
    found = [f"{flag(name)} {getattr(config, name)}" for name in allowed if getattr(config, name) not in allowed[name]]
    return found + [f"its own {part}" for part in overrides]


def warn_if_held(obstacles: list[str], library: str) -> None:
    if obstacles:
        warn(f"a model with {' and '.join(obstacles)} cannot be exported to {library}")
