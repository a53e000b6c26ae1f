"""Exports open again, and answer as the models that they were made from."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tfm
from tests.published import ENCODERS, FOLDER, TEXTS, TRANSLATORS, edit, texts_for
from tests.toy import TOPICS, assert_close, problem_of, random_encoder, toy_pairs, with_random_head
from tfm.inference.lines import Lines
from tfm.inference.onnx_batches import rows_of
from tfm.tasks.translate.network import SearchConfig

LINES = ["oak elm pine birch", "", "red", "Café 猫狗 🦜", " ".join(TOPICS * 3)]  # the last needs several windows
PAIRS = [("oak elm", "pine birch ash"), ("red", " ".join(TOPICS * 3))]
SOURCES = [source for source, _ in toy_pairs(30, seed=4)]
SLOWEST = [pytest.mark.slow, pytest.mark.slowest]


def reopened(model, out, format="onnx", **options):
    model.export(out, format=format, **options)
    return tfm.load(out)


def with_head(kind, metadata):
    encoder = random_encoder("bert")
    return with_random_head(encoder, problem_of(kind, metadata, encoder.tokenizer, 32))


def answers_and_notices(method, lines, **options):
    notices = []
    return method(Lines(lines, notify=notices.extend), **options), notices


def assert_alike(found, expected, tolerance=1e-4):
    """Equal, but for the rounding of their numbers."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for ours, theirs in zip(found, expected, strict=True):
            assert_alike(ours, theirs, tolerance)
    else:
        assert found == (pytest.approx(expected, abs=tolerance) if isinstance(expected, float) else expected)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return reopened(with_head("classify", {"labels": ["好", "b", "c"], "texts": 1}), tmp_path_factory.mktemp("onnx"))


@pytest.fixture(scope="module")
def exported(translator, tmp_path_factory):
    return reopened(translator, tmp_path_factory.mktemp("ctranslate2"), "ctranslate2")


@pytest.mark.parametrize(
    ("kind", "metadata", "lines"),
    [
        ("classify", {"labels": ["a", "b"], "texts": 1, "pooling": "mean"}, LINES),
        pytest.param(
            "classify", {"labels": ["a", "b"], "texts": 2, "multi_label": True}, PAIRS, marks=pytest.mark.slow
        ),
        pytest.param("regress", {"mean": 3.0, "deviation": 2.0}, LINES, marks=pytest.mark.slow),
        ("tag", {"labels": ["O", "B-x", "I-x"]}, LINES),
        pytest.param("qa", {}, PAIRS, marks=pytest.mark.slow),
        pytest.param("rerank", {"columns": ["question", "passage"]}, PAIRS, marks=pytest.mark.slow),
    ],
)
def test_a_head_gives_the_same_answers_and_notices(kind, metadata, lines, tmp_path):
    model = with_head(kind, metadata)
    again = reopened(model, tmp_path)
    assert (type(again), again.task, again.labels, again.problem.needs) == (
        type(model),
        kind,
        model.labels,
        model.problem.needs,
    )
    assert_alike(*(answers_and_notices(one.predict, lines) for one in (again, model)))


@pytest.mark.parametrize(
    "name",
    ["sentences", pytest.param("bert", marks=pytest.mark.slow), *(pytest.param(x, marks=SLOWEST) for x in ENCODERS)],
)
def test_vectors_are_the_same_under_each_option(name, tmp_path):
    model = tfm.load(FOLDER / name)
    again, lines = reopened(model, tmp_path), [*TEXTS, "", " ".join(TOPICS * 9)]
    for options in {}, {"long": "average", "normalize": False, "prompt": "oak "}, {"pooling": "cls", "dimensions": 4}:
        (found, notices), (expected, wanted) = (answers_and_notices(x.embed, lines, **options) for x in (again, model))
        assert_close(found, expected, 1e-4)
        assert notices == wanted != []
    assert_close(*(one.embed_words([["oak", "naïve"], []])[0] for one in (again, model)), 1e-4)
    assert again.embed([]).shape == model.embed([]).shape


def test_int8_is_smaller_and_near(tmp_path):
    model = random_encoder("bert", width=64, ffn_width=256, positions="rope")
    whole, rounded = (reopened(model, tmp_path / str(quantize), quantize=quantize) for quantize in (None, "int8"))
    assert 2 * (rounded.folder / "model.onnx").stat().st_size < (whole.folder / "model.onnx").stat().st_size
    found, expected = (one.embed(TOPICS, normalize=True) for one in (rounded, whole))
    assert 0.95 < (found * expected).sum(axis=1).min() < 1 - 1e-6
    with pytest.raises(tfm.UserError, match="--quantize is for --format onnx and ctranslate2"):
        model.export(tmp_path / "other", quantize="int8")


def test_an_embedders_folder_has_what_other_libraries_look_for(classifier, tmp_path):
    random_encoder("bert").export(tmp_path, format="onnx")
    assert json.loads((tmp_path / "config.json").read_text())["hidden_size"] == 16
    assert json.loads((tmp_path / "1_Pooling/config.json").read_text())["pooling_mode_mean_tokens"]
    config = json.loads((classifier.folder / "config.json").read_text())
    assert (config["architectures"], config["id2label"]["0"]) == (["BertForSequenceClassification"], "好")


def test_tables_and_scores_go_through_an_export(classifier, command, tmp_path):
    (tmp_path / "in.csv").write_text("id,text,label\n1,oak elm,b\n2,red blue,c\n")
    assert command("predict", classifier.folder, "--input", tmp_path / "in.csv", "--out", tmp_path / "out.csv")[0] == 0
    labels = [found["label"] for found in classifier.predict(["oak elm", "red blue"])]
    assert [row.split(",")[3] for row in (tmp_path / "out.csv").read_text("utf-8").splitlines()[1:]] == labels
    scores = json.loads(command("evaluate", classifier.folder, "--data", tmp_path / "in.csv")[1])
    assert scores["accuracy"] == 50 * ((labels[0] == "b") + (labels[1] == "c"))


def test_a_translator_writes_the_same_with_the_same_odds(translator, exported):
    lines = [*SOURCES, "", "red cat. big dog.", "red 7 🦜", "big cat sees dog " * 12]
    assert_alike(*(answers_and_notices(one.translate, lines, beam=1) for one in (exported, translator)))
    assert exported.translate(SOURCES) == translator.translate(SOURCES, stop="first")
    for options in {"beam": 1}, {"beam": 3, "n_best": 2, "stop": "first"}:
        found, expected = (
            [[vars(x) for x in some] for some in one.search(SOURCES[:4], **options)] for one in (exported, translator)
        )
        assert_alike(found, expected)
    assert_alike(exported.score(toy_pairs(3)), translator.score(toy_pairs(3)))


def test_markup_and_alignment_are_the_same(translator, exported):
    lines = ["<b>red</b> cat sees <i>big dog</i>.", "one {name} fish.", "blue dog sees https://a.example/b cat."]
    found, expected = (
        [(x.text, x.alignment) for (x,) in one.search(lines, beam=1, align=True)] for one in (exported, translator)
    )
    assert found == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSLATORS)
def test_a_published_translator_stops_at_the_same_limit_and_attends_alike(name, tmp_path):
    """With random weights it never ends a translation."""
    model = tfm.load(FOLDER / name)
    again, options = reopened(model, tmp_path, "ctranslate2"), {"beam": 1, "prefix": "", "markup": "none"}
    if name in ("nllb", "m2m100"):
        first, second = list(model.tokenizer.codes)[:2]
        options |= {"source_language": first, "target_language": second}
    found, expected = (
        [(x.tokens, x.finished) for (x,) in one.search(texts_for(name), **options)] for one in (again, model)
    )
    assert found == expected
    pair = [5, 6, 7, model.tokenizer.end_id], [8, 9, model.tokenizer.end_id]
    (found,), (expected,) = (one.network.attention([pair]) for one in (again, model))
    assert_close(found[:-1, :-1], expected[:-1, :-1], 1e-4)


@pytest.mark.slow
def test_a_translator_in_int8_with_its_shortlist_still_translates(translator, exported, tmp_path):
    rounded = reopened(translator, tmp_path, "ctranslate2", quantize="int8")
    assert 2 * (tmp_path / "model.bin").stat().st_size < (exported.folder / "model.bin").stat().st_size
    assert np.mean(np.array(rounded.translate(SOURCES, shortlist=True)) == exported.translate(SOURCES)) > 0.8


def test_an_export_that_has_been_used_can_be_pickled(classifier, exported):
    for model, method in (classifier, "predict"), (exported, "translate"):
        expected = getattr(model, method)(["red cat."])
        assert getattr(pickle.loads(pickle.dumps(model)), method)(["red cat."]) == expected


def test_a_source_with_no_tokens_gets_an_empty_translation(exported):
    (found,) = exported.network.search([[exported.tokenizer.end_id]], SearchConfig(beam=1))
    assert (found.lengths.tolist(), found.finished.tolist()) in (([0], [True]), ([1], [True]))


def test_what_an_engine_cannot_do_is_refused_by_name(classifier, exported, tmp_path):
    plain = reopened(random_encoder("bert"), tmp_path / "plain")
    calls = {
        "ONNX Runtime, which cannot fill masks": lambda: plain.fill_mask(["[MASK]"]),
        "cannot score lines": lambda: plain.score(["oak"]),
        "cannot give other --layers": lambda: plain.embed(["oak"], layers=[0]),
        "cannot embed": lambda: classifier.embed(["oak"]),
        "cannot show its attention": lambda: classifier.attention("oak"),
        "cannot be exported again": lambda: classifier.export(tmp_path / "again"),
        "cannot be saved": lambda: classifier.save(tmp_path / "again"),
        "cannot give its module and weights": lambda: tfm.finetune("classify", plain, [("a", "b"), ("c", "d")]),
        "cannot be trained": lambda: tfm.distill(classifier.folder, texts=["oak", "elm"]),
        "CTranslate2, which cannot search with --stop exact": lambda: exported.translate(["red"], stop="exact"),
        "dtype does not apply": lambda: tfm.load(exported.folder, dtype="bfloat16"),
    }
    for message, call in calls.items():
        with pytest.raises(tfm.UserError, match=message):
            call()


@pytest.mark.parametrize("kind", ["classifier", "exported"])
def test_an_older_or_damaged_export_is_named(kind, request, tmp_path):
    folder = shutil.copytree(request.getfixturevalue(kind).folder, tmp_path / "export")
    use = (lambda model: model.predict(["oak"])) if kind == "classifier" else (lambda model: model.translate(["red"]))
    weights = folder / ("model.onnx" if kind == "classifier" else "model.bin")
    weights.write_bytes(weights.read_bytes()[:2000])
    with pytest.raises(tfm.UserError, match=f"{weights.name} is damaged"):
        use(tfm.load(folder))
    edit(folder / "tfm.json", export_version=99)
    with pytest.raises(tfm.UserError, match="upgrade tfm"):
        tfm.load(folder)
    (folder / "tfm.json").unlink()
    with pytest.raises(tfm.UserError, match="export it again"):
        tfm.load(folder)


def test_commands_answer_from_an_export_without_importing_jax(classifier, exported, tmp_path):
    random_encoder("bert").export(tmp_path / "plain", format="onnx")
    (tmp_path / "lines").write_text("<b>red</b> cat.\n")
    given = ["--input", str(tmp_path / "lines")]
    commands = [
        ["predict", str(classifier.folder), *given],
        ["translate", str(exported.folder), "--json", *given],
        ["evaluate", str(exported.folder), "--source", given[1], "--target", given[1]],
        ["embed", str(tmp_path / "plain"), "--out", str(tmp_path / "vectors.npy"), *given],
    ]
    program = (
        f"import sys; sys.modules['jax'] = None; from tfm.cli.main import main; sys.exit(any(map(main, {commands})))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_card_has_the_scores_and_no_local_path(translator, exported):
    card = (exported.folder / "README.md").read_text(encoding="utf-8")
    last = [json.loads(line) for line in (translator.folder / "metrics.jsonl").read_text().splitlines()]
    best = max(record["valid_bleu"] for record in last if "valid_bleu" in record)
    assert f"| bleu | {best:.2f} |" in card
    assert "from scratch" in card
    for file in "README.md", "tfm.json", "config.json":
        assert translator.folder.parent.name not in (exported.folder / file).read_text(encoding="utf-8")


def test_the_card_names_the_model_on_the_hub_and_its_licence(tmp_path, monkeypatch):
    snapshot = shutil.copytree(FOLDER / "bert", tmp_path / "models--maker--small/snapshots/abc123")
    (snapshot / "README.md").write_text("---\nlanguage: en\nlicense: apache-2.0\n---\nlicense: other\n")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file, **_: snapshot / file)
    tuned = tfm.finetune("classify", snapshot, [("oak", "a"), ("elm", "a"), ("red", "b"), ("blue", "b")], steps=0)
    tuned.export(tmp_path / "out", format="onnx")
    card = (tmp_path / "out/README.md").read_text(encoding="utf-8")
    assert 'base_model: "maker/small"' in card
    assert "`maker/small`, whose licence is `apache-2.0`" in card
    assert "| accuracy |" in card
    assert tmp_path.name not in card
    tuned.with_params(tuned.params).export(tmp_path / "changed")
    assert "None were recorded" in (tmp_path / "changed/README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("family", ["bert", "modernbert", "mpnet", "deberta"])
def test_texts_that_share_a_row_of_onnx_get_the_vectors_that_they_get_alone(tmp_path, family):
    exported = reopened(tfm.load(FOLDER / family), tmp_path)
    texts = ["the cat", "a", "the dog sat", "", "cat"]
    assert max(map(len, rows_of([4] * len(texts), 2, may_join=exported.network._joins_texts))) > 1
    assert_close(exported.embed(texts), np.concatenate([exported.embed([text]) for text in texts]))
