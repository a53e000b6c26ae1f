"""Hard negatives, and short vectors."""

import math

import numpy as np
import pytest
from scipy.special import logsumexp

import tfm
from tests.collection import DOCUMENTS, JUDGEMENTS, QUERIES, write_collection
from tests.toy import records
from tfm.data.readers.beir import Document
from tfm.data.readers.examples import Example
from tfm.flags import command_for
from tfm.inference.lines import Lines
from tfm.running import job_of
from tfm.tasks.search.mining import near_misses
from tfm.tasks.search.retrievers import Lexical
from tfm.training.progress import Progress

PAIRS = list(zip(QUERIES.values(), DOCUMENTS.values(), strict=True))
EXACT = {"dropout": 0.0, "dtype": "float32", "log_every": 1}


def task_of(out, **flags):
    return job_of(command_for("embed", {"out": out, **flags})).task


def test_negatives_are_the_nearest_that_are_clearly_below_the_match_and_never_judged(encoder, tmp_path):
    also = [(f"q{a}{b}", f"d{a}{(b + 1) % 5}", 2) for a in range(5) for b in range(5)]
    beir = write_collection(tmp_path / "beir", judgements=JUDGEMENTS + also)
    task = task_of(tmp_path / "run", model=encoder, beir=beir, mine=2)
    texts = list(DOCUMENTS.values())
    vectors = encoder.embed(texts, normalize=True)
    for query, match, *negatives in (example.texts for example in task.examples):
        cosines = dict(zip(texts, vectors @ encoder.embed([query], normalize=True)[0], strict=True))
        judged = {DOCUMENTS[d] for q, d, _ in JUDGEMENTS + also if QUERIES[q] == query}
        below = [text for text in texts if cosines[text] < 0.95 * cosines[match] and text not in judged]
        assert negatives == sorted(below, key=cosines.get, reverse=True)[:2]
    assert any(len(example.texts) == 4 for example in task.examples)
    assert {e.texts[0] for e in task.examples}.isdisjoint(e.texts[0] for e in task.valid_examples)


def test_a_tables_held_out_texts_are_never_negatives_and_mining_is_cached(encoder, tmp_path, capsys):
    first, second = (task_of(tmp_path, model=encoder, train=PAIRS, mine=9) for _ in range(2))
    trained_on = {text for example in first.examples for text in example.texts}
    assert trained_on.isdisjoint(example.texts[1] for example in first.valid_examples)
    assert first.examples == second.examples
    assert capsys.readouterr().err.count("mining 9 hard negatives") == 1


def test_a_near_copy_of_the_match_is_no_negative(encoder):
    match = "the oak and the elm and the ash stand in the fog by the red wall"
    texts = [match.upper(), match + " too", "oak bee", "Oak  bee", "", "ant"]
    corpus = [Document(str(n), text, "") for n, text in enumerate(texts)]
    lexical = Lexical(encoder.tokenizer, ["oak"], texts)
    (found,) = near_misses(lexical, [Example(("oak", match))], corpus, 3, below_match=False)
    assert [" ".join(text.lower().split()) for text in found] == ["oak bee", "ant"]


def test_bm25_is_its_formula(encoder):
    texts = ["oak oak elm", "oak", "ant bee"]
    lexical = Lexical(encoder.tokenizer, ["Oak elm"], texts)
    found = lexical.similarities(lexical.queries(Lines(["Oak elm"])), lexical.documents(Lines(texts)))

    def term(having, count, length):
        return math.log(1 + (3 - having + 0.5) / (having + 0.5)) * count * 2.5 / (count + 1.5 * (0.25 + 0.375 * length))

    assert found[0] == pytest.approx([term(2, 2, 3) + term(1, 1, 3), term(2, 1, 1), 0], abs=1e-6)


def test_matryoshka_averages_the_loss_over_sizes_with_every_negative(encoder, tmp_path):
    rows = [(*PAIRS[0], "ant", "bee", "fly"), (*PAIRS[7], "moth"), PAIRS[13]]
    model = tfm.finetune("embed", encoder, rows, rows, steps=1, matryoshka=[4], **EXACT)
    candidates = [row[1] for row in rows] + [text for row in rows for text in row[2:]]
    losses = []
    for size in None, 4:
        sides = (encoder.embed(side, dimensions=size, normalize=True) for side in ([r[0] for r in rows], candidates))
        logits = 20 * np.inner(*sides)
        losses += list(logsumexp(logits, axis=1) - np.diag(logits))
    validated, trained, _ = records(model.folder)
    assert [validated["valid_loss"], trained["loss"]] == pytest.approx([np.mean(losses)] * 2, rel=1e-4)
    with pytest.raises(tfm.UserError, match="--matryoshka must be at most"):
        tfm.finetune("embed", encoder, rows, rows, matryoshka=[4, 1000])


def test_a_later_step_that_is_worse_by_chance_is_the_best_if_it_beats_the_start(encoder, tmp_path):
    job = job_of(command_for("embed", {"out": tmp_path, "model": encoder, "train": PAIRS, "valid": PAIRS}))
    _, baseline = job.task.begin(job.params, 8)
    progress, steps = Progress.at_start(baseline, job.spec.training), []
    for progress.step, gain in enumerate([-1, 30, 29, 5], 1):
        progress.note_scores({"loss": 1.0, "mrr": baseline.metrics["mrr"] + gain}, job.spec.training)
        steps.append(progress.best_step)
    assert steps == [0, 2, 3, 3]


@pytest.mark.slow
def test_a_run_on_a_corpus_is_repeated_and_refuses_another_corpus(encoder, tmp_path, command):
    beir = write_collection(tmp_path / "beir")
    first = ["finetune", "embed", "--model", encoder.folder, "--beir", beir, "--out", tmp_path / "a"]
    assert command(*first, "--mine", 1, "--matryoshka", 8, 4, "--steps", 2)[0] == 0
    assert command("finetune", "embed", "--config", tmp_path / "a", "--out", tmp_path / "b")[0] == 0
    assert records(tmp_path / "a")[-1]["valid_loss"] == records(tmp_path / "b")[-1]["valid_loss"]
    write_collection(beir, DOCUMENTS | {"new": "oak ant"})
    assert "different training data" in command(*first, "--steps", 4)[2]
