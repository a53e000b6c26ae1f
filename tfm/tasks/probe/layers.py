"""How much each layer of a frozen model knows of a labelled file: a linear model on its states."""

import random
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tfm.data.readers.examples import Example
from tfm.errors import UserError
from tfm.runtime.console import counted, say
from tfm.runtime.extras import require
from tfm.tasks.finetune.problem import Problem
from tfm.tasks.finetune.sources import LabelledSources, split
from tfm.tasks.pretraining.model import Pretrained
from tfm.viz.curves import plot_layer_scores

PROBED = ("classify", "regress", "tag")


@dataclass(frozen=True)
class LayerScores:
    metric: str
    scores: list[float]  # the embeddings', then each layer's

    def plot(self) -> Figure:
        return plot_layer_scores(self.scores, self.metric)


def score_layers(
    problem_type: type[Problem], encoder: Pretrained, data: LabelledSources, examples: int, seed: int
) -> LayerScores:
    require("sklearn", "sklearn", "a probe")
    kind, (train, valid, columns) = problem_type.name, data
    if kind not in PROBED or examples < 2:
        raise UserError(f"a probe takes one of {', '.join(PROBED)}, and --examples of 2 or more")
    given, metadata = problem_type.training_examples(train, columns)
    if metadata.get("multi_label"):
        raise UserError(f"a probe takes one label for each example, and {given[0].source} has lists of them")
    problem = problem_type(metadata, problem_type.Options(), encoder.tokenizer, encoder.length)
    fitted, scored = (_sample(part, examples, seed) for part in split(problem, given, valid, columns))
    labels = [label for example in fitted for label in (example.label if kind == "tag" else [example.label])]
    if len(set(labels)) == 1:
        raise UserError(f"the sample of {len(fitted):,} examples has one label only; raise --examples")
    scores = []
    for x, x_scored in zip(_features(encoder, kind, fitted), _features(encoder, kind, scored), strict=True):
        guesses = _linear_model(kind).fit(x, labels).predict(x_scored)
        scores.append(_score(problem, scored, guesses))
        say(f"layer {len(scores) - 1}: {problem.metrics[0]} {scores[-1]:.1f}")
    return LayerScores(problem.metrics[0], scores)


def _sample(examples: list[Example], most: int, seed: int) -> list[Example]:
    if len(examples) <= most:
        return examples
    say(f"using {most:,} of the {counted(len(examples), 'example')} in {examples[0].source}; --examples takes more")
    return random.Random(seed).sample(examples, most)


def _features(encoder: Pretrained, kind: str, examples: list[Example]) -> list[np.ndarray]:
    """Of each layer. A pair is its two texts' vectors, their product and their distance."""
    layers = range(encoder.network.in_jax("give the states of each layer").config.layers + 1)
    if kind == "tag":
        words = encoder.embed_words([example.texts for example in examples], layers=layers)
        return np.split(np.concatenate(words), len(layers), axis=1)
    sides = zip(*(example.texts for example in examples), strict=True)
    vectors = [np.split(encoder.embed(texts, layers=layers, pooling="mean"), len(layers), axis=1) for texts in sides]
    if len(vectors) == 1:
        return vectors[0]
    return [np.hstack([a, b, a * b, np.abs(a - b)]) for a, b in zip(*vectors, strict=True)]


def _linear_model(kind: str) -> Any:
    from sklearn import linear_model, pipeline, preprocessing

    if kind == "regress":
        last = linear_model.RidgeCV(np.logspace(-1, 5, 7))
    else:
        last = linear_model.LogisticRegression(C=0.1, max_iter=1000, tol=1e-3)
    return pipeline.make_pipeline(preprocessing.StandardScaler(), last)


def _score(problem: Problem, examples: list[Example], guesses: np.ndarray) -> float:
    if problem.name == "tag":
        sentences = np.split(guesses, np.cumsum([len(example.texts) for example in examples])[:-1])
        predictions = [{"tags": tags.tolist()} for tags in sentences]
    else:
        predictions = [
            {"label": guess, "score": guess if problem.name == "regress" else 1} for guess in guesses.tolist()
        ]
    return problem.score(examples, predictions)[problem.metrics[0]] or 0.0
