"""Trains a translator further with R-Drop (Liang et al. 2021): python r_drop.py RUN SOURCE TARGET OUT."""

import sys

import jax
import jax.numpy as jnp
import optax

import tfm

ALPHA, LENGTH = 2, 32
run, sources, targets, out = sys.argv[1:]
model = tfm.load(run)
start, end = model.tokenizer.start_id, model.tokenizer.end_id


def row(ids):
    return jax.tree.map(lambda x: x[0], tfm.Tokens.pad([ids], LENGTH))


def loss(params, batch, seeds):
    """Each pair is read twice, with different dropout, and the two predictions are pulled together."""
    source, target, labels = batch
    a, b = (jax.nn.log_softmax(model.module.apply(params, source, target, seeds + n)) for n in (0, 1))
    entropy = sum(optax.softmax_cross_entropy_with_integer_labels(x, labels.ids) for x in (a, b)) / 2
    divergence = ((jnp.exp(a) - jnp.exp(b)) * (a - b)).sum(axis=-1) / 2
    real = target.segment_ids > 0
    return {
        "entropy_loss": ((entropy * real).sum(axis=1), real.sum(axis=1)),
        "divergence_loss": ((ALPHA / 2 * divergence * real).sum(axis=1), real.sum(axis=1)),
    }


with open(sources, encoding="utf-8") as a, open(targets, encoding="utf-8") as b:
    pairs = [[model.tokenizer.encode(line.strip()) for line in pair] for pair in zip(a, b, strict=True)]
examples = [(row([*s, end]), row([start, *t]), row([*t, end])) for s, t in pairs if max(len(s), len(t)) < LENGTH]
print(f"{len(pairs) - len(examples)} pairs are left out, since they have over {LENGTH} tokens")
params = tfm.fit(loss, model.params, examples, batch_size=64, learning_rate=5e-4)
model.with_params(params).save(out)
