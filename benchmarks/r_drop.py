"""`tfm train` with R-Drop (Liang et al. 2021): `python -m benchmarks.r_drop ALPHA FLAGS...`.

Each batch goes through the model twice, with different dropout, and the loss also pulls the two predictions together.
The run does not record ALPHA, so give each one its own --out.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

from tfm.cli.main import main
from tfm.tasks.translate import runs
from tfm.tasks.translate.task import TranslationTask


class RDropTask(TranslationTask):
    alpha: float

    def sums(self, params, batch, training):
        if not training:
            return super().sums(params, batch, training)
        model, smoothing = self.module.bind(params), self.label_smoothing

        def log_probs(seeds):
            states = model.decode(batch.target, model.encode(batch.source, seeds), seeds)
            logits = model.operations.affine(
                states.reshape(-1, states.shape[-1]), model.embedding.table.T, None, model.dtype
            )
            return jax.nn.log_softmax(logits)

        def entropy(found):
            wanted = jnp.take_along_axis(found, batch.labels.reshape(-1, 1), axis=1)[:, 0]
            return -(1 - smoothing) * wanted - smoothing * found.mean(axis=-1)

        a, b = log_probs(batch.seeds), log_probs(batch.seeds + np.uint32(1))
        divergence = ((jnp.exp(a) - jnp.exp(b)) * (a - b)).sum(axis=-1) / 2  # the mean of KL's two directions
        losses = (entropy(a) + entropy(b) + self.alpha * divergence) / 2
        return {"loss": jnp.sum(losses * (batch.target.segment_ids.ravel() > 0))}


if __name__ == "__main__":
    RDropTask.alpha, runs.TranslationTask = float(sys.argv[1]), RDropTask
    sys.exit(main(["train", *sys.argv[2:]]))
