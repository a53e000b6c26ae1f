"""From a teacher and its student to a job, whatever their kind."""

import math
import time
from typing import Any

from tfm.config import flag
from tfm.errors import UserError
from tfm.inference.model import Model
from tfm.layers.config import TransformerConfig
from tfm.runs.jobs import Job
from tfm.runs.resolver import Resolver
from tfm.runtime.console import warn
from tfm.tasks.distill import heads, masks, translations
from tfm.tasks.distill.lessons import LESSONS

KEPT_SHARE = 3  # of so many blocks, a student keeps one
MOST_OF_BUDGET = 0.8  # that a teacher may take with no warning
HEADED = tuple(LESSONS)
# The flags of `tfm distill` that only some teachers have a use for.
OWN_FLAGS = {
    "batch_size": HEADED,
    "length": (*HEADED, "masked_lm"),
    **dict.fromkeys(("decoder_layers", "prefix", "source_language", "target_language"), ("translate",)),
}


def students_task(teacher: Model) -> str:
    """The task of its student's run."""
    kind = teacher.task
    if kind not in (*HEADED, "translate", "masked_lm"):
        held = f"a model for {kind}" if kind != teacher.trained_by else teacher.noun
        raise UserError(
            f"{teacher.folder} holds {held}; a teacher is a classifier, a scorer, a tagger, a reranker, an embedder, "
            "a translator or a pretrained BERT"
        )
    return kind


def usual_depths(teacher: Model) -> dict[str, int]:
    """Of the student that is its teacher with fewer blocks. A search spends most of its time in the decoder."""
    config = teacher.network.config
    if not isinstance(config, TransformerConfig):
        raise UserError(f"{teacher.folder} holds {teacher.noun}, which has no blocks to leave out; give a --student")
    if hasattr(config, "decoder_depth"):
        return {"decoder_layers": math.ceil(config.decoder_depth / KEPT_SHARE)}
    return {"layers": math.ceil(config.layers / KEPT_SHARE)}


def prepare(resolver: Resolver) -> Job[Any]:
    kind, resumed = students_task(resolver.teacher), resolver.resumed
    if unused := [name for name in resolver.given if kind not in OWN_FLAGS.get(name, [kind])]:
        raise UserError(f"{flag(unused[0])} does not apply to the kind of teacher in {resolver.teacher.folder}")
    if resumed and resumed.inputs.teacher != resolver.teacher_digest:
        raise UserError(f"{resolver.run.folder} had another teacher; give that one, or a new --out")
    if resolver.repeated and resolver.repeated.spec.task != kind:
        raise UserError(f"{resolver.repeated.path} had another kind of teacher; leave out --config")
    started = time.monotonic()
    job = {"translate": translations, "masked_lm": masks}.get(kind, heads).prepare(resolver)
    minutes, budget = (time.monotonic() - started) / 60, job.spec.training.minutes
    if budget and minutes > MOST_OF_BUDGET * budget:
        warn(f"the teacher has taken {minutes:.1f} of --minutes {budget:g}; a larger budget goes on from its answers")
    return job
