"""Fine-tuning for classes, labels and numbers: the head starts as a linear probe, and validation calibrates it.

A head that is drawn at random would first distort the backbone's states (Kumar et al. 2022).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.optimize  # noqa: F401  so that the limit on threads finds its BLAS
from threadpoolctl import threadpool_limits

from tfm.data.readers.examples import HELD_OUT_SHARE, Example
from tfm.data.readers.text import text_hash
from tfm.inference.headed import head_of, with_head
from tfm.runtime import cluster
from tfm.runtime.console import counted, say
from tfm.runtime.devices import Params
from tfm.tasks.finetune.linear import Features, LinearModel, Regressor, Targets
from tfm.tasks.finetune.problem import Reading, windows_of
from tfm.tasks.finetune.task import FinetuningTask
from tfm.tasks.finetune.texts import TextProblem
from tfm.tasks.finetune.verdict import CROSS_VALIDATED, deviation
from tfm.training.records import Record
from tfm.training.task import Baseline

MOST_EXAMPLES, MOST_LABELS = 10_000, 2000  # that a probe learns from
FOLDS, ENOUGH_SCORED = 5, 1000
PENALTIES = {False: (1.0, 0.1, 0.01), True: (1.0, 0.1)}  # to try, without and with whitening
USUAL_PENALTY, FEWEST_TO_CHOOSE = 0.01, 50  # with fewer examples to score, a choice would be by chance
# The least penalty of a head to train from, for one text and for a pair. One that fits its examples already would leave
# the backbone only noise to learn, and a frozen model knows little of how two texts compare.
FIRST_PENALTIES = {1: 0.1, 2: 10.0}
GOOD_ENOUGH = 90  # the accuracy of a probe that contrastive steps would more likely harm
LOSS_DEVIATION = 0.5  # of the change in one example's loss, over the mean loss
WORTH_OF_EXAMPLES = 0.8  # a share of them, in deviations of one example's score


class CrossValidation(NamedTuple):
    whitened: bool
    penalty: float
    scored: np.ndarray  # the numbers of the examples
    logits: np.ndarray


@dataclass(frozen=True, kw_only=True)
class TextTask(FinetuningTask):
    problem: TextProblem
    probes: bool
    holds_out: bool  # whether the validation examples are from the training data, so that a probe may learn from them
    contrast: Callable[[FinetuningTask, Params], Params] | None = None  # for a run with no steps and no validation

    def validated(self, params: Params, batch_size: int) -> Record:
        last = LinearModel(**head_of(params)["output"])
        return self._judged(self.valid_examples, last(self._features(params, self.valid_readings, batch_size)))

    def begin(self, params: Params, device_rows: int) -> tuple[Params, Baseline]:
        batch_size = self.windows_in(device_rows)
        if not self.probes:
            return params, self._baseline(params, self.validated(params, batch_size))
        sample = _sample(self.problem, self.examples)
        readings = [self.readings[number] for number in sample] + self.valid_readings
        x = frozen = self._features(params, readings, batch_size)
        with threadpool_limits(1):  # NumPy's threads and SciPy's would wait for each other
            probed = self._probed([self.examples[number] for number in sample], x[: len(sample)], x[len(sample) :])
        first, kept, metrics = cluster.gather(probed)[0]  # processes may round otherwise
        if self.contrast and metrics["accuracy"] < GOOD_ENOUGH:
            params = self.contrast(self, params)
            x = self._features(params, readings, batch_size)
            first = kept = cluster.gather(self._like(kept, x, frozen))[0]
        return _with_output(params, first), self._baseline(_with_output(params, kept), metrics)

    def _probed(
        self, examples: list[Example], x: Features, valid_x: Features
    ) -> tuple[LinearModel, LinearModel, Record]:
        """The last layer to train from, the one to keep if training does not help, and the metrics to beat.

        The one to keep has learned from the held-out examples too, so a probe without them is scored in its place.
        """
        problem, metric = self.problem, self.problem.metrics[0]
        every = examples + self.valid_examples if self.holds_out else examples
        every_x = np.concatenate([x, valid_x])[: len(every)]
        targets, every_targets = problem.targets(examples), problem.targets(every)

        whitened, penalty, scored, logits = _cross_validated(every_x, every_targets, _folds(problem, every))
        estimate = self._judged([every[number] for number in scored], logits) if len(scored) else {}
        _say_estimate(estimate, metric, len(every))
        kept = Regressor(every_x, every_targets, whitened).fitted(penalty).at(estimate.get("temperature", 1))
        if not self.valid_examples:
            metrics, first = estimate, kept
        else:
            rival = Regressor(x, targets, whitened).fitted(penalty) if self.holds_out else kept
            metrics = self._judged(self.valid_examples, rival(valid_x))
            least = FIRST_PENALTIES[problem.metadata["texts"]]
            first = Regressor(x, targets, whitened=False).fitted(max(penalty, least))
        if self.holds_out:
            metrics = metrics | {"temperature": 1.0}
            metrics |= {CROSS_VALIDATED: estimate[metric], "examples": len(scored)} if estimate else {}
        return first, kept, metrics

    def _like(self, probe: LinearModel, x: Features, frozen: Features) -> LinearModel:
        """A probe of `x` that is as sure of its examples as that of the `frozen` features, which was calibrated.

        The model has now learned from every example, so none is left to calibrate on.
        """
        with threadpool_limits(1):
            fitted = Regressor(x, self.problem.targets(self.examples), whitened=False).fitted(USUAL_PENALTY)
        return fitted.at(fitted(x).std(axis=1).mean() / max(probe(frozen).std(axis=1).mean(), 1e-3))

    def _baseline(self, params: Params, metrics: Record) -> Baseline:
        """Training has to lower the loss by more than chance, and to make up for the examples that it goes without."""
        count, metric = len(self.valid_examples), self.problem.metrics[0]
        if not count:
            return Baseline(params, metrics)
        held_out = count / (count + len(self.examples)) if self.holds_out and self.probes else 0
        chance = deviation(metrics[metric], count)
        lost = WORTH_OF_EXAMPLES * max(0, held_out - 1 / HELD_OUT_SHARE) * chance * math.sqrt(count)
        bars = {"loss": metrics["loss"] * (1 - LOSS_DEVIATION / math.sqrt(count)), metric: metrics[metric] + lost}
        return Baseline(params, metrics, bars, slack=chance)

    def _features(self, params: Params, readings: Sequence[Reading], batch_size: int) -> Features:
        """What the head's last layer reads of each example: that layer is replaced by one that changes nothing."""
        width = len(head_of(params)["output"]["kernel"])
        passing = LinearModel(np.eye(width, dtype=np.float32), np.zeros(width, np.float32))
        network = self.network(_with_output(params, passing))
        shape = self.problem.head_shape._replace(outputs=width)

        def of_share(some: Sequence[Reading]) -> list[np.ndarray]:
            found = network.logits(shape, windows_of(some), batch_size, watch=lambda *_: None)
            return [orders.mean(axis=0) for orders in found]

        return np.array(cluster.shared(of_share, readings), np.float32)

    def _judged(self, examples: list[Example], logits: np.ndarray) -> Record:
        """The validation metrics, at the temperature that suits these logits best."""
        problem, targets = self.problem, self.problem.targets(examples)
        if not np.isfinite(logits).all():
            return {"loss": np.nan}
        temperature = targets.temperature(logits)
        logits = logits / temperature
        predictions = [problem.decide(e, Reading([]), [row[None]]) for e, row in zip(examples, logits, strict=True)]
        scores = self.reported(problem.score(examples, predictions))
        return {"loss": targets.loss(logits)} | scores | {"temperature": temperature}


def _with_output(params: Params, last: LinearModel) -> Params:
    return with_head(params, head_of(params) | {"output": last._asdict()})


def _sample(problem: TextProblem, examples: Sequence[Example]) -> list[int]:
    """The numbers of at most `MOST_EXAMPLES`, evenly spread over the labels."""
    if len(examples) <= MOST_EXAMPLES:
        return list(range(len(examples)))
    order = [number for group in _groups_by_label(problem, examples) for number in group]
    return [order[place * len(order) // MOST_EXAMPLES] for place in range(MOST_EXAMPLES)]


def _groups_by_label(problem: TextProblem, examples: Sequence[Example]) -> list[list[int]]:
    """The numbers of the examples of each text, with like labels side by side."""
    groups: dict[int, list[int]] = defaultdict(list)
    for number, example in enumerate(examples):
        groups[text_hash(" ".join(sorted(example.texts)))].append(number)
    return [groups[key] for key in sorted(groups, key=lambda key: (examples[groups[key][0]].label, key))]


def _folds(problem: TextProblem, examples: Sequence[Example]) -> list[np.ndarray]:
    """As many as make `ENOUGH_SCORED`. The only text of a label is in none, since no probe could then know it."""
    groups = _groups_by_label(problem, examples)
    texts = Counter(label for group in groups for label in problem.classes(examples[group[0]]))
    spared = [group for group in groups if all(texts[label] > 1 for label in problem.classes(examples[group[0]]))]
    folds = [np.concatenate(spared[first::FOLDS]) for first in range(min(FOLDS, len(spared)))]
    return [] if len(groups) == 1 else folds[: math.ceil(FOLDS * ENOUGH_SCORED / len(examples))]


def _cross_validated(x: Features, targets: Targets, folds: list[np.ndarray]) -> CrossValidation:
    """Of the setting whose calibrated loss is the lowest."""
    if not folds:
        return CrossValidation(False, USUAL_PENALTY, np.zeros(0, int), np.zeros((0, 0)))
    scored = np.concatenate(folds)
    penalties = PENALTIES if len(scored) >= FEWEST_TO_CHOOSE else {False: (USUAL_PENALTY,)}
    logits = defaultdict(list)
    for fold, whitened in product(folds, penalties):
        others = np.delete(np.arange(len(x)), fold)
        regressor = Regressor(x[others], targets.of(others), whitened)
        for penalty in penalties[whitened]:
            logits[whitened, penalty].append(regressor.fitted(penalty)(x[fold]))

    def loss(found: CrossValidation) -> float:
        return targets.of(scored).loss(found.logits / targets.of(scored).temperature(found.logits))

    return min((CrossValidation(*setting, scored, np.concatenate(some)) for setting, some in logits.items()), key=loss)


def _say_estimate(estimate: Record, metric: str, examples: int) -> None:
    found = f", and has {metric} {estimate[metric]:.1f} by cross-validation" if estimate else ""
    say(f"the head starts as a linear probe of {counted(examples, 'example')}{found}")
