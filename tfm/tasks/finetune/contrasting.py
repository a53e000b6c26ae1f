"""A few steps that draw the texts of each class together before a probe is fitted: SetFit (Tunstall et al. 2022).

A handful of examples makes many pairs. But they move a sentence embedder's vectors far, which does harm where it tells
the classes apart well already, or where they are many.
"""

import contextlib
from dataclasses import fields, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfm.data.datasets.batches import training_batches
from tfm.data.datasets.windows import WindowBatch
from tfm.inference.headed import Headed, Logits, head_of, with_head
from tfm.inference.network import HeadShape
from tfm.layers.linear import einsum
from tfm.runtime.console import say
from tfm.runtime.devices import Params, of_all_devices
from tfm.runtime.target import Target
from tfm.tasks.finetune.task import FinetuningTask
from tfm.training.config import TrainingConfig
from tfm.training.evaluation import Sums
from tfm.training.optimizers import learning_rate
from tfm.training.step import Stepper

STEPS = 20
MOST_CLASSES, FEWEST_A_CLASS = 4, 4


class ContrastiveTask(FinetuningTask):
    """Its model gives each text's mean vector."""

    def init(self, key: Array) -> Params:
        return self.model.init(key)

    def weights(self, batch: WindowBatch) -> Sums:
        return super().weights(batch) | {
            "loss": jnp.sum(batch.valid) * jnp.sum(of_all_devices(jnp.asarray(batch.valid)))
        }

    def loss(self, logits: Logits, batch: WindowBatch) -> Float[Array, ""]:
        """The squared error of each pair's cosine, which should be 1 within a class and 0 between two."""
        vectors = logits.reshape(-1, logits.shape[-1])
        vectors *= jax.lax.rsqrt(jnp.square(vectors).sum(axis=-1, keepdims=True) + 1e-12)
        classes, valid = jnp.ravel(batch.targets), jnp.ravel(batch.valid)
        cosines = einsum("af,bf->ab", vectors, of_all_devices(vectors))
        is_same = classes[:, None] == of_all_devices(classes)
        is_pair = valid[:, None] & of_all_devices(valid)
        return jnp.sum(jnp.square(cosines - is_same) * is_pair)


def contrasted(task: FinetuningTask, params: Params, training: TrainingConfig, target: Target) -> Params:
    """With the backbone after those steps, and the head as it was."""
    say(f"the model first takes {STEPS} steps that draw the texts of each class together")
    shared: dict[str, Any] = {field.name: getattr(task, field.name) for field in fields(FinetuningTask)}
    model = Headed.of(task.model.backbone, HeadShape("vector", pooling="mean"))
    config = replace(training, steps=STEPS, warmup_steps=STEPS // 10, accumulate=None, average=0)
    stepper = Stepper(ContrastiveTask(**shared | dict[str, Any](model=model, adversarial=0.0)), config, target)
    with stepper.compiling():
        state = stepper.new_state(with_head(params, {}))
    process = {"process": jax.process_index(), "processes": jax.process_count()}
    batches = training_batches(task.train, stepper.batch_rows, stepper.row_multiple, config.seed, **process)
    with contextlib.closing(batches):
        for step in range(1, STEPS + 1):
            state, _ = stepper.update(state, next(batches), learning_rate(config, step, STEPS))
    return with_head(stepper.layout.to_host(state["params"]), head_of(params))
