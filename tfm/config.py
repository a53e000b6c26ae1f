"""Frozen dataclasses whose fields are also command-line flags, checked when they are made."""

import dataclasses
import difflib
import functools
import math
import numbers
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np

from tfm.errors import UserError


def option(default: Any, help: str, **limits: float) -> Any:
    """A config field. Its limits are any of `least`, `above`, `most` and `below`."""
    return dataclasses.field(default=default, metadata={"help": help, **limits})


def internal(default: Any, **limits: float) -> Any:
    """A config field that is stored with a run and is neither a flag nor public: presets and layouts set it."""
    return dataclasses.field(default=default, metadata=limits)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    def __post_init__(self) -> None:
        hints = _hints(type(self))
        for field in dataclasses.fields(self):
            value = _typed(field.name, getattr(self, field.name), hints[field.name])
            object.__setattr__(self, field.name, value)
            for item in value if isinstance(value, tuple) else [value]:
                if item is not None:
                    _check_limits(field.name, item, field.metadata)

    def updated(self, options: Mapping[str, Any]) -> Self:
        """A copy that takes those of `options` that are fields of this config."""
        return dataclasses.replace(self, **{k: v for k, v in options.items() if k in self.names()})

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From those of a function's `arguments` that are fields of this config."""
        return cls(**{name: value for name, value in arguments.items() if name in cls.names()})

    @classmethod
    def from_stored(cls, values: Mapping[str, Any]) -> Self:
        """From a section of a run's config.json.

        A field that an older run lacks has its class's default, which is how things were before it was added. Older
        runs may also hold any value in place of a boolean.
        """
        hints, known = _hints(cls), {name: values[name] for name in cls.names() if name in values}
        for name, value in known.items():
            if hints[name] is bool or (without_none(hints[name]) is bool and value is not None):
                known[name] = bool(value)
        return cls(**known)

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]


# Reading them is slow, and each block of a model makes a config.
_hints: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def refuse_unknown(options: Mapping[str, Any], *configs: type[Config]) -> None:
    refuse_unknown_names(options, [name for config in configs for name in config.names()], "there is no option")


def refuse_unknown_names(names: Iterable[str], known: Collection[str], complaint: str) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise UserError(f"{complaint} {name}" + (f"; did you mean {close[0]}?" if close else ""))


def refuse_later_fields(stored: Iterable[str], known: Collection[str], where: object) -> None:
    """Of a file that tfm wrote. Without such a field, the model or the run would be another."""
    if unknown := [name for name in stored if name not in known]:
        close = difflib.get_close_matches(unknown[0], known, n=1, cutoff=0.9)
        remedy = f"did you mean {close[0]}?" if close else "upgrade tfm to open it"
        raise UserError(f"{where} has {', '.join(unknown)}, which this tfm does not know; {remedy}")


def without_none(hint: Any) -> Any:
    """X, given X or X | None."""
    return typing.get_args(hint)[0] if typing.get_origin(hint) in (types.UnionType, typing.Union) else hint


def as_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise UserError(f"{flag(name)} must be True or False, not {value!r}")
    return bool(value)


def _typed(name: str, value: Any, hint: Any) -> Any:
    """Checks numbers and choices, and turns NumPy's numbers into Python's, which JSON can hold."""
    if value is None and hint != without_none(hint):
        return None
    hint = without_none(hint)
    if typing.get_origin(hint) is Literal and value not in typing.get_args(hint):
        raise UserError(f"{flag(name)} must be one of {', '.join(typing.get_args(hint))}, not {value!r}")
    if hint == tuple[int, ...]:
        items = value if isinstance(value, list | tuple | np.ndarray) else [value]
        return tuple(_typed(name, item, int) for item in items)
    if hint is bool:
        return as_boolean(name, value)
    if hint is int and not isinstance(value, numbers.Integral):
        raise UserError(f"{flag(name)} must be a whole number, not {value!r}")
    if hint is float and not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise UserError(f"{flag(name)} must be a finite number, not {value!r}")
    return hint(value) if hint in (int, float) else value


def _check_limits(name: str, value: float, limits: Mapping[str, Any]) -> None:
    for kind, words, holds in (
        ("least", "at least", lambda limit: value >= limit),
        ("above", "above", lambda limit: value > limit),
        ("most", "at most", lambda limit: value <= limit),
        ("below", "below", lambda limit: value < limit),
    ):
        if kind in limits and not holds(limits[kind]):
            raise UserError(f"{flag(name)} must be {words} {limits[kind]}, not {value}")
