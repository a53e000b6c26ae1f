"""Why a model cannot leave in a format."""

from collections.abc import Mapping
from typing import Any

from tfm.config import flag
from tfm.layers.config import TransformerConfig
from tfm.runtime.console import warn

# What the layouts of BERT, GPT-2 and our CTranslate2 models all take for granted.
_CLASSIC = {"activation": ("relu", "gelu", "gelu_new"), "norm_kind": ("layer",)}


def outside(config: TransformerConfig, allowed: Mapping[str, tuple[Any, ...]], overrides: list[str]) -> list[str]:
    """The options of a model that another library cannot express."""
    allowed = {**_CLASSIC, **allowed}
    found = [f"{flag(name)} {getattr(config, name)}" for name in allowed if getattr(config, name) not in allowed[name]]
    if not config.biases:
        found.append("--no-biases")
    return found + [f"its own {part}" for part in overrides]


def warn_if_held(obstacles: list[str], library: str) -> None:
    if obstacles:
        warn(f"a model with {' and '.join(obstacles)} cannot be exported to {library}")
