"""The steps from a training `Command` to its last checkpoint. Every task takes the same ones."""

from typing import Any

import jax

from tfm.catalogue import BY_TASK, FIT, PROBLEMS, imported, problem_named, schema_of
from tfm.data.tokenizers.multilingual import Multilingual
from tfm.errors import UserError
from tfm.inference.model import Model
from tfm.loading import backbone_of, load, load_pretrained
from tfm.loading.weights import open_model
from tfm.runs.command import Command
from tfm.runs.folder import Run
from tfm.runs.jobs import Job
from tfm.runs.launch import launched, require_agreement, train_job, training_target
from tfm.runs.locks import leader_first
from tfm.runs.resolver import Resolver
from tfm.runs.resuming import Precedents, find_precedents
from tfm.runs.spec import DISTILL
from tfm.runtime.absent import absent_target
from tfm.runtime.console import say
from tfm.runtime.paths import PathLike, as_path
from tfm.runtime.process import keep_compiled_programs
from tfm.runtime.target import Target
from tfm.tasks.adapting import LANGUAGES, adapted


def run_command(command: Command, started: float | None = None) -> Run:
    """--minutes counts from the `time.monotonic()` that it `started` at, or else from now."""
    with launched(command, started) as site:
        with leader_first(site.run.folder):
            precedents = find_precedents(command, site.run, schema_of)
            job = prepare_job(command, site.run, site.target, precedents)
        require_agreement(job.spec)
        if command.prepare_only:
            say(f"the data is ready in {command.cache or site.run.cache}")
        else:
            train_job(job, command, precedents.resumed, site)
            if job.review:  # in every process, since the others would not wait long for one
                job.review(load(site.run.folder, **command.overrides))
    return site.run


def dry_run(command: Command) -> dict[str, Any]:
    """Prepares the data and compiles the step, for the GPUs that --on names or else for this host's devices."""
    if command.on is None:
        keep_compiled_programs()
        target = training_target()
    else:
        jax.config.update("jax_platforms", "cpu")
        target = absent_target(command.on)
    return job_of(command, target).dry_run(target)


def job_of(command: Command, target: Target | None = None) -> Job:
    """For one process that only looks at the job, and so takes no lock."""
    assert command.out is not None
    run = Run(command.out)
    run.require_usable(command.cache)
    return prepare_job(command, run, target or training_target(), find_precedents(command, run, schema_of))


def prepare_job(command: Command, run: Run, target: Target, precedents: Precedents) -> Job:
    """Opens the data and the model to start from. The task's own `prepare` reads the data, and resolves the spec."""
    if command.task == DISTILL:
        return _distilling_job(command, run, target, precedents)
    data = _opened_data(command, precedents)
    start = _start(command, precedents)
    resolver = Resolver(command, run, target, precedents, data, start)
    if command.task == FIT:
        return imported("tasks.fit.prepare:prepare")(resolver)
    if command.task in PROBLEMS:
        defaults = BY_TASK[start.trained_by].finetuning
        return imported("tasks.finetune.prepare:prepare")(resolver, problem_named(command.task), defaults)
    return imported(BY_TASK[command.task].prepare)(resolver)


def _opened_data(command: Command, precedents: Precedents) -> Any:
    if command.task != "translate":
        return command.data.open() if command.task in BY_TASK else command.data
    asked = _asked(command, precedents)
    languages = [asked.get(name) for name in LANGUAGES]
    return command.data.open(languages if all(languages) else None)


def _distilling_job(command: Command, run: Run, target: Target, precedents: Precedents) -> Job:
    from tfm.tasks.distill.prepare import prepare, students_task, usual_depths  # slow to import

    teacher = command.data.teacher
    if not isinstance(teacher, Model):
        teacher = open_model(teacher, "best", None, {}, None)
    kind, asked = students_task(teacher), _asked(command, precedents)
    if command.init is None:
        student, asked = teacher, usual_depths(teacher) | asked
    else:
        student = _opened(command, precedents)
    if not isinstance(student.tokenizer, Multilingual):  # they are then the teacher's alone
        asked = {name: value for name, value in asked.items() if name not in LANGUAGES}
    start = _suited(adapted(student, asked, None), kind, f"--student {student.folder}")
    data = command.data.as_documents().open() if kind == "masked_lm" else command.data
    return prepare(Resolver(command, run, target, precedents, data, start, teacher))


def _start(command: Command, precedents: Precedents) -> Any:
    if command.init is None:
        if command.checkpoint is not None:
            raise UserError("--checkpoint picks from the model to start from; give --init too")
        if command.add_tokens is not None:
            raise UserError("--add-tokens is for the model to start from; give --init too")
        return None
    model = adapted(_opened(command, precedents), _asked(command, precedents), _added_tokens(command, precedents))
    return _suited(model, command.task, f"--init {command.init}")


def _suited(model: Model, task: str, given: str) -> Any:
    """As a run of this task starts from it."""
    if task in PROBLEMS:
        return load_pretrained(model).for_finetuning()

    entry, backbone = BY_TASK[task], backbone_of(model)
    wanted = imported(entry.model)
    if not isinstance(backbone, wanted):
        raise UserError(f"{given} holds {model.noun}, and this command trains {wanted.noun}")
    if backbone is model:
        return model
    # A fine-tuned model's preset names a recipe of fine-tuning, so it goes on as a published one does.
    provenance = model.provenance._replace(preset="published" if entry.published else "tiny")
    return wanted(backbone.tokenizer, backbone.network, provenance)


def _asked(command: Command, precedents: Precedents) -> dict[str, Any]:
    """The flags, over the options of the run to resume or to repeat. Its depths hold only for its own start."""
    if not (basis := precedents.basis):
        return dict(command.options)
    has_same_start = precedents.resumed or (basis.origin and basis.origin.start)
    return {**(vars(basis.model) if has_same_start else {}), **vars(basis.options), **command.options}


def _added_tokens(command: Command, precedents: Precedents) -> PathLike | None:
    """A run that resumes reads the file that it had."""
    origin = precedents.resumed.origin if precedents.resumed else None
    if command.add_tokens is None and origin and "add_tokens" in origin.data:
        (file,) = origin.data["add_tokens"]
        if not as_path(file).exists():
            raise UserError(f"this run added the words of {file}, which is gone; give that file as --add-tokens")
        return file
    return command.add_tokens


def _opened(command: Command, precedents: Precedents) -> Model:
    """With only the overrides that it was trained with. The run draws what the others add, by its seed."""
    if isinstance(command.init, Model):
        if command.checkpoint is not None:
            raise UserError("checkpoint picks from a run folder, and this model is loaded; give it to tfm.load")
        return command.init
    origin = precedents.repeated.spec.origin if precedents.repeated else None
    revision = origin.start.revision if origin and origin.start else None
    return open_model(command.init, command.checkpoint or "best", None, command.overrides, revision)
