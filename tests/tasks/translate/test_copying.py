"""What a run learns of markup: its common tags are pieces, and an augmentation teaches it to copy."""

import re

import numpy as np
import pytest

import tfm
from tests.toy import QUICK, assert_same, job_for, toy_pairs

ROOMY = QUICK | {"vocab_size": 600}


def shouted_pairs(count, seed=0):
    return [(source, source.upper()) for source, _ in toy_pairs(count, seed)]


def texts_of(tokenizer, tokens):
    rows = zip(tokens.ids, tokens.segment_ids, strict=True)
    return [tokenizer.decode(ids[segments == n]) for ids, segments in rows for n in range(1, segments.max() + 1)]


def test_an_altered_pair_is_still_a_translation_and_a_function_of_its_seed(tmp_path):
    task = job_for("translate", tmp_path, pairs=shouted_pairs(1000), copying=0.5, **ROOMY).task
    tokenizer, rows = task.segmenter.tokenizer, np.arange(20)
    batch = task.train.batch(rows, rows.astype(np.uint32))
    assert_same(task.train.batch(rows, rows.astype(np.uint32)), batch)
    sources = texts_of(tokenizer, batch.source)
    targets = texts_of(tokenizer, batch.target._replace(ids=batch.labels))
    assert ["".join(re.sub("[⟪⟫]", "", text).upper().split()) for text in sources] == [
        x.replace(" ", "").upper() for x in targets
    ]
    assert min(sum(mark in text for text in sources) for mark in "⟦⟪") > 5


@pytest.mark.slow
def test_a_run_keeps_its_markup_whole_and_learns_to_copy():
    pairs = shouted_pairs(1000) + [(f"<b>{a[:-1]}</b> %s.", f"<b>{b[:-1]}</b> %s.") for a, b in shouted_pairs(300, 1)]
    model = tfm.train(
        pairs=pairs, steps=800, learning_rate=0.01, dropout=0.0, copying=0.3, **ROOMY | {"log_every": 400}
    )
    assert {"<b>", "</b>", "%s"} <= set(model.tokenizer.pieces(model.tokenizer.encode(pairs[-1][0])))
    unaided = model.translate(["<b>big cat</b> %s.", "red ⟦1⟧ fish.", "red ⟪ DOG⟫ fish."], markup="none")
    assert unaided == ["<b>BIG CAT</b> %s.", "RED ⟦1⟧ FISH.", "RED DOG FISH."]
    found = model.translate(["<b>big cat</b> %s.", "red {x} one."], glossary={"one": "DOG"})
    assert found == ["<b>BIG CAT</b> %s.", "RED {x} DOG."]
