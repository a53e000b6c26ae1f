"""What a student learns from each kind of head: the teacher's outputs, a loss on them, and a measure of agreement."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from tfm.data.datasets.windows import Window
from tfm.data.readers.examples import Example
from tfm.data.readers.tags import OUTSIDE
from tfm.errors import UserError
from tfm.inference.lines import Lines, as_texts, unheeded
from tfm.inference.vectors import VectorConfig
from tfm.metrics.correlations import correlations
from tfm.metrics.retrieval import unit_rows
from tfm.tasks.finetune.problem import Problem, Reading, windows_of
from tfm.tasks.finetune.texts import as_segments
from tfm.training.records import Record

TEMPERATURE = 2  # softens both models' probabilities, so that the unlikely classes teach too (Hinton et al. 2015)
BATCH_SIZE = 32
Outputs = Float[np.ndarray, "places outputs"]
Batched = Float[Array, "batch indices outputs"]


@dataclass(frozen=True)
class Lesson(ABC):
    """An example has one place, or one for each word. Places do not depend on a vocabulary."""

    teacher: Any
    agreement: ClassVar[str]  # in words, with the names of its metrics in braces
    metrics: ClassVar[tuple[str, ...]] = ("agreement",)
    best_metric: ClassVar[str] = "loss"

    @property
    def key(self) -> Any:
        """What the teacher's outputs depend on, beside its weights and its tokenizer."""
        problem = self.teacher.problem
        return [problem.name, problem.metadata, asdict(problem.options), problem.length]

    def examples(self, inputs: Lines[Any]) -> list[Example]:
        return [self.teacher.problem.parse(given, inputs.place(index)) for index, given in enumerate(inputs)]

    def places(self, example: Example) -> int:
        return 1

    def outputs(self, texts: Sequence[tuple[str, ...]]) -> Outputs:
        """The teacher's, for the texts of some examples."""
        problem = self.teacher.problem
        windows = windows_of(self.readings(problem, list(map(Example, texts))))
        logits = self.teacher.network.logits(problem.head_shape, windows, BATCH_SIZE)
        return np.concatenate([self.at_places(found) for found in logits], dtype=np.float32)

    def readings(self, problem: Problem, examples: list[Example]) -> list[Reading]:
        return problem.encode(examples)

    def at_places(self, logits: np.ndarray) -> np.ndarray:
        """Of one window, which may hold a pair in both its orders."""
        return logits.mean(axis=0, keepdims=True)

    def with_targets(self, reading: Reading, outputs: Outputs) -> list[Window]:
        return [window._replace(targets=[outputs[0]] * len(window.indices)) for window in reading.windows]

    def ask(self, model: Any, inputs: list[Any]) -> object:
        return model.predict(inputs)

    @abstractmethod
    def losses(self, found: Batched, wanted: Batched) -> Float[Array, "batch indices"]: ...

    @abstractmethod
    def scores(self, found: Outputs, wanted: Outputs) -> Record: ...


class Classes(Lesson):
    agreement = "gives the teacher's label to {agreement:.1f}% of the held-out texts"

    def losses(self, found: Batched, wanted: Batched) -> Float[Array, "batch indices"]:
        softened = (jax.nn.log_softmax(logits / TEMPERATURE) for logits in (found, wanted))
        return TEMPERATURE**2 * optax.losses.kl_divergence_with_log_targets(*softened)

    def scores(self, found: Outputs, wanted: Outputs) -> Record:
        return {"agreement": _percentage(found.argmax(axis=-1) == wanted.argmax(axis=-1))}


class LabelSets(Lesson):
    agreement = "gives all the teacher's labels, and no other, to {agreement:.1f}% of the held-out texts"

    def losses(self, found: Batched, wanted: Batched) -> Float[Array, "batch indices"]:
        shares = jax.nn.sigmoid(wanted / TEMPERATURE)
        cross_entropy = optax.sigmoid_binary_cross_entropy(found / TEMPERATURE, shares)
        entropy = optax.sigmoid_binary_cross_entropy(wanted / TEMPERATURE, shares)
        return TEMPERATURE**2 * (cross_entropy - entropy).sum(axis=-1)

    def scores(self, found: Outputs, wanted: Outputs) -> Record:
        threshold = self.teacher.problem.options.threshold
        least = np.log(threshold / (1 - threshold))
        return {"agreement": _percentage(((found >= least) == (wanted >= least)).all(axis=-1))}


class Tags(Classes):
    agreement = "gives the teacher's tag to {agreement:.1f}% of the held-out words that either of them tags"
    best_metric = "agreement"  # on little text, the loss is lowest before the student dares to mark any entity

    def places(self, example: Example) -> int:
        return len(example.texts)

    def readings(self, problem: Problem, examples: list[Example]) -> list[Reading]:
        """Of each word's first part alone, since the others depend on the vocabulary."""
        readings = []
        for reading in problem.encode(examples):
            counts = [len(window.indices) for window in reading.windows]
            firsts = np.split(np.isin(np.arange(sum(counts)), reading.notes), np.cumsum(counts))
            pairs = zip(reading.windows, firsts, strict=False)
            windows = [window._replace(indices=np.compress(kept, window.indices)) for window, kept in pairs]
            readings.append(reading._replace(windows=[window for window in windows if len(window.indices)]))
        return readings

    def at_places(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def with_targets(self, reading: Reading, outputs: Outputs) -> list[Window]:
        shares = np.split(outputs, np.cumsum([len(window.indices) for window in reading.windows]))
        return [window._replace(targets=own) for window, own in zip(reading.windows, shares, strict=False)]

    def scores(self, found: Outputs, wanted: Outputs) -> Record:
        """Most words are in no entity, and agreeing on those would hide the rest."""
        problem = self.teacher.problem
        is_tag = np.array([not problem.has_entities or label != OUTSIDE for label in problem.known_labels])
        counts = is_tag[found.argmax(axis=-1)] | is_tag[wanted.argmax(axis=-1)]
        return super().scores(found[counts], wanted[counts]) if counts.any() else {"agreement": 100.0}


class Numbers(Lesson):
    agreement = "has a Spearman correlation of {agreement:.1f} with the teacher on the held-out texts"

    def losses(self, found: Batched, wanted: Batched) -> Float[Array, "batch indices"]:
        return jnp.square(found - wanted)[..., 0]

    def scores(self, found: Outputs, wanted: Outputs) -> Record:
        return {"agreement": float(np.nan_to_num(correlations(wanted[:, 0], found[:, 0])["spearman"] or 0))}


class Embeddings(Lesson):
    """The student gives the teacher's own vectors, so it can search what the teacher has embedded."""

    agreement = (
        "finds the teacher's nearest neighbour for {agreement:.1f}% of the held-out texts, "
        "with a mean cosine of {cosine:.1f}% to its vectors"
    )
    metrics = ("agreement", "cosine")

    def examples(self, inputs: Lines[Any]) -> list[Example]:
        """Each text as `embed` reads it, and as a query and a document if those have prompts of their own."""
        modules = self.teacher.problem.modules
        prompts = dict.fromkeys([modules.prompt(), *modules.search_prompts])
        if any(map(modules.skipped, prompts)):
            raise UserError(f"{self.teacher.folder} has include_prompt = False, which training does not support")
        texts = enumerate(as_texts(inputs))
        return [Example.at(inputs.place(index), [prompt + text]) for index, text in texts for prompt in prompts]

    def outputs(self, texts: Sequence[tuple[str, ...]]) -> Outputs:
        lines = Lines((text for (text,) in texts), notify=unheeded)  # the student's reading gives the notices
        config = VectorConfig(prompt="", normalize=self.teacher.problem.has_unit_vectors)
        return self.teacher.pooler(lines, (-1,), config)

    def readings(self, problem: Any, examples: list[Example]) -> list[Reading]:
        inputs = [[[problem.modules.cased(example.texts[0])]] for example in examples]
        found = as_segments(problem, inputs, as_typed=True)
        return [Reading([Window.of_summaries(segments)], faults=faults) for segments, faults in found]

    def ask(self, model: Any, inputs: list[Any]) -> object:
        return model.embed(inputs)

    def losses(self, found: Batched, wanted: Batched) -> Float[Array, "batch indices"]:
        """The squared distance, as a share of the squared length of the teacher's vector."""
        if self.teacher.problem.has_unit_vectors:
            found *= jax.lax.rsqrt(jnp.square(found).sum(axis=-1, keepdims=True) + 1e-12)
        return jnp.square(found - wanted).sum(axis=-1) / jnp.maximum(jnp.square(wanted).sum(axis=-1), 1e-6)

    def scores(self, found: Outputs, wanted: Outputs) -> Record:
        found, wanted = unit_rows(found), unit_rows(wanted)
        is_same = _nearest(found) == _nearest(wanted)
        return {"agreement": _percentage(is_same), "cosine": _percentage((found * wanted).sum(axis=-1))}


LESSONS: dict[str, Any] = {"classify": Classes, "regress": Numbers, "tag": Tags, "rerank": Numbers, "embed": Embeddings}


def lesson_of(teacher: Any) -> Lesson:
    return LabelSets(teacher) if teacher.problem.metadata.get("multi_label") else LESSONS[teacher.task](teacher)


def _nearest(vectors: Outputs) -> np.ndarray:
    """The number of the other vector that is nearest to each."""
    return np.array([np.argmax(np.where(np.arange(len(vectors)) == n, -2, vectors @ x)) for n, x in enumerate(vectors)])


def _percentage(values: np.ndarray) -> float:
    return 100 * float(np.mean(values))
