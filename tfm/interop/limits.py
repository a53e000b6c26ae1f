"""Why a model cannot leave in a format."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfm.config import flag
from tfm.layers.config import TransformerConfig
from tfm.runtime.console import warn

_OF_TRAINING = ("dropout", "init_deviation")


def differences(config: TransformerConfig, expressible: Mapping[str, Any]) -> list[str]:
    """The options of a model, as its flags give them, that have another value in `expressible`."""
    found = []
    for field in dataclasses.fields(config):
        name, value = field.name, getattr(config, field.name)
        if name in _OF_TRAINING or value == expressible.get(name, value):
            continue
        if "help" not in field.metadata:
            found.append(f"{name}={value}")
        elif isinstance(value, bool):
            found.append(flag(name if value else f"no_{name}"))
        else:
            found.append(f"{flag(name)} {value}")
    return found


def own_parts(overrides: Mapping[str, Any]) -> list[str]:
    return [f"its own {part}" for part in overrides]


def warn_if_not_exportable(obstacles: list[str], library: str) -> None:
    if obstacles:
        warn(f"a model with {' and '.join(obstacles)} cannot be exported to {library}")
