"""The data flags of fine-tuning, and how its examples are parted into those to train on and to validate on."""

from typing import Any, NamedTuple

from tfm.data.readers.beir import Collection
from tfm.data.readers.examples import Columns, Example, digest_examples, hold_out
from tfm.data.readers.text import text_hash
from tfm.runtime.console import counted, say, warn
from tfm.tasks.finetune.problem import Data, Problem
from tfm.tasks.finetune.texts import TextProblem

FEWEST_HELD_OUT = 20


class LabelledSources(NamedTuple):
    train: Data
    valid: Data | None
    columns: Columns

    def flags(self) -> dict[str, Any]:
        train = {"beir": self.train.folder} if isinstance(self.train, Collection) else {"train": self.train}
        return {**train, "valid": self.valid, **self.columns.flags()}


def split(
    problem: Problem, examples: list[Example], valid: Data | None, columns: Columns, earlier: str | None = None
) -> tuple[list[Example], list[Example]]:
    """The examples to train on and to validate on. A run that resumes keeps those of the `earlier` digest."""
    if valid is None:
        examples, held = _held_out(problem, examples, earlier)
        say(f"held out {counted(len(held), 'example')} to validate on; --valid gives others")
    else:
        held = problem.examples(valid, columns)
    seen = {text_hash(problem.content(example)) for example in examples}
    if shared := [example for example in held if text_hash(problem.content(example)) in seen]:
        warn(
            f"{len(shared):,} of the {len(held):,} validation examples are also trained on, so scores will be too "
            f"good; the first is {shared[0].where()} {shared[0].shown}"
        )
    return examples, held


def can_spare_enough(problem: Problem, examples: list[Example]) -> bool:
    """Whether so many could be held out that they would show if training helps."""
    _, held = hold_out(examples, FEWEST_HELD_OUT, problem.group, problem.classes, evenly=True)
    return len(held) >= FEWEST_HELD_OUT


def _held_out(problem: Problem, examples: list[Example], earlier: str | None) -> tuple[list[Example], list[Example]]:
    """In the first way that gives some, or that gives the `earlier` ones."""
    ties = problem.ties
    for tied, evenly in [(ties, isinstance(problem, TextProblem)), (ties, False), (None, False)]:
        train, held = hold_out(examples, problem.options.valid_size, problem.group, problem.classes, tied, evenly)
        if held and earlier in (None, digest_examples(held)):
            break
    return train, held
