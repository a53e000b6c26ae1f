"""What a command does with the run that its --out holds, when it differs in what a resume may change."""

from typing import NamedTuple

from tfm.config import flag
from tfm.errors import UserError
from tfm.runtime import cluster
from tfm.runtime.console import say, warn
from tfm.runs.setup import Setup
from tfm.training.budget import Budget, total_steps
from tfm.training.progress import Progress
from tfm.training.config import BUDGETS, SHAPE_UPDATES, TrainingConfig
from tfm.runs.own_parts import have_same_libraries
from tfm.runs.folder import Settings
from tfm.training.step import steps_per_epoch
from tfm.training.task import Task

FIRST_PARAMETERS = "first parameters"
TRACED = ("loss", "attend", "block")  # known by digests of their programs, which other libraries may trace otherwise


class Changes(NamedTuple):
    """How a command would train otherwise than its run has."""

    budget: list[str]  # each as "--flag old, not new"
    updates: list[str]
    choice: list[str]  # of the best checkpoint
    own: list[str]  # the names of a program's own arguments, such as its loss


def resume(setup: Setup, task: Task, settings: Settings, started: float) -> Progress | None:
    """Where training goes on from, or None if the run is finished. `settings` gets the steps of its changes."""
    run, earlier, training = setup.run, setup.earlier, setup.training
    progress = run.progress()
    if not earlier:
        return progress
    changes = _changes(setup, task, settings, progress)
    if earlier.get("diverged") and (changes.updates or changes.own):
        progress = _gone_back(setup, progress)
    if not progress.step:
        return progress

    out_of_patience = progress.is_out_of(training.patience)
    budget = Budget(training, steps_per_epoch(task.train, training.batch_tokens), progress, started)
    if out_of_patience or progress.step >= budget.total:
        _say_finished(setup, settings, changes, progress.step, "--patience" if out_of_patience else "budget")
        return None

    if changes.own:
        warn(
            f"{run.folder} goes on from its checkpoint, though this call differs in its {' and its '.join(changes.own)}"
        )
    if changes.updates:
        setup.notes.append(f"up to step {progress.step} the run had {'; '.join(changes.updates)}")
    if "schedule" in changes.own:
        progress.shares = []
    settings["changed_at"] = [step for step in earlier.get("changed_at", []) if step <= progress.step]
    if changes.budget or changes.updates or changes.own:
        settings["changed_at"].append(progress.step)
    return progress


def _changes(setup: Setup, task: Task, settings: Settings, progress: Progress) -> Changes:
    assert setup.earlier
    assert setup.resumed
    old, new = setup.resumed.training, setup.training

    def differing(*names: str) -> list[str]:
        values = [(flag(name), getattr(old, name), getattr(new, name)) for name in names]
        return [f"{name} {'none' if was is None else was}, not {now}" for name, was, now in values if was != now]

    epoch = steps_per_epoch(task.train, new.batch_tokens)
    same_budget = (total_steps(old, epoch), old.minutes) == (total_steps(new, epoch), new.minutes)
    less_patient = new.patience is not None and (old.patience is None or new.patience < old.patience)
    choice = differing("eval_every", "patience") if less_patient else differing("eval_every")
    digests = setup.earlier.get("digests", {})
    own = [name for name, digest in settings.get("digests", {}).items() if digests.get(name, digest) != digest]
    if _has_another_schedule(setup, settings, progress):
        own.append("schedule")
    return Changes(
        budget=[] if same_budget else [f"{_budget_flag(old)}, not {_budget_flag(new)}"],
        updates=differing(*SHAPE_UPDATES),
        choice=[] if task.valid is None else choice,
        own=own,
    )


def _budget_flag(config: TrainingConfig) -> str:
    return next(f"{flag(name)} {getattr(config, name)}" for name in BUDGETS if getattr(config, name))


def _has_another_schedule(setup: Setup, settings: Settings, progress: Progress) -> bool:
    """A function is known by what it gave at steps that are done, or else by its name."""
    hooks, earlier = setup.request.hooks, setup.earlier or {}
    if hooks.schedule and progress.shares:
        return not hooks.gives(progress.shares)
    return earlier.get("hooks", {}).get("schedule") != settings["hooks"].get("schedule")


def _gone_back(setup: Setup, progress: Progress) -> Progress:
    """The checkpoints before a divergence are often finite, and already ruined."""
    run, earlier = setup.run, setup.earlier or {}
    step = cluster.gather(progress.sound_step)[0]
    if not step and earlier["inputs"]["--init"] and not setup.start:
        raise UserError(f"{run.folder} has diverged, and must go back to its first weights; give its --init again")
    say(f"{run.folder} has diverged, so it goes back to {f'step {step}' if step else 'its first weights'}")
    run.checkpoints.set_aside_after(step)
    return run.progress()


def _say_finished(setup: Setup, settings: Settings, changes: Changes, step: int, limit: str) -> None:
    """Refuses a command that would have made another model."""
    folder, own = setup.run.folder, changes.own
    unsure = [] if have_same_libraries(setup.earlier or {}, settings, "jax", "flax", "tfm") else TRACED
    differences = [*changes.budget, *changes.updates, *changes.choice]
    differences += [
        f"{'other' if name == FIRST_PARAMETERS else 'another'} {name}" for name in own if name not in unsure
    ]
    if differences:
        raise UserError(
            f"{folder} is finished, at step {step}, and was trained with {'; '.join(differences)}. "
            f"Give a new --out; or a larger {limit}, to go on from its weights"
        )
    if own:
        warn(f"the libraries have changed since {folder} was trained, so its {own[0]} is taken to be the same")
    say(f"{folder} is already finished, at step {step}; a larger {limit} extends it")
