"""The first lines of a run: its devices, its model, its batch and its length."""

from collections.abc import Iterable

import jax

from tfm.runtime.console import counted, say
from tfm.training.step import Stepper, steps_per_epoch


def describe_run(stepper: Stepper, total: int, notes: Iterable[str]) -> None:
    """`total` is its steps."""
    _describe_state(stepper)
    for note in notes:
        say(note)
    config, task, rows = stepper.config, stepper.task, stepper.batch_rows
    epoch = steps_per_epoch(task.train, config.batch_tokens)
    step_tokens = task.train.tokens / epoch
    batch = f"{rows:,} {task.unit}"
    if task.unit == "tokens":
        batch = f"{counted(rows, 'row')} of {task.train.row_tokens} tokens, {step_tokens:,.0f} of them real"
    parts = f", in {stepper.accumulate} parts" if stepper.accumulate > 1 else ""
    say(f"global batch: {batch}{parts}")
    if config.minutes:
        say(f"as many steps as fit in {config.minutes:g} minutes; an epoch is {epoch:,.0f}")
    else:
        say(f"{counted(total, 'step')}, covering {total * step_tokens:,.0f} {task.unit} ({total / epoch:.1f} epochs)")


def _describe_state(stepper: Stepper) -> None:
    config, layout, shapes = stepper.config, stepper.layout, stepper.shapes
    hosts = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    dtype = f"{config.dtype}, " if config.dtype else ""
    say(
        f"{counted(jax.device_count(), 'device')} ({jax.devices()[0].device_kind}){hosts}, {layout.name} parallel, "
        f"{dtype}{stepper.parameters:,} parameters"
    )
    if config.trainable is not None:
        count = stepper.trainable.count
        say(f"--trainable picks {count:,} of the parameters ({count / stepper.parameters:.2%})")
    if config.fsdp:
        share = layout.bytes_held(shapes) / sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
        say(f"each device holds {share:.1%} of the parameters and the optimizer's state")
