"""What a program may pass to any training call beside flags: an optimizer, a schedule and callbacks."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import optax

from tfm.config import flag
from tfm.errors import UserError

OwnOptimizer = Callable[[Any], optax.GradientTransformation]  # from a learning rate
OwnSchedule = Callable[[int, int], float]  # from a step and all the steps, to a share of the rate
Callback = Callable[[dict[str, float]], Any]
STOCK_OPTIMIZER_FLAGS = ("beta1", "beta2", "epsilon", "weight_decay")
STOCK_SCHEDULE_FLAGS = ("warmup_steps", "decay_fraction")


class Hooks(NamedTuple):
    optimizer: OwnOptimizer | None = None
    schedule: OwnSchedule | None = None
    callbacks: tuple[Callback, ...] = ()

    def share_of_rate(self, step: int, total: int) -> float:
        assert self.schedule
        share = self.schedule(step, total)
        if share is None or not 0 <= float(share) < math.inf:
            raise UserError(
                f"schedule gave {share} at step {step} of {total}; it must give a share of the rate, from 0"
            )
        return float(share)

    def gives(self, shares: Iterable[tuple[int, int, float]]) -> bool:
        """Whether the schedule gives each share for its step and its total, but for another machine's rounding."""
        return all(math.isclose(self.share_of_rate(step, total), share, rel_tol=1e-5) for step, total, share in shares)

    def call_back(self, record: Mapping[str, float]) -> bool:
        """Whether any asks to stop. Each is called all the same."""
        answers = [callback(dict(record)) for callback in self.callbacks]
        return any(answers)


def split_hooks(options: Mapping[str, Any]) -> tuple[Hooks, dict[str, Any]]:
    """The hooks among the options of a call, and the rest. An optimizer or a schedule that is a name is a flag."""
    flags = dict(options)
    optimizer, schedule = (
        None if isinstance(flags.get(name, ""), str) else flags.pop(name) for name in ("optimizer", "schedule")
    )
    callbacks = flags.pop("callbacks", None) or ()
    if optimizer is not None and not _takes(optimizer, 1):
        raise UserError(
            "optimizer must be a function from a learning rate to an Optax transformation, "
            "such as optax.lion or lambda rate: optax.sgd(rate, momentum=0.9)"
        )
    if optimizer is not None and (unused := [name for name in STOCK_OPTIMIZER_FLAGS if name in flags]):
        raise UserError(f"{flag(unused[0])} is for the stock optimizers; set it in your own")
    if schedule is not None and not _takes(schedule, 2):
        raise UserError("schedule must be a function such as lambda step, steps: 1 - step / steps")
    if schedule is not None and (unused := [name for name in STOCK_SCHEDULE_FLAGS if name in flags]):
        raise UserError(f"{flag(unused[0])} is for the stock schedules; write it into your own")
    if not isinstance(callbacks, list | tuple) or not all(_takes(callback, 1) for callback in callbacks):
        raise UserError("callbacks must be a list of functions, each of which takes a dict of metrics")
    return Hooks(optimizer, schedule, tuple(callbacks)), flags


def _takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except ValueError:  # a built-in that has no signature
        return True
    except TypeError:
        return False
    return True
