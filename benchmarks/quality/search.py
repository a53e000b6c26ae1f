"""Search on SciFact: MiniLM before and after training on its judgements, beside sentence-transformers and BM25.

Each side is a process of its own, with nothing compiled yet. Later sides use what earlier ones left in --work.
"""

import argparse
import functools
import json
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.quality.retrieval import theirs
from benchmarks.sides import PEER_ENVIRONMENT, cpu_name, measured
from tfm.data.readers.beir import Collection
from tfm.metrics.retrieval import ranking_scores

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
SMALL = "google/bert_uncased_L-2_H-128_A-2"
RERANKED = 20
STARTED = time.perf_counter()


def trec_scores(a: argparse.Namespace, similarities) -> dict:
    """By pytrec_eval, and how far ours are from them. `similarities(queries, documents)` has a row for each query."""
    import pytrec_eval

    collection, grades = Collection(a.beir), defaultdict(dict)
    judged, documents = collection.judged("test"), list(collection)
    for one in judged.judgements:
        grades[one.query][one.document] = int(one.grade)
    found = similarities([judged.queries[query].text for query in grades], [one.text for one in documents])
    ids = [one.id for one in documents]
    run = {query: dict(zip(ids, row.tolist(), strict=True)) for query, row in zip(grades, found, strict=True)}
    trec = pytrec_eval.RelevanceEvaluator(grades, {"ndcg_cut.10", "recall.100", "recip_rank"}).evaluate(run)
    peer, ours = [], []
    for query, x in trec.items():
        peer.append([x["ndcg_cut_10"], x["recall_100"], x["recip_rank"] * (x["recip_rank"] >= 0.1)])
        ours.append(ranking_scores(sorted(ids, key=lambda id: (run[query][id], id), reverse=True), grades[query]))
    difference = np.abs(100 * np.array(peer) - [list(scores.values()) for scores in ours]).max()
    return dict(zip(ours[0], 100 * np.mean(peer, axis=0), strict=True)) | {"metrics_differ_by": difference}


def bm25(a: argparse.Namespace) -> dict:
    import bm25s

    def similarities(queries: list[str], documents: list[str]) -> list[np.ndarray]:
        index = bm25s.BM25()
        index.index(bm25s.tokenize(documents, show_progress=False), show_progress=False)
        return [index.get_scores(words) for words in bm25s.tokenize(queries, return_ids=False, show_progress=False)]

    return trec_scores(a, similarities)


def untrained(a: argparse.Namespace) -> dict:
    return tfm_command("evaluate", EMBEDDER, "--beir", a.beir)


def peer_untrained(a: argparse.Namespace) -> dict:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(EMBEDDER)
    return trec_scores(a, lambda queries, documents: model.encode(queries) @ model.encode(documents).T)


def mining(a: argparse.Namespace) -> dict:
    """It leaves the examples and the recipe for the peer."""
    from tfm.flags import command_for
    from tfm.running import job_of
    from tfm.runtime.process import use_each_core

    use_each_core()
    flags = {"model": EMBEDDER, "beir": a.beir, "mine": a.mine, "cache": a.work / "cache", "out": a.work / "tuned"}
    job = job_of(command_for("embed", flags))
    recipe = {"epochs": job.spec.training.epochs, "rate": job.spec.training.learning_rate}
    (a.work / "examples.json").write_text(json.dumps(recipe | {"train": [e.texts for e in job.task.examples]}))
    return recipe


def trained(a: argparse.Namespace, name: str = "tuned", model: str = EMBEDDER, *more: object) -> dict:
    data = "--beir", a.beir, "--mine", a.mine, "--cache", a.work / "cache"
    spent = measured("-m", "tfm", "finetune", "embed", "--model", model, *data, "--out", a.work / name, *more)
    return {"training_seconds": spent.seconds} | whole_and_short(a, a.work / name)


def whole_and_short(a: argparse.Namespace, folder: Path) -> dict:
    """One pass over the corpus gives both."""
    import tfm
    from tfm.metrics.retrieval import unit_rows
    from tfm.runtime.process import use_each_core

    use_each_core()
    model = tfm.load(folder)
    embed = functools.cache(model.embed)

    def at(size: int | None) -> dict:
        return trec_scores(a, lambda *sides: np.inner(*(unit_rows(embed(tuple(x))[:, :size]) for x in sides)))

    return at(None) | {"ndcg_at_10_of_a_quarter": at(model.module.config.width // 4)["ndcg_at_10"]}


def peer_trained(a: argparse.Namespace) -> dict:
    similarities = theirs(**json.loads((a.work / "examples.json").read_text()), precision=a.precision, name=EMBEDDER)
    return {"training_seconds": time.perf_counter() - STARTED} | trec_scores(a, similarities)


def matryoshka(a: argparse.Namespace) -> dict:
    """With BERT-Tiny, which takes minutes where MiniLM would take most of an hour."""
    with_it = trained(a, "matryoshka", SMALL, "--epochs", 5, "--matryoshka", 32)
    return {"with": with_it, "without": trained(a, "whole", SMALL, "--epochs", 5)}


def reranked(a: argparse.Namespace, reranker: object = RERANKER) -> dict:
    return tfm_command("evaluate", EMBEDDER, "--beir", a.beir, "--rerank", reranker, "--rerank-top", RERANKED)


def reranker_trained(a: argparse.Namespace) -> dict:
    data = "--beir", a.beir, "--cache", a.work / "cache"
    spent = measured("-m", "tfm", "finetune", "rerank", "--model", RERANKER, *data, "--out", a.work / "reranker")
    return {"training_seconds": spent.seconds} | reranked(a, a.work / "reranker")


def reranker_exported(a: argparse.Namespace) -> dict:
    from sentence_transformers import CrossEncoder

    import tfm

    model, judged = tfm.load(a.work / "reranker"), Collection(a.beir).judged("test")
    query, texts = next(iter(judged.queries.values())).text, [one.text for one in judged.documents.values()][:64]
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder)
        peer = CrossEncoder(folder).predict([(query, text) for text in texts])
    return {"scores_differ_by": float(max(abs(one["score"] - peer[one["index"]]) for one in model.rank(query, texts)))}


def growth(a: argparse.Namespace) -> dict:
    """With BERT-Tiny, whose weights and time hide the least of what grows."""
    collection, spent = Collection(a.beir), []
    for copies in 1, 10:
        with tempfile.TemporaryDirectory() as folder:
            for name in "qrels", "queries.jsonl":
                Path(folder, name).symlink_to(a.beir.resolve() / name)
            with Path(folder, "corpus.jsonl").open("w") as file:
                for mark in ("+" * copy for copy in range(copies)):
                    file.writelines(json.dumps({"_id": x.id + mark, "text": mark + x.text}) + "\n" for x in collection)
            spent.append(measured("-m", "tfm", "evaluate", SMALL, "--beir", folder, JAX_COMPILATION_CACHE_DIR=folder))
    return {"times": spent[1].seconds / spent[0].seconds, "memory": spent[1].megabytes / spent[0].megabytes}


def tfm_command(*arguments: object) -> dict:
    return json.loads(measured("-m", "tfm", *arguments).output)


PEERS = (bm25, peer_untrained, peer_trained)
SIDES = {
    side.__name__: side
    for side in (untrained, mining, trained, *PEERS, matryoshka, reranked, reranker_trained, reranker_exported, growth)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--mine", type=int, default=1)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="bfloat16", help="the peer's")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    a = parser.parse_args()
    a.beir = a.data / "scifact"
    if a.serve:
        print(json.dumps(SIDES[a.serve](a)))
        return
    a.work.mkdir(exist_ok=True)
    flags = "--data", a.data, "--work", a.work, "--mine", a.mine, "--precision", a.precision
    for side in a.sides:
        with tempfile.TemporaryDirectory() as compiled:
            variables = PEER_ENVIRONMENT if SIDES[side] in PEERS else {"JAX_COMPILATION_CACHE_DIR": compiled}
            process = measured("-m", "benchmarks.quality.search", *flags, "--serve", side, **variables)
        found = json.loads(process.output) | {"seconds": process.seconds, "cpu": cpu_name()}
        print(json.dumps({"side": side} | found), flush=True)


if __name__ == "__main__":
    main()
