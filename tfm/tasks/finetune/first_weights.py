"""The weights that fine-tuning starts from: the backbone's, and a head that is kept or else drawn."""

from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from tfm.data.readers.examples import Example, spelling
from tfm.inference.headed import head_of, with_head
from tfm.models.bert import HEADS, Bert
from tfm.models.heads import HEAD
from tfm.runs.parameters import completed, warn_if_untrained
from tfm.runs.spec import RunSpec
from tfm.runtime.console import listed, muted, say
from tfm.runtime.devices import Params
from tfm.tasks.finetune.model import Predictor
from tfm.tasks.finetune.problem import Metadata, Problem
from tfm.tasks.finetune.task import FinetuningTask

SCALING_SAMPLE = 256  # examples on which a kept head's outputs are measured


def first_params(start: Any, spec: RunSpec, task: FinetuningTask, examples: list[Example], resumes: bool) -> Params:
    problem, model, given = task.problem, task.model, start.params["params"]
    trained = ("--freeze", f"^{HEAD}/") if task.frozen else ("--trainable", spec.training.trainable)
    init = model.backbone.init_body
    body, fresh = completed(start.params, init, spec.training.seed, spare=(*HEADS, HEAD), identity=init)
    warn_if_untrained(fresh, *trained)
    if isinstance(start, Predictor):
        with muted(resumes):  # a run that resumes has a head of its own
            kept = head_to_keep(start.problem, problem, head_of(start.params))
        if kept is not None and "deviation" in problem.metadata and not resumes:
            kept = _standardised(kept, start, problem, examples)
        if kept is not None:
            return with_head(body, kept)

    head = problem.first_head(jax.jit(model.init_head)(jax.random.key(spec.training.seed)), task.train.windows)
    if getattr(model.head, "activation", None) == "tanh" and "pooler" in given:
        head["hidden"] = given["pooler"]
    elif "norm" in head and "masked_lm" in given:
        head |= {"hidden": given["masked_lm"]["transform"], "norm": given["masked_lm"]["norm"]}
    warn_if_untrained(flatten_dict({HEAD: head}, sep="/"), *trained)
    return with_head(body, head)


def may_take_mean(module: Any) -> bool:
    """Whether a new head for whole texts can read either the mean of their states or the first."""
    return isinstance(module, Bert) and not module.config.transform_in_heads


def has_suitable_head(old: Problem, head: str, metadata: Metadata) -> bool:
    """For a new problem: the same labels in any order, or one score for a text, or a span."""
    alike = all(old.metadata.get(name) == metadata.get(name) for name in ("multi_label", "layers"))
    order = _places(metadata.get("labels", []), old.metadata.get("labels", []))
    return old.head == head and alike and order is not None


def head_to_keep(old: Problem, new: Problem, head: Params) -> Params | None:
    had, wanted = (problem.metadata.get("labels", []) for problem in (old, new))
    order = _places(wanted, had)
    reads_alike = new.head == "vector" or old.metadata.get("pooling") == new.metadata.get("pooling")
    if not has_suitable_head(old, new.head, new.metadata) or not reads_alike:
        if head:
            labels = f" ({listed(had, 6)})" if had else ""
            say(f"the model's head for {old.name}{labels} does not suit these examples, so a new one takes its place")
        return None
    if new.head != "vector":
        say("the model has a head for these labels already, so training goes on from it")
    return head | {"output": jax.tree.map(lambda x: np.asarray(x)[..., order], head["output"])} if order else head


def _places(wanted: list[str], had: list[str]) -> list[int] | None:
    """Where each label is among those that a head has, if they are the same apart from their order and `spelling`."""
    for key in str, spelling:
        places = {key(label): place for place, label in enumerate(had)}
        if len(wanted) == len(had) and set(map(key, wanted)) == set(places):
            return [places[key(label)] for label in wanted]
    return None


def _standardised(head: Params, start: Predictor, problem: Any, examples: list[Example]) -> Params:
    """With its scores moved to the labels' mean and deviation. It ranks the examples as it did."""
    sample = examples[:: len(examples) // SCALING_SAMPLE + 1]
    predictions = problem.decisions(start.network, sample, problem.encode(sample), problem.options.batch_size)
    scores = np.array([problem.target(prediction["score"]) for prediction in predictions])
    labels = np.array([problem.target(example.label) for example in sample])
    scale = float((labels.std() or 1) / scores.std()) if scores.std() > 1e-4 else 1.0
    shift = float(labels.mean() - scale * scores.mean())
    output = head["output"]
    return head | {"output": {"kernel": output["kernel"] * scale, "bias": output["bias"] * scale + shift}}
