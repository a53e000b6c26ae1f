"""What each fast twin gains on a CPU: a job's time without it, over its time with it.

    python -m benchmarks.speed.twins --run RUN --lines val.en [JOB ...]

RUN is a `tiny` translator of Multi30k. The sides of a job take turns in one process, after a call that compiles. A
figure is the median of the turns' ratios, with their quartiles.
"""

import argparse
import contextlib
import math
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import optax

import tfm
from tfm.data.tokenizers.lexicon import spelling
from tfm.decoding import cache, pool
from tfm.kernels.choice import CPU
from tfm.kernels.cpu_attention import cpu_attend
from tfm.layers.attention import KeyValues
from tfm.layers.convolution import highest_responses
from tfm.layers.embedding import vocabulary_loss
from tfm.layers.linear import affine
from tfm.layers.norm import layer_norm
from tfm.layers.operations import Operations
from tfm.layers.stack import states_at
from tfm.models.elmo import Elmo, ElmoConfig
from tfm.runtime.allocator import keep_freed_memory
from tfm.runtime.devices import over_rows, replicated
from tfm.runtime.process import keep_compiled_programs, use_each_core
from tfm.runtime.target import ROWS, Target
from tfm.tasks.translate import searcher
from tfm.training.config import TrainingConfig
from tfm.training.optimizers import stock_optimizer

Side = Callable[[], object]
ALL = "all"  # the side that has every twin
T5 = "google-t5/t5-small"

# The plain functions that each file of `tfm/kernels` has twins of.
PLAIN = {
    "cpu_attention": [tfm.attend],
    "linear": [affine],
    "norm": [layer_norm],
    "vocabulary_loss": [vocabulary_loss],
    "last_block": [states_at],
    "convolution": [highest_responses],
}


def random_tokens(rows: int, length: int, texts: int, vocab_size: int) -> tfm.Tokens:
    ids = np.random.default_rng(0).integers(vocab_size, size=(rows, texts, length // texts))
    return tfm.Tokens.pack(list(ids), length)


def random_params(init: Callable[[Any], Any]) -> Any:
    rng, shapes = np.random.default_rng(0), jax.eval_shape(init, jax.random.key(0))
    return replicated(jax.tree.map(lambda x: np.float32(rng.normal(0, 0.05, x.shape)), shapes))


def translator_loss(model: tfm.Seq2Seq, tokens: tfm.Tokens, seeds: Any) -> Any:
    return model.loss(tokens, tokens, tokens.ids, 0.1, seeds)


def bert_loss(model: tfm.Bert, tokens: tfm.Tokens, seeds: Any) -> Any:
    """With the 30% of masked tokens that the small presets have."""
    rows, length = tokens.ids.shape
    masked = np.tile(np.linspace(0, length - 1, math.ceil(0.3 * length), dtype=int), (rows, 1))
    states = model.features(tokens, tokens.segment_ids % 2, seeds, masked)
    return model.token_loss(states, tokens.ids[:, masked[0]], np.ones(masked.shape, np.float32))


def elmo_loss(model: Elmo, tokens: tfm.Tokens, seeds: Any) -> Any:
    return sum(model.losses(tokens, tokens.ids[..., 0], tokens.ids[..., 0], seeds))


def training_step(module: Any, loss: Callable[..., Any], tokens: tfm.Tokens) -> Side:
    """The gradient on every device, and Muon's update."""
    mesh = Target.here().mesh
    optimizer = stock_optimizer(TrainingConfig(steps=1, optimizer="muon"), mesh)
    batch = tokens, np.arange(len(tokens.ids), dtype=np.uint32)
    params = random_params(lambda key: module.init(key, *batch, method=loss))
    state = jax.jit(optimizer.init)(params)

    def gradients(params: Any, batch: Any) -> Any:
        return jax.lax.psum(jax.grad(partial(module.apply, method=loss))(params, *batch), ROWS)

    @jax.jit
    def step(params: Any, state: Any, batch: Any) -> Any:
        updates, state = optimizer.update(over_rows(gradients, mesh, summed=True)(params, batch), state, params, 1e-3)
        return optax.apply_updates(params, updates), state

    return lambda: jax.block_until_ready(step(params, state, batch))


def without_each(twins: list[str]) -> dict[str, Operations]:
    fast = CPU.using({tfm.attend: cpu_attend})
    return {ALL: fast} | {twin: fast.using({plain: plain for plain in PLAIN[twin]}) for twin in twins}


def training(module: Any, loss: Callable[..., Any], tokens: tfm.Tokens, twins: list[str]) -> dict[str, Side]:
    sides = without_each(twins)
    return {name: training_step(module.clone(operations=some), loss, tokens) for name, some in sides.items()}


def train_translator(dtype: str) -> dict[str, Side]:
    module = tfm.Seq2Seq(tfm.Seq2SeqConfig.preset("tiny"), dtype)
    tokens = random_tokens(36, 56, 4, module.config.vocab_size)
    return training(module, translator_loss, tokens, ["linear", "norm", "vocabulary_loss"])


def train_bert(dtype: str, length: int, twins: list[str]) -> dict[str, Side]:
    module = tfm.Bert(replace(tfm.BertConfig.preset("tiny"), max_length=length), dtype)
    tokens = random_tokens(2048 // length, length, 1, module.config.vocab_size)
    return training(module, bert_loss, tokens, twins)


def train_elmo(dtype: str) -> dict[str, Side]:
    module, rng = Elmo(ElmoConfig(), dtype), np.random.default_rng(0)
    tokens = random_tokens(64, 64, 1, module.config.vocab_size)
    spelled = [(word, *spelling(str(rng.integers(10**6)))) for word in tokens.ids.flat]
    tokens = tokens._replace(ids=np.int32(spelled).reshape(64, 64, -1))
    return training(module, elmo_loss, tokens, ["convolution"])


def classify() -> dict[str, Side]:
    """The states that a classifier reads: that of each text's first token."""
    module = tfm.Bert(tfm.BertConfig.preset("tiny"))
    batch = random_tokens(32, 128, 4, module.config.vocab_size), np.tile(np.arange(0, 128, 32), (32, 1))
    params = random_params(module.init_body)

    def side(module: tfm.Bert) -> Side:
        def features(params: Any, batch: Any) -> Any:
            tokens, indices = batch
            return module.apply(params, tokens, None, None, indices, method="features")

        compiled = jax.jit(over_rows(features, Target.here().mesh))
        return lambda: compiled(params, batch).block_until_ready()

    return {name: side(module.clone(operations=some)) for name, some in without_each(["last_block"]).items()}


def sorted_likeliest(logits: Any, k: int, never: np.ndarray) -> Any:
    log_probs = jax.nn.log_softmax(logits.reshape(-1, len(never)))
    found = jax.lax.top_k(jax.numpy.where(never, -np.inf, log_probs), k)
    return [x.reshape(*logits.shape[:-1], k) for x in found]


def extended_plainly(writer: cache.Writer, new: KeyValues) -> KeyValues:
    return jax.tree.map(
        partial(jax.lax.dynamic_update_slice_in_dim, start_index=writer.offset, axis=1), writer.stored, new
    )


# What to set, and to which value, for a search to do without each piece of its tuning.
TURNED_OFF = {
    ALL: [],
    "pool": [(searcher, "WIDEST_POOLED_BEAM", 0)],
    "refilling": [(pool, "GROUPS", 1)],
    "likeliest": [(searcher, "likeliest", sorted_likeliest)],
    "cache's layout": [(cache.HeadsFirst, "of", lambda plain: plain), (cache.Writer, "extended", extended_plainly)],
    "short cache": [(searcher, "SPARE_STEPS", 10**6)],
    "encoding ahead": [(searcher, "ENCODED_TOKENS", 1)],
    "small pool": [(searcher, "SMALL", 0)],
    "short queue": [(searcher, "SHORT_QUEUE", 4)],
    "encoded shares": [(searcher, "ENCODED_SHARES", (1,))],
    "large pool": [(searcher, "LARGE_POOL", 1)],
}


def translate(name: str, lines: list[str], pieces: list[str], **options: Any) -> dict[str, Side]:
    def side(piece: str) -> Side:
        model = tfm.load(name)  # each has its own compiled programs

        def run() -> object:
            with contextlib.ExitStack() as patches:
                for patch in TURNED_OFF[piece]:
                    patches.enter_context(mock.patch.object(*patch))
                return model.translate(lines, **options)

        return run

    return {piece: side(piece) for piece in (ALL, *pieces)}


def race(job: str, sides: dict[str, Side], turns: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for side in sides.values():
        side()
    for turn in range(turns):
        for name in reversed(sides) if turn % 2 else sides:
            seconds[name].append(timeit.timeit(sides[name], number=1))
    with_all = seconds.pop(ALL)
    for name, without in seconds.items():
        low, median, high = np.quantile(np.divide(without, with_all), [0.25, 0.5, 0.75])
        print(f"| {job} | {name} | {median:.2f} ({low:.2f}–{high:.2f}) |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="All of them, if none is named.")
    parser.add_argument("--run", required=True)
    parser.add_argument("--lines", type=Path, required=True, help="English sentences.")
    parser.add_argument("--dtype", default="bfloat16", help="Of training.")
    parser.add_argument("--turns", type=int, default=15)
    given = parser.parse_args()
    lines = given.lines.read_text(encoding="utf-8").splitlines()
    jobs = {
        "translator": partial(train_translator, given.dtype),
        "bert": partial(train_bert, given.dtype, 128, ["linear", "norm", "vocabulary_loss", "last_block"]),
        "long-rows": partial(train_bert, given.dtype, 512, ["cpu_attention"]),
        "elmo": partial(train_elmo, given.dtype),
        "classify": classify,
        "search": partial(
            translate, given.run, lines, ["pool", "refilling", "likeliest", "cache's layout", "short cache"]
        ),
        "greedy": partial(translate, given.run, lines, ["encoding ahead"], beam=1),
        "shortlist": partial(translate, given.run, lines, ["small pool"], shortlist=True),
        "few-lines": partial(translate, given.run, lines[:32], ["short queue"]),
        "t5": partial(
            translate, T5, lines, ["large pool", "encoded shares"], beam=1, prefix="translate English to German:"
        ),
    }
    if not set(given.jobs) <= set(jobs):
        parser.error(f"the jobs are {', '.join(jobs)}")
    keep_freed_memory()
    keep_compiled_programs()
    use_each_core()
    for job in given.jobs or jobs:
        race(job, jobs[job](), given.turns)


if __name__ == "__main__":
    main()
