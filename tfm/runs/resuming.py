"""Whether a command starts a run, resumes one or repeats one. A resume is a comparison of two specs."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from tfm.config import flag
from tfm.errors import UserError
from tfm.runs.command import Command, Repeated
from tfm.runs.folder import Run
from tfm.runs.own_parts import require_overrides
from tfm.runs.spec import History, RunSpec
from tfm.runs.spec_file import INPUT_NAMES, SchemaOf
from tfm.runtime import cluster
from tfm.runtime.console import say, warn
from tfm.runtime.paths import PathLike
from tfm.training.config import BUDGETS, TrainingConfig
from tfm.training.hooks import Hooks
from tfm.training.progress import Budget, Progress, total_steps

# What a resumed run may change. With another budget or other updates, it can no longer be repeated.
SHAPE_UPDATES = ("learning_rate", "schedule", "warmup_steps", "decay_fraction", "dtype")
MAY_CHANGE = (
    *BUDGETS,
    *SHAPE_UPDATES,
    *("accumulate", "fsdp", "pmap", "remat", "attention", "workers", "profile"),
    *("log_every", "eval_every", "checkpoint_every", "keep", "patience"),
)
FIRST_PARAMETERS = "first parameters"
TRACED = ("loss", "attend", "block")  # known by digests of their programs, which other libraries may trace otherwise


class Precedents(NamedTuple):
    """The runs that a command follows. A new run has none."""

    resumed: RunSpec | None  # the one in --out
    repeated: Repeated | None  # the one that --config names
    earlier: RunSpec | None  # that of the two whose settings win
    basis: RunSpec | None  # the same, if its configs take the place of the preset


class Resumption(NamedTuple):
    progress: Progress  # that training goes on from
    changed_at: Sequence[int] = ()
    notes: Sequence[str] = ()  # for the first lines of the run


class Changes(NamedTuple):
    """How a command would train otherwise than its run has."""

    budget: list[str]  # each as "--flag old, not new"
    updates: list[str]
    choice: list[str]  # of the best checkpoint
    own: list[str]  # the names of a program's own arguments, such as its loss


def find_precedents(command: Command, run: Run, schema_of: SchemaOf) -> Precedents:
    """Decides what the command is. It resumes if --out has a checkpoint, and repeats if --config names a run.

    It may do both, and a repeated run's settings then win. With another --preset, the recipe is made afresh.
    """
    resumed = run.run_spec(command.task, schema_of) if run.checkpoints.steps() else None
    repeated = command.repeats
    if resumed:
        require_overrides(run.folder, resumed.parts, command.overrides)
        _require_own_functions(run.folder, resumed, command)
    if repeated:
        _require_own_functions(repeated.path, repeated.spec, command)
    earlier = repeated.spec if repeated else resumed
    basis = earlier if earlier and command.preset in (None, earlier.preset) else None
    return Precedents(resumed, repeated, earlier, basis)


def require_resumable(folder: PathLike, old: RunSpec, new: RunSpec) -> None:
    """Refuses other inputs, and other flags than those that `MAY_CHANGE`."""
    if old.inputs.start != new.inputs.start:  # all of that model's sizes would differ too
        raise UserError(f"{folder} did not start from this model; give a new --out, or resume it as it began")
    digests = [*zip(INPUT_NAMES, old.inputs, new.inputs, strict=True), ("tokenizer", old.tokenizer, new.tokenizer)]
    inputs = [str(name) for name, was, now in digests if None not in (was, now) and was != now]
    differences = [f"different {' and '.join(inputs)}"] if inputs else []
    for was, now in (old.model, new.model), (old.training, new.training), (old.options, new.options):
        differences += _differing(was, now, [name for name in now.names() if name not in MAY_CHANGE])
    if old.asked_vocabulary != new.asked_vocabulary:
        differences.append(f"--vocab-size {old.asked_vocabulary}, not {new.asked_vocabulary}")
    if old.weights != new.weights:
        before, after = (" ".join(f"{x:g}" for x in spec.weights or ()) for spec in (old, new))
        differences.append(f"--weights {before}, not {after}" if before else "no --weights")
    if differences:
        raise UserError(
            f"{folder} was trained with {'; '.join(dict.fromkeys(differences))}. "
            "To resume, give the same data and leave out what differs; or give a new --out (with --init to start "
            "from its weights)"
        )


def require_repeated(repeated: Repeated, new: RunSpec) -> None:
    """Refuses what the file says and the new run would not follow."""
    old = repeated.spec
    start = old.origin and old.origin.start
    if start and old.inputs.start != new.inputs.start:
        raise UserError(
            f"{start.model} does not have the weights that the run of {repeated.path} started from; "
            "give the model to start from yourself"
        )
    if old.inputs.teacher not in (None, new.inputs.teacher):
        raise UserError(f"the teacher of {repeated.path} now has other weights; give the teacher yourself")
    if old.tokenizer == new.tokenizer and not new.inputs.start and old.model.vocab_size != new.model.vocab_size:
        raise UserError(f"the model's vocab_size in {repeated.path} only records a result; give --vocab-size")


def require_optimizer(folder: PathLike, old: RunSpec, new: RunSpec, old_update: str | None, update: str | None) -> None:
    """A user's own optimizer is known by a digest of its update, since a lambda's name says nothing."""
    if old_update == update:
        return
    was, now = (
        f"optimizer={spec.hooks['optimizer']}" if "optimizer" in spec.hooks else "a stock optimizer"
        for spec in (old, new)
    )
    if was == now and not _have_same_libraries(old, new, "jax", "optax"):
        warn(f"JAX or Optax has changed since {folder} was trained, so {now} is taken to be the same by its name")
        return
    raise UserError(
        f"{folder} was trained with {was}, and this call has {'one that updates otherwise' if was == now else now}. "
        "To resume, pass the same one from Python; or give a new --out"
    )


def resume(run: Run, old: RunSpec, new: RunSpec, command: Command, epoch: float, started: float) -> Resumption | None:
    """Where the run goes on from under the `new` spec, or None if it is finished. An `epoch` has so many steps."""
    history, progress = run.history(), run.progress(old)
    changes = _changes(old, new, command.hooks, epoch, progress)
    if history.diverged and (changes.updates or changes.own):
        progress = _gone_back(run, old, progress, has_start=command.init is not None)
    if not progress.step and new.training.steps != 0:
        return Resumption(Progress())

    out_of_patience = progress.is_out_of(new.training.patience)
    if out_of_patience or progress.step >= Budget(new.training, epoch, progress, started).total:
        _say_finished(run.folder, old, new, changes, progress.step, "--patience" if out_of_patience else "budget")
        return None
    if changes.own:
        own = " and its ".join(changes.own)
        warn(f"{run.folder} goes on from its checkpoint, though this call differs in its {own}")
    if "schedule" in changes.own:
        progress = dataclasses.replace(progress, shares=[])
    notes = [f"up to step {progress.step} the run had {'; '.join(changes.updates)}"] if changes.updates else []
    return Resumption(progress, _changed_at(history, changes, progress.step), notes)


def _require_own_functions(where: PathLike, spec: RunSpec, command: Command) -> None:
    """A function that a run had is not replaced by a stock one unless a flag says so."""
    given = {*command.overrides, *command.options, *(kind for kind, hook in command.hooks._asdict().items() if hook)}
    for kind, name in {**spec.parts, **spec.hooks}.items():
        if kind not in given:
            raise UserError(f"{where} was trained with {kind}={name}; pass that from Python")


def _differing(old: object, new: object, names: Sequence[str]) -> list[str]:
    values = [(flag(name), getattr(old, name), getattr(new, name)) for name in names]
    return [f"{name} {'none' if was is None else was}, not {now}" for name, was, now in values if was != now]


def _changes(old: RunSpec, new: RunSpec, hooks: Hooks, epoch: float, progress: Progress) -> Changes:
    was, now = old.training, new.training
    same_budget = (total_steps(was, epoch), was.minutes) == (total_steps(now, epoch), now.minutes)
    less_patient = now.patience is not None and (was.patience is None or now.patience < was.patience)
    choice = _differing(was, now, ["eval_every", "patience"] if less_patient else ["eval_every"])
    own = [name for name, digest in new.digests.items() if old.digests.get(name, digest) != digest]
    # A schedule is known by what it gave at steps that are done, or else by its name.
    if hooks.schedule and progress.shares:
        same_schedule = hooks.gives(progress.shares)
    else:
        same_schedule = old.hooks.get("schedule") == new.hooks.get("schedule")
    return Changes(
        budget=[] if same_budget else [f"{_budget_flag(was)}, not {_budget_flag(now)}"],
        updates=_differing(was, now, SHAPE_UPDATES),
        choice=choice if new.inputs.validation else [],
        own=own if same_schedule else [*own, "schedule"],
    )


def _budget_flag(config: TrainingConfig) -> str:
    return next(f"{flag(name)} {getattr(config, name)}" for name in BUDGETS if getattr(config, name))


def _changed_at(history: History, changes: Changes, step: int) -> list[int]:
    earlier = [changed for changed in history.changed_at if changed <= step]
    return [*earlier, step] if changes.budget or changes.updates or changes.own else earlier


def _gone_back(run: Run, spec: RunSpec, progress: Progress, has_start: bool) -> Progress:
    """The checkpoints before a divergence are often finite, and already ruined."""
    step = cluster.gather(progress.sound_step)[0]
    if not step and spec.inputs.start and not has_start:
        raise UserError(f"{run.folder} has diverged, and must go back to its first weights; give its --init again")
    say(f"{run.folder} has diverged, so it goes back to {f'step {step}' if step else 'its first weights'}")
    run.checkpoints.set_aside_after(step)
    return run.progress(spec)


def _say_finished(folder: PathLike, old: RunSpec, new: RunSpec, changes: Changes, step: int, limit: str) -> None:
    """Refuses a command that would have made another model."""
    unsure = () if _have_same_libraries(old, new, "jax", "flax", "tfm") else TRACED
    own = [f"{'other' if name == FIRST_PARAMETERS else 'another'} {name}" for name in changes.own if name not in unsure]
    if differences := [*changes.budget, *changes.updates, *changes.choice, *own]:
        raise UserError(
            f"{folder} is finished, at step {step}, and was trained with {'; '.join(differences)}. "
            f"Give a new --out; or a larger {limit}, to go on from its weights"
        )
    if changes.own:
        warn(f"the libraries have changed since {folder} was trained, so its {changes.own[0]} is taken to be the same")
    say(f"{folder} is already finished, at step {step}" + (f"; a larger {limit} extends it" if step else ""))


def _have_same_libraries(old: RunSpec, new: RunSpec, *names: str) -> bool:
    was, now = (spec.origin.versions if spec.origin else {} for spec in (old, new))
    return all(was.get(name) == now.get(name) for name in names)
