"""Distils a model with a head: a classifier, a scorer, a tagger, a reranker or an embedder."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfm.data.chunks import chunked
from tfm.data.datasets.windows import Window, WindowBatch, WindowRows
from tfm.data.readers.examples import Example, digest_examples, hold_out
from tfm.errors import UserError
from tfm.inference.headed import Headed, Logits, head_of, with_head
from tfm.inference.lines import Lines, lines_of
from tfm.inference.tokenising import warn_of_unknown
from tfm.models.bert import HEADS, Bert
from tfm.models.heads import HEAD, TABLE
from tfm.runs.jobs import Job
from tfm.runs.parameters import completed
from tfm.runs.resolver import Resolver
from tfm.runs.spec import Inputs, RunSpec
from tfm.runtime import cluster
from tfm.runtime.console import counted, say
from tfm.runtime.devices import Params
from tfm.tasks.distill.lessons import Lesson, lesson_of
from tfm.tasks.distill.review import Review
from tfm.tasks.distill.teaching import taught, whole
from tfm.tasks.finetune.first_weights import head_to_keep, may_take_mean
from tfm.tasks.finetune.model import Predictor
from tfm.tasks.finetune.problem import Metadata, Pace, Problem, warn_of_readings
from tfm.tasks.finetune.recipe import recipe_for
from tfm.tasks.finetune.task import HeadedTask
from tfm.training.evaluation import Sums
from tfm.training.records import Record
from tfm.training.task import Measure
from tfm.training.trainable import is_chosen

# A teacher's outputs tell far more than labels do, and cannot be learned by heart as soon.
PACE = Pace(rate=3, steps=6000, epochs=3)
DEFAULTS = {"dropout": 0.0}
AT_ONCE = 8192


@dataclass(frozen=True, kw_only=True)
class StudentTask(HeadedTask):
    """The targets of its windows are the teacher's outputs."""

    lesson: Lesson
    valid: WindowRows

    def weights(self, batch: WindowBatch) -> Sums:
        return super().weights(batch) | {"loss": jnp.sum(batch.valid)}

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        return jnp.sum(self.lesson.losses(logits, jnp.asarray(batch.targets)) * batch.valid)

    def validate(self, params: Params, measure: Measure) -> Record:
        network, batch_size = self.network(params), self.windows_in(measure.device_rows)

        def of_share(windows: Any) -> list[np.ndarray]:
            return network.logits(self.problem.head_shape, windows, batch_size, watch=lambda *_: None)

        found: Any = np.concatenate(cluster.shared(of_share, self.valid.windows), dtype=np.float32)
        wanted: Any = np.concatenate([window.targets for window in self.valid.windows])
        return {"loss": float(self.lesson.losses(found, wanted).mean())} | self.lesson.scores(found, wanted)


def prepare(resolver: Resolver) -> Job[StudentTask]:
    teacher, start, command = resolver.teacher, resolver.start, resolver.command
    lesson, limits = lesson_of(teacher), start.network.limits
    options = resolver.options(_options(teacher.problem, limits.length))
    metadata = _metadata(teacher, start)
    problem = type(teacher.problem).of(metadata, options, start.tokenizer, limits.length)

    lines, valid_lines = resolver.data.as_inputs(teacher.problem.needs)
    if valid_lines is None:
        lines, valid_lines = _held_out(lines, options.valid_size)
    examples, valid = lesson.examples(lines), lesson.examples(valid_lines)
    inputs = Inputs(digest_examples(examples), digest_examples(valid))
    rows = WindowRows(_windows(resolver, lesson, problem, examples), resolver.cache)
    say(f"training: {counted(len(examples), 'example')}, {rows.tokens:,} tokens")

    defaults = DEFAULTS | {"best_metric": lesson.best_metric}
    recipe = recipe_for(resolver, problem, PACE, defaults, rows, inputs, ("loss", *lesson.metrics))
    spec = resolver.spec(
        recipe, inputs, start.tokenizer, limits=lambda: limits, facts=metadata, backbone=start.trained_by
    )
    module, kernels = resolver.module(type(start.module), spec, rows.row_tokens)
    task = StudentTask(
        lesson=lesson,
        problem=problem,
        model=Headed.of(module, problem.head_shape),
        plain=start.module.clone(config=spec.model, **command.overrides),
        train=rows,
        valid=WindowRows(_windows(resolver, lesson, problem, valid)),
        whole_table=bool(command.hooks.optimizer) or not is_chosen("/".join(TABLE), spec.training.trainable),
    )
    review = Review(teacher, chain(valid_lines, lines), lesson.ask, lesson.agreement.format_map)
    return Job(spec, task, _first_params(start, spec, task), start.tokenizer.save, kernels, review=review)


def _options(teacher: Problem, limit: int) -> Any:
    """Those of the teacher's that say how it reads and answers."""
    names = [*teacher.adjustable, *(["both_orders"] if not teacher.reads_once else [])]
    kept: dict[str, Any] = {name: getattr(teacher.options, name) for name in names}
    return teacher.Options().updated(kept | {"length": kept["length"] and min(kept["length"], limit)})


def _metadata(teacher: Predictor, start: Any) -> Metadata:
    """The teacher's, with what the student's own head reads. A new one reads the mean of a single text."""
    metadata = {name: value for name, value in teacher.problem.metadata.items() if name != "pooling"}
    if teacher.task == "embed":
        return metadata | _modules(teacher, start)
    if start.task == teacher.task:
        takes_mean = start.problem.metadata.get("pooling") == "mean"
    else:
        takes_mean = may_take_mean(start.module) and metadata.get("texts") == 1
    return metadata | ({"pooling": "mean"} if takes_mean else {})


def _modules(teacher: Predictor, start: Any) -> Metadata:
    """An embedder keeps its own if they give vectors of the teacher's size."""
    if not isinstance(start.module, Bert):
        raise UserError(f"the student of an embedder must be a BERT, and {start.folder} holds {start.noun}")
    features, length = teacher.embed([]).shape[1], min(teacher.problem.length, start.length)
    own = start.problem.metadata if start.task == "embed" else {}
    if "layers" in own and start.embed([]).shape[1] == features:
        return {"pooling": own["pooling"], "layers": own["layers"], "length": length}
    dense = [features, None, False]  # with no activation and no bias
    return {"pooling": "mean", "layers": [] if start.module.config.width == features else [dense], "length": length}


def _held_out(lines: Lines[Any], most: int) -> tuple[Lines[Any], Lines[Any]]:
    if len(lines) < 2:
        raise UserError(f"{lines.place(0)} is the only text, so none can be held out; check the line ends")
    numbered = [Example(("".join(given),), label=index) for index, given in enumerate(lines)]
    parts = hold_out(numbered, most, group=lambda example: example.texts[0], labels=lambda _: ())
    train, held = (Lines([lines[x.label] for x in part], [lines.place(x.label) for x in part]) for part in parts)
    say(f"held out {counted(len(held), 'text')} to validate on; --valid-text gives others")
    return train, held


def _windows(resolver: Resolver, lesson: Lesson, problem: Problem, examples: list[Example]) -> list[Window]:
    """As the student reads the examples, with the teacher's outputs as their targets."""
    readings, lines = lesson.readings(problem, examples), lines_of(examples)
    warn_of_unknown(problem.tokenizer, lines)
    warn_of_readings(lines, readings)

    parts = taught(resolver, lesson.key, [example.texts for example in examples], lesson.outputs, AT_ONCE)
    windows = []
    for some, outputs in zip(chunked(zip(examples, readings, strict=True), AT_ONCE), map(whole, parts), strict=True):
        ends = np.cumsum([lesson.places(example) for example, _ in some])
        for (_, reading), own in zip(some, np.split(outputs, ends), strict=False):
            windows += lesson.with_targets(reading, own)
    return windows


def _first_params(start: Any, spec: RunSpec, task: StudentTask) -> Params:
    """A new head starts at the mean of the teacher's outputs."""
    init = task.model.backbone.init_body
    body, _ = completed(start.params, init, spec.training.seed, spare=(*HEADS, HEAD), identity=init)
    head = head_to_keep(start.problem, task.problem, head_of(start.params)) if isinstance(start, Predictor) else None
    if head is None:
        head = jax.jit(task.model.init_head)(jax.random.key(spec.training.seed))
        if "output" in head:
            sample = task.train.windows[:AT_ONCE]
            head["output"]["bias"] = np.concatenate([window.targets for window in sample]).mean(axis=0)
    return with_head(body, head)
