"""Compiles a run's step before it starts, and picks the least accumulation and rematerialisation that fit in memory."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax

from tfm.errors import UserError, first_line
from tfm.runtime.absent import assumptions
from tfm.runtime.hardware import is_out_of_memory
from tfm.runtime.target import Target
from tfm.training.config import TrainingConfig
from tfm.training.hooks import OwnOptimizer
from tfm.training.sparse import stepper_for
from tfm.training.step import Stepper
from tfm.training.task import Task

USABLE = 0.95  # of a device's memory. The rest is for batches, and for the gaps between arrays
MakeStepper = Callable[[Task, TrainingConfig], Stepper]
COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter")
_COMPUTATION = re.compile(r"^(ENTRY )?(%\S+) .*\{\n((?: .*\n)*)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(,.*|)$", re.MULTILINE)
_NAME = re.compile(r"%[\w.$-]+")
_CALLEES = {"while": "body", "call": "to_apply", "async-start": "calls"}
_SPLASH = 'custom_call_target="tpu_custom_call'


class Plan:
    """One way to run a step. Its config has both `accumulate` and `remat`. Sizes are in bytes, on each device."""

    def __init__(self, task: Task, config: TrainingConfig, memory: float, make_stepper: MakeStepper) -> None:
        self.task, self.config, self.memory, self._make_stepper = task, config, memory, make_stepper
        self.stepper = make_stepper(task, config)
        self.target = target = self.stepper.layout.target
        self.state = self.stepper.layout.bytes_held(self.stepper.shapes)
        self.device_rows = math.ceil(self.stepper.batch_rows / target.count)
        self._refusal: str | None = None  # XLA's. For a TPU, it compiles no step that is too large

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """XLA compiles the step beside the work that is done inside."""
        with contextlib.ExitStack() as compilation:
            compilation.enter_context(self.stepper.compiling())
            yield
            with self._noting_refusal():
                compilation.close()

    @property
    def working(self) -> float:
        """What the step needs beside the state, which is infinite if XLA refuses it. The first use compiles it."""
        if not self._refusal:
            with self._noting_refusal():
                return self.stepper.compiled.memory_analysis().temp_size_in_bytes
        return math.inf

    @property
    def validation(self) -> float:
        """An estimate of what a validation needs beside the state.

        In any layout, each device gets another copy of all the weights. The rest is as in a step, with no gradients.
        """
        if self.task.valid is None:
            return 0
        weights = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self.stepper.shapes["params"]))
        shards = self.target.count // self.target.hosts if self.config.fsdp else 1
        gradients = weights * self.stepper.trainable.count / self.stepper.parameters / shards
        return weights + max(0, self.working - gradients)

    @property
    def peak(self) -> float:
        """Beside the state. Steps and validations take turns."""
        return max(self.working, self.validation)

    @property
    def state_fits(self) -> bool:
        return self.state < USABLE * self.memory

    @property
    def fits(self) -> bool:
        return self.state_fits and self.state + self.peak <= USABLE * self.memory

    def with_more_accumulation(self) -> "Plan | None":
        """With the fewest parts that may fit, if working memory is the gradients and a share for each row.

        A step that XLA has refused has no size to go by, so its parts are halved.
        """
        rows = math.ceil(self.device_rows / self.stepper.accumulate)
        if rows == 1 or not self.task.splits:
            return None
        if math.isinf(self.working):
            fitting_rows = math.ceil(rows / 2)
        else:
            gradients = min(4 * self.stepper.parameters, self.peak / 2)
            capacity = USABLE * self.memory - self.state - gradients
            fitting_rows = max(1, min(rows - 1, math.floor(rows * capacity / (self.peak - gradients))))
        config = dataclasses.replace(self.config, accumulate=math.ceil(self.device_rows / fitting_rows))
        return Plan(self.task, config, self.memory, self._make_stepper)

    def rematerialised(self) -> "Plan | None":
        task = self.task.rematerialised()
        if task is None:
            return None
        return Plan(task, dataclasses.replace(self.config, remat=True), self.memory, self._make_stepper)

    def require_fit(self) -> None:
        if self.fits:
            return
        config, remedies = self.config, []
        need = f"{self.state / 1e9:,.1f} GB a device for the parameters and the optimizer's state"
        if self.state_fits:
            need += f", and {self._describe_peak()}"
            if not self.task.splits:
                remedies.append("a smaller batch")
            elif self.stepper.accumulate < self.device_rows:
                remedies.append("a larger --accumulate")
            if not config.remat and self.task.rematerialised():
                remedies.append("--remat")
        if not config.fsdp and self.target.platform != "cpu":
            remedies.append("--fsdp" if self.target.count > 1 else "--fsdp on several devices")
        remedies.append("a smaller model (--width, --layers, --max-length)")
        raise UserError(
            f"this run needs {need}, and a device has {self.memory / 1e9:,.1f} GB; try {' or '.join(remedies)}"
        )

    def describe(self, asked: TrainingConfig) -> str:
        line = f"memory: {self.state / 1e9:.2f} GB of state and {self.working / 1e9:.2f} GB in a step"
        line += f", of {self.memory / 1e9:.1f} GB a device"
        chosen = []
        if asked.accumulate is None and self.stepper.accumulate > 1:
            chosen.append(f"--accumulate {self.stepper.accumulate}")
        if asked.remat is None and self.config.remat:
            chosen.append("--remat")
        return f"{line}; chose {' '.join(chosen)} to save memory" if chosen else line

    def summary(self) -> dict[str, Any]:
        """What `--dry-run` prints of it. What only a compiled step can tell is None for one that XLA has refused."""
        hlo = "" if math.isinf(self.working) else self.stepper.compiled.as_text()
        return {
            "parameters": self.stepper.parameters,
            "accumulate": self.config.accumulate,
            "remat": self.config.remat,
            "state_gb": round(self.state / 1e9, 6),
            "working_gb": round(self.working / 1e9, 6) if hlo else None,
            "validation_gb": round(self.validation / 1e9, 6) if hlo else None,
            "fits": self.fits,
            "fusion_gb": round(fusion_bytes(hlo) / 1e9, 6) if hlo else None,
            "collectives": count_collectives(hlo) if hlo else None,
            "assumed": assumptions(self.target, hlo),
        }

    def _describe_peak(self) -> str:
        if self._refusal:
            return f"more in a step than XLA can find ({self._refusal})"
        if self.state + self.working > USABLE * self.memory:
            return f"{self.working / 1e9:,.1f} GB more in a step"
        return f"{self.validation / 1e9:,.1f} GB more to validate, with all the weights on each device"

    @contextlib.contextmanager
    def _noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except jax.errors.JaxRuntimeError as error:
            if not is_out_of_memory(error):
                raise
            self._refusal = first_line(error)


def first_plan(
    task: Task,
    asked: TrainingConfig,
    target: Target,
    memory: float,
    own: OwnOptimizer | None = None,
    identity: Any = None,
) -> Plan:
    """With no accumulation or rematerialisation but what was asked for. Every later plan has the same state."""
    config = dataclasses.replace(asked, accumulate=asked.accumulate or 1, remat=bool(asked.remat))
    return Plan(task, config, memory, partial(stepper_for, target=target, own=own, identity=identity))


def fitting_plan(first: Plan, asked: TrainingConfig) -> Plan:
    """The first plan that fits, or else the last that was tried. A flag that was given stands.

    Accumulation comes first, since it repeats no arithmetic.
    """

    def with_least_accumulation(plan: Plan) -> Plan:
        while asked.accumulate is None and not plan.fits and (smaller := plan.with_more_accumulation()):
            plan = smaller
        return plan

    if not first.state_fits:
        return first
    plan = with_least_accumulation(first)
    if asked.remat is None and not plan.fits and (rematerialised := first.rematerialised()):
        plan = with_least_accumulation(rematerialised)
    return plan


class Instruction(NamedTuple):
    name: str
    shape: str
    operation: str
    operands: str
    attributes: str


def count_collectives(hlo: str) -> dict[str, int]:
    return {name: len(re.findall(rf" {name}(?:-start)?\(", hlo)) for name in COLLECTIVES}


def fusion_bytes(hlo: str) -> int:
    """The operands and results of all fusions and of splash. Those in a loop count once for each trip."""
    computations, entry = {}, ""
    for is_entry, name, body in _COMPUTATION.findall(hlo):
        computations[name] = [Instruction(*found) for found in _INSTRUCTION.findall(body)]
        entry = name if is_entry else entry

    def moved(computation: str) -> Iterator[int]:
        sizes = {instruction.name: _bytes(instruction.shape) for instruction in computations[computation]}
        for name, _, operation, operands, attributes in computations[computation]:
            if operation == "fusion" or _SPLASH in attributes:
                yield sizes[name] + sum(sizes[operand] for operand in _NAME.findall(operands))
            elif operation in _CALLEES and (
                called := re.search(rf"{_CALLEES[operation]}=({_NAME.pattern})", attributes)
            ):
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)
                yield sum(moved(called[1])) * (int(trips[1]) if trips else 1)

    return sum(moved(entry))


def _bytes(shape: str) -> int:
    """Of a shape such as `bf16[64,512]{1,0}`, or a tuple of them."""
    arrays = re.findall(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", shape)
    return sum(
        int(bits or 8) * math.prod(int(size) for size in sizes.split(",") if size) // 8 for bits, sizes in arrays
    )
