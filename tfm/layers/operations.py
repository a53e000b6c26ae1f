"""How a caller gives a module faster twins of the functions that it computes with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operations:
    """`operations[attend]` is `attend` itself, unless it has been given a twin, which has the same signature."""

    twins: tuple[tuple[Any, Any], ...] = ()  # no dict, since a module has to be hashable
    low_precision_states: bool = False  # a stack keeps its states in the model's `dtype`, and not in float32

    def __getitem__(self, plain: Function) -> Function:
        return dict(self.twins).get(plain, plain)

    def using(self, twins: Mapping[Callable[..., Any], Callable[..., Any]]) -> Self:
        """A copy in which each of these plain functions has this twin."""
        return replace(self, twins=tuple({**dict(self.twins), **twins}.items()))


PLAIN = Operations()
