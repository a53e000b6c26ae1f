"""Sentence embeddings from texts that belong together."""

import json

import numpy as np
import pytest
from scipy.special import logsumexp

import tfm
from tests import published
from tests.published import FOLDER, edit
from tests.toy import TOPICS, assert_close, flags, random_encoder, records
from tests.training.processes import finish, start
from tfm.data.readers.examples import Columns
from tfm.data.readers.matches import read_matches
from tfm.metrics.retrieval import search

INSECTS, TREES, COLOURS, WEATHER = map(str.split, TOPICS)
PAIRS = [(f"{INSECTS[a]} {COLOURS[b]}", f"{TREES[a]} {WEATHER[b]}") for a in range(5) for b in range(5)]
EXACT = {"dropout": 0.0, "dtype": "float32", "log_every": 1}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    random_encoder(folder, layers=1).export(folder)
    return tfm.load(folder)


@pytest.fixture(scope="module")
def trained(encoder):
    return tfm.finetune("embed", encoder, PAIRS, PAIRS, steps=100, learning_rate=0.01, eval_every=100, **EXACT)


@pytest.mark.slow
def test_it_learns_to_find_each_match_and_says_where_it_ranks(trained, encoder, tmp_path):
    rows = [*PAIRS, ("ant red ant", PAIRS[-1][1])]
    scores = trained.evaluate(rows, predictions=tmp_path / "p.jsonl")
    queries, candidates = (
        trained.embed(side, normalize=True) for side in ([a for a, _ in rows], [b for _, b in PAIRS])
    )
    cosines = queries @ candidates.T
    ranks = (cosines >= cosines[np.arange(26), [*range(25), 24]][:, None]).sum(axis=1)
    expected = {"recall_at_1": ranks == 1, "recall_at_10": ranks <= 10, "mrr": 1 / ranks}
    assert scores == pytest.approx(
        {name: 100 * x.mean() for name, x in expected.items()} | {"candidates": 25, "examples": 26}
    )
    assert scores["recall_at_1"] > 80
    last = json.loads((tmp_path / "p.jsonl").read_text().splitlines()[-1])
    assert (last["input"], last["predicted"], last["rank"]) == (
        "ant red ant",
        PAIRS[cosines[-1].argmax()][1],
        ranks[-1],
    )


@pytest.mark.slow
def test_its_export_has_the_modules_of_sentence_transformers(trained, tmp_path):
    trained.export(tmp_path)
    assert [module["path"] for module in json.loads((tmp_path / "modules.json").read_text())] == ["", "1_Pooling"]
    assert_close(tfm.load(tmp_path).embed(TOPICS), trained.embed(TOPICS))


def test_the_negatives_are_the_whole_batchs_and_never_a_right_text(encoder):
    """There are two devices, and the rows fill both."""
    rows = [
        *PAIRS[:20],
        ("fly [SEP] bee", PAIRS[0][1].upper()),
        (PAIRS[1][0], "ash"),
        ("bee", "elm", PAIRS[2][1]),
        ("moth", "fog", "oak"),
    ]
    model = tfm.finetune("embed", encoder, rows, rows, steps=1, batch_size=64, **EXACT)
    others = [text.lower() for row in rows for text in row[1:]]
    losses = []
    for query, match, *_ in rows:
        right = {match.lower(), *(row[1] for row in rows if row[0] == query)}
        negatives = [text for text in others if text not in right]
        vectors = encoder.embed([query, match, *negatives], normalize=True)
        logits = 20 * vectors[1:] @ vectors[0]
        losses.append(logsumexp(logits) - logits[0])
    assert records(model.folder)[1]["loss"] == pytest.approx(np.mean(losses), rel=1e-4)


@pytest.mark.slow
@pytest.mark.slowest
def test_training_is_the_same_on_one_device_and_on_four(encoder, tmp_path):
    (tmp_path / "a.tsv").write_text("".join(f"{a} {n}\t{b}\n" for n in INSECTS for a, b in PAIRS))
    options = EXACT | {
        "model": encoder.folder,
        "train": tmp_path / "a.tsv",
        "steps": 6,
        "learning_rate": 0.01,
        "batch_size": 40,
    }
    layouts = {"one": (1, []), "four": (4, []), "sharded": (4, ["--fsdp", "--remat"]), "pmap": (4, ["--pmap"])}
    command = ["-m", "tfm", "finetune", "embed", *flags(options)]
    finish(*(start([*command, *more, "--out", tmp_path / name], count) for name, (count, more) in layouts.items()))
    one, *others = (
        [record.get("loss") or record["valid_loss"] for record in records(tmp_path / name)] for name in layouts
    )
    assert others == [pytest.approx(one, rel=1e-4)] * 3


@pytest.mark.slow
def test_a_model_of_sentence_embeddings_goes_on_with_its_own_modules():
    start = tfm.load(FOLDER / "sentences")
    model = tfm.finetune("embed", start, PAIRS, PAIRS, steps=1, learning_rate=1e-6, **EXACT)
    assert_close(model.embed(TOPICS), start.embed(TOPICS), 1e-3)


def test_accumulation_is_refused(encoder):
    with pytest.raises(tfm.UserError, match="--accumulate would split the batch.*--remat"):
        tfm.finetune("embed", encoder, PAIRS, accumulate=2)


def test_vectors_that_are_all_alike_find_nothing():
    assert [found.rank for found in search(np.ones((2, 3)), np.ones((12, 3)), [0, 1], [[0], [1, 2]], 20)] == [12, 11]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("why?\tso it is\nhow?\tlike this\n", [("why?", "so it is"), ("how?", "like this")]),
        ("\ufeffMy data\r\nID;Passage;Query\r\n1;so;why?\r\n\r\n2;thus;how?\r\n", [("why?", "so"), ("how?", "thus")]),
        ("anchor,positive,negative\nwhy?,so,no\nhow?,thus,\n", [("why?", "so", "no"), ("how?", "thus")]),
        ('{"question": "why?", "answer": "so"}\n', [("why?", "so")]),
        (
            "negative_2,query,negative_1,answer\nb,why?,a,so\n,how?,c,thus\n",
            [("why?", "so", "b", "a"), ("how?", "thus", "c")],
        ),
        (
            '{"query": "why?", "pos": ["so", "thus"], "neg": ["a", "b", "c"]}\n',
            [("why?", "so", "a", "c"), ("why?", "thus", "b")],
        ),
    ],
)
def test_a_table_of_matches_is_read_as_it_was_meant(tmp_path, text, expected):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert [example.texts for example in read_matches(tmp_path / "a.csv", Columns())] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sentence1,sentence2,label\na b,c d,1\ne f,g h,0\ni j,k l,0\n", "column 2 .* looks like labels"),
        ("question,context,answer\nwhy?,so it is,so\nhow?,like this,this\n", "give --text-columns"),
        ('{"query": ["why?", "how?"], "pos": "so"}\n', "line 1, has a list of texts"),
    ],
)
def test_a_table_that_may_hold_other_things_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(tfm.UserError, match=message):
        read_matches(tmp_path / "a.csv", Columns())


@pytest.mark.slow
def test_evaluating_at_a_greater_length_reads_more_at_once(encoder, tmp_path):
    model = tfm.finetune("embed", encoder, PAIRS, PAIRS, steps=1, length=8, **EXACT)
    pair = ["a b c d e f g h i", "red"]
    for options, query in ({}, "a b c d e f"), ({"length": 24}, pair[0]):
        model.evaluate([pair], predictions=tmp_path / "found.jsonl", **options)
        expected = np.dot(*model.backbone.embed([query, "red"], normalize=True))
        assert json.loads((tmp_path / "found.jsonl").read_text())["score"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "similarity"),
    [
        ("dot", np.inner),
        pytest.param("euclidean", lambda a, b: -np.linalg.norm(a - b, axis=1), marks=pytest.mark.slow),
        pytest.param("manhattan", lambda a, b: -np.abs(a - b).sum(axis=1), marks=pytest.mark.slow),
    ],
)
def test_training_follows_the_models_prompts_and_similarity(name, similarity, tmp_path):
    folder = published.copy("sentences", tmp_path)
    edit(folder / "1_Pooling/config.json", pooling_mode="mean")
    prompts = {"query": "red ", "passage": "one cat "}
    edit(folder / "config_sentence_transformers.json", prompts=prompts, similarity_fn_name=name)
    start, rows = tfm.load(folder), PAIRS[::6]
    model = tfm.finetune("embed", start, rows, rows, steps=1, learning_rate=1e-9, batch_size=64, **EXACT)
    queries = start.embed([f"red {query}" for query, _ in rows], prompt="")
    passages = start.embed([f"one cat {passage}" for _, passage in rows], prompt="")
    logits = np.array([similarity(query, passages) for query in queries])
    loss = np.mean(logsumexp(logits, axis=1) - np.diag(logits))
    _, trained, validated = records(model.folder)
    assert [trained["loss"], validated["valid_loss"]] == pytest.approx([loss, loss], rel=1e-5)
    model.export(tmp_path / "out")
    saved = json.loads((tmp_path / "out/config_sentence_transformers.json").read_text())
    assert (saved["prompts"], saved["similarity_fn_name"]) == (prompts, name)
