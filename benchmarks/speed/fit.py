"""The time of a step of `tfm.fit`, against an Optax loop that is written by hand: BERT `tiny`, the same loss, AdamW."""

import argparse
import json
import statistics
import tempfile
import time
from functools import partial

import jax
import numpy as np
import optax

import tfm
from benchmarks.sides import cpu_name

ROWS, LENGTH, MASKED, RATE = 32, 128, 20, 1e-4
WARM_STEPS, STEPS = 10, 30
MODEL = tfm.Bert(tfm.BertConfig.preset("tiny").updated({"vocab_size": 8000}))


def logits_of(model, tokens, seeds):
    return model.token_logits(model(tokens, seeds=seeds)[:, :MASKED])


def loss(params, batch, seeds):
    logits = MODEL.apply(params, batch["tokens"], seeds, method=logits_of)
    sums = optax.softmax_cross_entropy_with_integer_labels(logits, batch["labels"]).sum(axis=1)
    return {"loss": (sums, np.full(len(sums), MASKED))}


@partial(jax.jit, donate_argnums=(0, 1))
def step(params, state, batch, seeds):
    def mean(params):
        sums, weights = loss(params, batch, seeds)["loss"]
        return sums.sum() / weights.sum()

    value, gradients = jax.value_and_grad(mean)(params)
    updates, state = optax.adamw(RATE).update(gradients, state, params)
    return optax.apply_updates(params, updates), state, value


def by_hand(params, data) -> float:
    """Seconds a step. Its batches are slices, so loading is free."""
    params = jax.device_put(params)
    state = optax.adamw(RATE).init(params)
    for n in range(WARM_STEPS + STEPS):
        if n == WARM_STEPS:
            jax.block_until_ready(params)
            started = time.perf_counter()
        rows = np.s_[n * ROWS : (n + 1) * ROWS]
        batch = jax.tree.map(lambda x, rows=rows: x[rows], data)
        params, state, _ = step(params, state, batch, np.arange(rows.start, rows.stop, dtype=np.uint32))
    jax.block_until_ready(params)
    return (time.perf_counter() - started) / STEPS


def by_fit(params, data) -> float:
    """Seconds a step, between its first line of metrics and its last."""
    examples = [jax.tree.map(lambda x, n=n: x[n], data) for n in range(len(data["labels"]))]
    times = []
    options = {"steps": WARM_STEPS + STEPS, "log_every": WARM_STEPS, "learning_rate": RATE, "optimizer": optax.adamw}
    with tempfile.TemporaryDirectory() as out:
        tfm.fit(loss, params, examples, out=out, callbacks=[lambda _: times.append(time.perf_counter())], **options)
    return (times[-1] - times[0]) / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    ids = np.random.default_rng(0).integers(MODEL.config.vocab_size, size=(ROWS * (WARM_STEPS + STEPS), LENGTH))
    data = {"tokens": tfm.Tokens.pad(ids), "labels": ids[:, :MASKED]}
    init = jax.jit(partial(MODEL.init, method=logits_of))
    params = jax.device_get(init(jax.random.key(0), tfm.Tokens.pad(ids[:1]), None))
    turns = [(by_fit(params, data), by_hand(params, data)) for _ in range(parser.parse_args().turns)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    ratios = sorted(a / b for a, b in turns)
    report = {"cpu": cpu_name(), "fit_seconds": ours, "hand_seconds": theirs, "ratio": statistics.median(ratios)}
    print(json.dumps(report | {"range": [ratios[0], ratios[-1]]}))


if __name__ == "__main__":
    main()
