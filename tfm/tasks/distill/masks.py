"""Distils a pretrained BERT: the student learns its teacher's guesses for masked tokens (Sanh et al. 2019)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from tfm.data.datasets.batches import EMPTY_ROW
from tfm.data.datasets.masking import MaskedBatch, MaskedRows
from tfm.data.datasets.shuffle import Shuffle
from tfm.errors import UserError
from tfm.inference.batching import ByRows
from tfm.inference.network import require_no_nan
from tfm.layers.auxiliary import LOSSES, auxiliary_sums
from tfm.models.bert import Bert
from tfm.models.flops import stack_flops
from tfm.runs.budget_rule import Workload, expected_steps
from tfm.runs.jobs import Job
from tfm.runs.resolver import Resolver
from tfm.runs.spec import Recipe, RunSpec
from tfm.runtime.devices import Params, replicated
from tfm.tasks.distill.review import Review
from tfm.tasks.distill.teaching import in_place, taught
from tfm.tasks.masked_lm import prepare as pretraining
from tfm.tasks.masked_lm.task import MaskedLMTask
from tfm.training.evaluation import Sums
from tfm.training.step import batch_rows
from tfm.training.task import Measure

GUESSES = 32  # of the teacher's, for each mask. All its probabilities would not fit on a disk
TEACHERS_SHARE = 0.8  # of the loss. The rest is that of the true token
TOKENS_AT_ONCE, PART_TOKENS = 1024, 2**17  # on each device, and in each part of the cache
DEFAULTS = {"nsp": False, "valid_size": 64}
AGREEMENT = "makes the teacher's first guess for {agreement:.1f}% of the held-out masks"
Guesses = Float[Any, "batch masks 2 guesses"]  # their probabilities, and their ids


class TaughtBatch(NamedTuple):
    masked: MaskedBatch
    guesses: Guesses


class TaughtRows:
    """The first `count` of some rows, once they are shuffled. Each has one set of masks, which the teacher has read."""

    def __init__(self, resolver: Resolver, rows: MaskedRows, count: int) -> None:
        shuffle = Shuffle(range(len(rows)), seed=0)
        self._rows, self._numbers = rows, np.array([shuffle[place] for place in range(count)])
        self.row_tokens, self.tokens = rows.row_tokens, rows.tokens * count // len(rows)
        self.rate, self.examples = rows.rate, rows.examples
        self._part_rows = math.ceil(PART_TOKENS / rows.row_tokens)
        key = [rows.examples.corpus.key, rows.row_tokens, rows.rate, rows.whole_word, len(rows), GUESSES]
        guess = partial(self._guessed, resolver.teacher)
        self._parts = list(taught(resolver, key, self._numbers.tolist(), guess, self._part_rows))

    def __len__(self) -> int:
        return len(self._numbers)

    def batch(self, rows: np.ndarray, seeds: np.ndarray) -> TaughtBatch:
        masked = self._masked(np.where(rows == EMPTY_ROW, EMPTY_ROW, self._numbers[rows]))
        places = (divmod(row, self._part_rows) for row in np.maximum(rows, 0))
        return TaughtBatch(
            masked._replace(seeds=seeds), np.stack([in_place(self._parts[part])[row] for part, row in places])
        )

    def _masked(self, numbers: np.ndarray) -> MaskedBatch:
        return self._rows.batch(numbers, numbers.astype(np.uint32))

    def _guessed(self, teacher: Any, numbers: Sequence[int]) -> Guesses:
        size = jax.local_device_count() * math.ceil(TOKENS_AT_ONCE / self.row_tokens)
        padded = np.pad(numbers, (0, -len(numbers) % size), constant_values=EMPTY_ROW)
        guess = partial(_guesses, teacher.network.fast, len(teacher.tokenizer), replicated(teacher.params))
        found = [guess(self._masked(some)) for some in padded.reshape(-1, size)]
        return require_no_nan(np.concatenate(found)[: len(numbers)])


@dataclass(frozen=True)
class MaskedStudentTask(MaskedLMTask):
    train: Any  # these are `TaughtRows`
    valid: Any

    def weights(self, batch: Any) -> Sums:
        weights = super().weights(batch.masked)
        return weights | {"agreement": weights["mlm_loss"]}

    def sums(self, params: Params, batch: Any, training: bool) -> Sums:
        masked, masks = batch.masked, batch.masked.masks
        model, seeds = self.module.bind(params, mutable=LOSSES), jnp.asarray(masked.seeds) if training else None
        logits = model.token_logits(model.features(masked.tokens, masked.type_ids, seeds, masks.indices))
        shares, ids = batch.guesses[:, :, 0], batch.guesses[:, :, 1].astype(jnp.int32)
        of_truth = optax.softmax_cross_entropy_with_integer_labels(logits, masks.labels)
        if not training:
            best = logits.argmax(axis=-1)
            values = {"mlm_loss": of_truth, "mlm_accuracy": 100 * (best == masks.labels)}
            values["agreement"] = 100 * (best == ids[..., 0])
            return {name: jnp.sum(value * masks.valid) for name, value in values.items()}

        log_probs = jnp.take_along_axis(logits, ids, axis=-1) - jax.nn.logsumexp(logits, axis=-1, keepdims=True)
        of_teacher = -jnp.sum(shares * log_probs, axis=-1)
        losses = TEACHERS_SHARE * of_teacher + (1 - TEACHERS_SHARE) * of_truth
        return {"mlm_loss": jnp.sum(losses * masks.valid)} | auxiliary_sums(model, masked.tokens)

    def validate(self, params: Params, measure: Measure) -> dict[str, float]:
        means = measure()
        return {name: means[name] for name in ("mlm_loss", "mlm_accuracy", "agreement")}


def prepare(resolver: Resolver) -> Job[MaskedLMTask]:
    teacher, start = resolver.teacher, resolver.start
    if "masked_lm" not in teacher.params["params"]:
        raise UserError(f"{teacher.folder} has neither a masked-LM head nor another, so it has no answers to teach")
    if _pieces(start) != _pieces(teacher):
        raise UserError(f"{start.folder} has another vocabulary than the teacher, so their guesses cannot be compared")
    job = pretraining.prepare(resolver, DEFAULTS, longest=teacher.length)
    task = job.task
    if task.train.row_tokens > teacher.length:
        raise UserError(f"--length must be at most {teacher.length} for this teacher, not {task.train.row_tokens}")
    train = TaughtRows(resolver, task.train, _rows_needed(resolver, job.spec, task))
    spec = replace(job.spec, facts={**job.spec.facts, "taught_rows": len(train)})
    valid = TaughtRows(resolver, task.valid, len(task.valid))
    paragraphs = (paragraph for _, paragraph in resolver.data[0])
    review = Review(teacher, paragraphs, lambda model, texts: model.embed(texts), AGREEMENT.format_map)
    student = MaskedStudentTask(task.module, train, valid, nsp=False)
    return replace(job, spec=spec, task=student, review=review)


def _pieces(model: Any) -> list[str]:
    return model.tokenizer.pieces(range(len(model.tokenizer)))


def _rows_needed(resolver: Resolver, spec: RunSpec, task: MaskedLMTask) -> int:
    """The teacher reads no more than the student will. Under --minutes, the two share the time."""
    training, rows = spec.training, task.train
    if training.epochs:
        return len(rows)
    if training.minutes and resolver.resumed and training.minutes == resolver.resumed.training.minutes:
        return resolver.resumed.facts["taught_rows"]  # the estimate depends on the machine
    size = batch_rows(rows, training.batch_tokens)
    steps: float = expected_steps(
        Recipe(spec.model, training, spec.options), Workload(len(rows) / size), resolver.target
    )
    if training.minutes:
        config = resolver.teacher.module.config
        forward = stack_flops(config, config.layers, rows.row_tokens) / 3
        steps *= task.row_flops / (task.row_flops + forward)
    return min(len(rows), math.ceil(steps) * size)


@partial(ByRows, fixed=2)
def _guesses(module: Bert, pieces: int, params: Params, batch: MaskedBatch) -> Float[Array, "batch masks 2 guesses"]:
    model = module.bind(params)
    logits = model.token_logits(model.features(batch.tokens, batch.type_ids, None, batch.masks.indices))
    best, ids = jax.lax.top_k(logits[..., :pieces], min(GUESSES, pieces))
    return jnp.stack([jax.nn.softmax(best), ids.astype(jnp.float32)], axis=2)
