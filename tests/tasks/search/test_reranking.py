"""Rerankers."""

import json

import numpy as np
import pytest

import tfm
from tests.collection import DOCUMENTS, QUERIES, write_collection
from tests.toy import assert_close, records
from tfm.flags import command_for
from tfm.running import job_of

TEXTS = list(DOCUMENTS.values())
ROWS = [(query, TEXTS[n], TEXTS[n - 6], TEXTS[n - 12]) for n, query in enumerate(QUERIES.values())]
EXACT = {"dropout": 0.0, "dtype": "float32", "log_every": 1}


@pytest.fixture(scope="module")
def reranker(encoder):
    rows = [(query, "oak " + match, *negatives) for query, match, *negatives in ROWS[10:]]
    return tfm.finetune("rerank", encoder, rows, rows, steps=40, learning_rate=0.01, eval_every=40, length=16, **EXACT)


def scores_of(model, query, texts):
    return np.array([one["score"] for one in model.predict([(query, text) for text in texts])])


def test_it_learns_and_ranks_by_its_scores(reranker):
    assert records(reranker.folder)[-1]["valid_mrr"] == 100
    scores, found = scores_of(reranker, "ant red", TEXTS), reranker.rank("ant red", TEXTS)
    assert [one["index"] for one in found] == np.argsort(-scores, kind="stable").tolist()
    assert [one["score"] for one in found] == sorted(scores, reverse=True)
    assert reranker.rank("ant red", []) == []
    ranks = np.array([np.sum((x := scores_of(reranker, row[0], row[1:])) >= x[0]) for row in ROWS])
    assert reranker.evaluate(ROWS)["mrr"] == pytest.approx(100 * np.mean(1 / ranks))


def test_only_the_best_documents_are_reranked(reranker, encoder, tmp_path):
    beir, orders = write_collection(tmp_path), []
    for options in {}, {"rerank": reranker.folder, "rerank_top": 4}:
        scores = encoder.evaluate(beir=beir, predictions=tmp_path / "p.jsonl", **options)
        orders.append(
            [one["text"] for one in json.loads((tmp_path / "p.jsonl").read_text().split("\n")[0])["predicted"]]
        )
    before, after = orders
    assert after == [before[one["index"]] for one in reranker.rank(QUERIES["q00"], before[:4])] + before[4:]
    assert scores["before_reranking"].items() <= encoder.evaluate(beir=beir).items()
    with pytest.raises(tfm.UserError, match="is a reranker; give a model of embeddings"):
        reranker.evaluate(beir=beir)
    with pytest.raises(tfm.UserError, match="--rerank needs a model that gives one score"):
        encoder.evaluate(beir=beir, rerank=encoder)


def test_its_export_opens_again_and_training_goes_on_from_its_head(reranker, tmp_path):
    reranker.export(tmp_path / "out")
    start = tfm.load(tmp_path / "out")
    assert start.task == "rerank"
    assert_close(scores_of(start, "ant", TEXTS), scores_of(reranker, "ant", TEXTS))
    model = tfm.finetune("rerank", start, ROWS, ROWS, steps=1, batch_size=128, **EXACT)
    logits = np.array([scores_of(start, row[0], row[1:]) for row in ROWS]) * [1, -1, -1]
    assert records(model.folder)[1]["loss"] == pytest.approx(np.logaddexp(0, -logits).mean(), rel=1e-4)


def test_pairs_alone_get_negatives_that_it_does_not_take_for_better_matches(reranker, encoder, tmp_path):
    pairs = [row[:2] for row in ROWS]
    job = job_of(command_for("rerank", {"model": reranker, "train": pairs, "out": tmp_path}))
    for query, *texts in (example.texts for example in job.task.examples):
        match, *negatives = scores_of(reranker, query, texts)
        assert len(negatives) == 3
        assert np.all(np.diff([max(match, 0), *negatives]) <= 1e-5)
    with pytest.raises(tfm.UserError, match="has no negatives"):
        tfm.finetune("rerank", encoder, pairs, mine=0)


@pytest.mark.peers
def test_cross_encoder_gives_its_exports_scores(reranker, tmp_path):
    from sentence_transformers import CrossEncoder

    reranker.export(tmp_path)
    texts = [*TEXTS, " ".join(TEXTS)]
    assert_close(
        CrossEncoder(str(tmp_path)).predict([("ant", text) for text in texts]), scores_of(reranker, "ant", texts)
    )
