"""A language pair small enough to learn in seconds, and models small enough to compile in them."""

import json
import random

import jax
import numpy as np

import tfm
from tfm.catalogue import problem_named
from tfm.data.tokenizers.wordpiece import WordPiece
from tfm.flags import command_for
from tfm.inference.headed import Headed
from tfm.inference.model import Provenance
from tfm.models.bert import CLASSIC, HEADS, init_bert
from tfm.running import job_of
from tfm.runs.checksums import read_sealed, sealed
from tfm.runs.spec import TextLimits
from tfm.runtime.paths import as_path
from tfm.tasks.finetune.model import predictor_of

WORDS = {"red": "红", "blue": "蓝", "cat": "猫", "dog": "狗", "sees": "看", "big": "大", "fish": "鱼", "one": "一"}
SMALL = {"width": 32, "layers": 1, "heads": 2, "ffn_width": 64, "vocab_size": 310, "max_length": 32}
QUICK = SMALL | {"batch_tokens": 384, "optimizer": "adamw", "dtype": "float32", "log_every": 1, "valid_size": 20}


def toy_pairs(count, seed=0):
    rng = random.Random(seed)
    sentences = [rng.sample(list(WORDS), rng.randint(2, 5)) for _ in range(count)]
    return [(" ".join(words) + ".", "".join(WORDS[word] for word in words) + "。") for words in sentences]


def flags(options):
    return [text for name, value in options.items() for text in ("--" + name.replace("_", "-"), str(value))]


def records(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def settings(folder):
    return read_sealed(as_path(folder) / "config.json")


def write_settings(folder, settings):
    (as_path(folder) / "config.json").write_text(sealed(settings))


def job_for(task, out, target=None, **flags):
    """The job of a training command, before its first step."""
    return job_of(command_for(task, flags | {"out": out}), target)


def random_params(init):
    """No weight is 0 or 1, so that a misplaced bias or scale shows."""
    rng = np.random.default_rng(0)

    def draw(path, shape):
        return np.float32((path[-1].key == "scale") + 0.3 * rng.normal(size=shape.shape))

    return jax.tree.map_with_path(draw, jax.eval_shape(init, jax.random.key(0)))


def random_model(dtype="float32", **options):
    sizes = {"vocab_size": 23, "width": 16, "layers": 2, "heads": 2, "ffn_width": 24, "max_length": 16}
    model, token = tfm.Seq2Seq(tfm.Seq2SeqConfig(**sizes | options), dtype), tfm.Tokens.pad([[1]])
    return model, random_params(lambda key: model.init(key, token, token))


def assert_close(actual, expected, tolerance=1e-5):
    """Relative to the largest expected value in the whole tree."""
    scale = max(np.abs(leaf).max() for leaf in jax.tree.leaves(expected))
    assert scale > 0
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 0, tolerance * scale, equal_nan=False), actual, expected)


def assert_same(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


TOPICS = ["ant bee moth wasp fly", "oak elm pine birch ash", "red blue green pink grey", "rain snow wind fog hail"]


def toy_documents(count, seed=0):
    """Lists of sentences. A document keeps to one topic, and a sentence counts on through its topic's words."""
    rng = random.Random(seed)

    def sentence(words):
        start = rng.randrange(5)
        return " ".join((words * 3)[start : start + rng.randint(3, 7)]) + "."

    return [[sentence(TOPICS[n % 4].split()) for _ in range(rng.randint(2, 9))] for n in range(count)]


def write_documents(path, documents):
    path.write_text("\n\n".join(" ".join(sentences) for sentences in documents) + "\n", encoding="utf-8")
    return path


def random_encoder(folder, heads=HEADS, **options):
    """An `Encoder` with random weights, and a vocabulary for the toy documents."""
    tokenizer = WordPiece.train([*TOPICS, "Café 猫狗 don't"], True, 400)
    sizes = {"vocab_size": len(tokenizer), "width": 16, "layers": 2, "heads": 2, "ffn_width": 24, "max_length": 32}
    module = tfm.Bert(tfm.BertConfig(**sizes | CLASSIC | options))
    params = random_params(lambda key: init_bert(module, key, heads))
    return tfm.Encoder.assemble(tokenizer, module, params, TextLimits(32), Provenance(folder))


def problem_of(kind, metadata, tokenizer, length):
    return problem_named(kind).of(metadata, problem_named(kind).Options(), tokenizer, length)


def with_random_head(encoder, problem, draw=random_params):
    return predictor_of(encoder, problem, draw(Headed.of(encoder.module, problem.head_shape).init_head))


SMALL_KINDS = {
    "gpt": {"width": 32, "layers": 1, "heads": 2, "ffn_width": 64, "vocab_size": 330, "max_length": 32},
    "elmo": {"width": 32, "cells": 24, "filters": 16, "highways": 1, "length": 32},
    "word2vec": {"width": 16, "subsample": 0.0, "window": 2},
    "glove": {"width": 16, "window": 2, "min_count": 1},
}


def pretrain_toy(kind, folder, steps, **options):
    """On the toy documents, a line each. The text is beside the run, as text.txt."""
    text = write_documents(folder / "text.txt", toy_documents(200))
    options = {"batch_tokens": 512, "dtype": "float32", "out": folder / "run"} | SMALL_KINDS[kind] | options
    return tfm.pretrain(
        kind, text, steps=steps, **({"optimizer": "adamw"} if kind in ("gpt", "elmo") else {}) | options
    )
