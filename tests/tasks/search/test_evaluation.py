"""Scoring a search of a whole corpus."""

import json
import math

import numpy as np
import pytest

import tfm
from tests import published
from tests.collection import DOCUMENTS, JUDGEMENTS, QUERIES, write_collection
from tests.published import edit
from tfm.data.readers.beir import Document
from tfm.metrics.retrieval import ranking_scores
from tfm.tasks.search import scanning


class Numbers:
    """A document's text is its score for each query."""

    def documents(self, texts):
        return np.array([json.loads(text) for text in texts], np.float32)

    def similarities(self, queries, documents):
        return documents[:, queries].T


def tied_search(seed, queries=20, documents=300):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 40, (documents, queries))
    corpus = [Document(str(n), json.dumps(row.tolist()), "") for n, row in enumerate(scores)]
    return scores, scanning.best_documents(Numbers(), np.arange(queries), corpus, [100] * queries)


def test_the_scores_of_a_ranking():
    scores = ranking_scores(["a", "b", "c", "d"], {"a": -1, "b": 1, "d": 2, "lost": 3})
    ndcg = (1 / math.log2(3) + 2 / math.log2(5)) / (3 + 2 / math.log2(3) + 1 / 2)
    assert scores == pytest.approx({"ndcg_at_10": 100 * ndcg, "recall_at_100": 200 / 3, "mrr_at_10": 50})
    assert set(ranking_scores(["a"], {"a": 0}).values()) == {0}


def test_a_search_in_chunks_keeps_what_sorting_everything_would(monkeypatch):
    monkeypatch.setattr(scanning, "CHUNK_DOCUMENTS", 70)
    monkeypatch.setattr(scanning, "MOST_SIMILARITIES", 70 * 3)
    scores, found = tied_search(0)
    assert found == [sorted(((x, str(n)) for n, x in enumerate(row)), reverse=True)[:100] for row in scores.T]


@pytest.mark.peers
def test_the_scores_are_pytrec_evals_with_ties_and_queries_that_have_no_match():
    import pytrec_eval

    (scores, found), rng = tied_search(1), np.random.default_rng(2)
    qrels = {str(q): {str(d): int(rng.integers(0, 1 + q % 4)) for d in rng.choice(320, 40)} for q in range(20)}
    run = {str(q): {str(n): float(x) for n, x in enumerate(row)} for q, row in enumerate(scores.T)}
    trec = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10", "recall.100", "recip_rank"}).evaluate(run)
    for query, some in enumerate(found):
        x = trec[str(query)]
        expected = 100 * np.array([x["ndcg_cut_10"], x["recall_100"], x["recip_rank"] * (x["recip_rank"] >= 0.1)])
        assert list(ranking_scores([one.id for one in some], qrels[str(query)]).values()) == pytest.approx(expected)


def test_it_follows_the_models_prompts_and_says_where_each_match_came(tmp_path, command):
    folder = published.copy("sentences", tmp_path)
    edit(folder / "config_sentence_transformers.json", prompts={"query": "red ", "passage": "one cat "})
    lost = [("q00", "gone", 1), ("q01", "gone", 0), ("unasked", "d00", 1)]
    beir = write_collection(tmp_path / "beir", judgements=JUDGEMENTS + lost)
    status, out, err = command(
        "evaluate", folder, "--beir", beir, "--dimensions", 4, "--predictions", tmp_path / "p.jsonl"
    )

    model = tfm.load(folder)
    queries = model.embed(list(QUERIES.values()), prompt="red ", dimensions=4, normalize=True)
    cosines = queries @ model.embed(list(DOCUMENTS.values()), prompt="one cat ", dimensions=4, normalize=True).T
    ranks = (cosines >= np.diag(cosines)[:, None]).sum(axis=1)
    scores = json.loads(out)
    assert (status, scores["queries"], scores["missing_queries"], scores["missing_documents"]) == (0, 25, 1, 2)
    assert [scores["mrr_at_10"], scores["recall_at_100"]] == pytest.approx([100 * np.mean((ranks <= 10) / ranks), 98])
    assert "line 27, names the document 'gone', which is missing, so no search can find it (2 judgements in" in err
    assert "line 29, names the query 'unasked'" in err
    records = list(map(json.loads, (tmp_path / "p.jsonl").read_text().splitlines()))
    assert [record["expected"][0]["rank"] for record in records] == ranks.tolist()
    assert records[0]["expected"][1] == {"id": "gone", "grade": 1, "rank": None}
    assert records[3]["predicted"][0]["text"] == list(DOCUMENTS.values())[cosines[3].argmax()]
    found = model.rank(QUERIES["q03"], DOCUMENTS.values())
    expected = model.embed([QUERIES["q03"]], prompt="red ", normalize=True)
    expected = expected @ model.embed(list(DOCUMENTS.values()), prompt="one cat ", normalize=True).T
    assert [one["index"] for one in found] == np.argsort(-expected[0]).tolist()


def test_a_query_that_is_in_the_corpus_does_not_find_itself(encoder, tmp_path):
    documents, queries = {"1": "oak elm", "2": "ant"}, {"1": "oak elm", "2": "ant bee"}
    write_collection(tmp_path, documents, queries, [("1", "2", 1), ("2", "2", 1)])
    encoder.evaluate(beir=tmp_path, predictions=tmp_path / "p.jsonl")
    records = map(json.loads, (tmp_path / "p.jsonl").read_text().splitlines())
    assert [sorted(one["id"] for one in record["predicted"]) for record in records] == [["2"], ["1", "2"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rerank_top": 5}, "give that too"),
        ({"data": "a.txt"}, "--data does not go with --beir"),
        ({"predictions": "queries.jsonl"}, "which is the data"),
    ],
)
def test_a_mistake_is_refused(encoder, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(write_collection(tmp_path))
    with pytest.raises(tfm.UserError, match=message):
        encoder.evaluate(beir=tmp_path, **options)
