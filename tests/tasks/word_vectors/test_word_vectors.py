import json

import jax
import numpy as np
import pytest

import tfm
from tests.toy import TOPICS, assert_close, assert_same, job_for, pretrain_toy, toy_documents, write_documents
from tfm.data.datasets.batches import training_batches
from tfm.runtime.target import Target
from tfm.training.sparse import SparseStepper

ROYALS = "5 3\nking 1 1 0\nqueen 1 -1 0\nman 0 1 0.1\nwoman 0 -1 0.1\nu.s. 0 0 1\n"


@pytest.fixture
def royals(tmp_path):
    (tmp_path / "royals.txt").write_text(ROYALS)
    return tfm.load(tmp_path / "royals.txt")


@pytest.mark.parametrize(("kind", "options"), [("word2vec", {}), ("word2vec", {"cbow": True}), ("glove", {})])
def test_words_of_a_topic_end_up_nearest(kind, options, tmp_path):
    vectors = pretrain_toy(kind, tmp_path, 200, **options)
    for first, *others in map(str.split, TOPICS):
        assert {found["word"] for found in vectors.nearest(first, top_k=5)} >= set(others)
    vectors.export(tmp_path / "v.txt.gz")
    again = tfm.load(tmp_path / "v.txt.gz")
    assert_same((again.words, again.vectors), (vectors.words, vectors.vectors))


@pytest.mark.parametrize("optimizer", ["adagrad", "sgd"])
def test_the_sparse_step_on_two_devices_is_the_formula_on_the_rows_that_are_read(tmp_path, optimizer):
    text = write_documents(tmp_path / "t", toy_documents(40))
    options = {"width": 4, "batch_tokens": 192, "optimizer": optimizer}
    job = job_for("word2vec", tmp_path / "run", text=text, **options)
    task, stepper = job.task, SparseStepper(job.task, job.spec.training, Target.everywhere())
    tables = {name: np.random.default_rng(len(name)).normal(size=(22, 4)).astype("f") for name in ("words", "contexts")}
    batch = next(training_batches(task.train, 3, 2, 0))
    state, _ = stepper.update(stepper.new_state(tables), batch, 0.1)
    rows = jax.device_get(task.rows_read(batch))
    gradients = jax.jit(jax.grad(lambda read: task.sums(read, batch, True)["loss"]))(
        {n: tables[n][rows[n]] for n in rows}
    )
    for name, table in tables.items():
        total, squares = np.zeros((22, 4)), np.zeros(22)
        np.add.at(total, rows[name], gradients[name])
        np.add.at(squares, rows[name], np.square(gradients[name]).mean(axis=-1))
        rates = 0.1 / np.sqrt(squares + 1e-30) if optimizer == "adagrad" else 0.1 / 8 / np.sqrt(1 + squares / 1e4)
        assert_close(state["params"][name], table - rates[:, None] * total, 1e-4)

    def scratch_bytes(words):
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((words, *x.shape[1:]) if x.ndim else (), x.dtype), state)
        return stepper.layout.step.lower(shapes, batch, np.float32(0)).compile().memory_analysis().temp_size_in_bytes

    assert scratch_bytes(1_000_000) <= scratch_bytes(1000)  # no gradient or copy has a table's size


@pytest.mark.slow
def test_a_resumed_run_and_every_layout_give_the_same_vectors(tmp_path):
    flat = {"decay_fraction": 0.0}
    whole = pretrain_toy("word2vec", tmp_path, 20, **flat).vectors
    pretrain_toy("word2vec", tmp_path, 7, out=tmp_path / "resumed", **flat)
    assert_same(pretrain_toy("word2vec", tmp_path, 20, out=tmp_path / "resumed", **flat).vectors, whole)
    for layout in ("pmap", "fsdp"):
        assert_close(pretrain_toy("word2vec", tmp_path, 20, out=None, **flat, **{layout: True}).vectors, whole, 1e-3)


def test_nearest_words_and_analogies(royals, command):
    assert royals.analogy("man", "King", "woman", top_k=1)[0]["word"] == "queen"
    status, out, err = command("nearest", royals.folder, "--top-k", 1, stdin="king - man + woman\n\nduke\nman\n")
    assert (status, out, "no vector for 'duke'" in err) == (0, "queen\n\n\nking\n", True)


def test_a_text_is_the_mean_of_its_known_words(royals, capsys):
    found = royals.embed(["King, of the u.s. !", "duke", "", "man " * 600 + "king " * 200])
    assert_close(found, np.array([[0.5, 0.5, 0.5], [0, 0, 0], [0, 0, 0], [0.25, 1, 0.075]]))
    assert "has no word with a vector, so it gets zeros (1 line in all)" in capsys.readouterr().err
    assert royals.embed_words([["duke", "queen"]])[0].tolist() == [[0, 0, 0], [1, -1, 0]]


@pytest.mark.parametrize("layout", ["#title\na\tb\tscore\n{}", "{}"])
@pytest.mark.parametrize("separator", ["\t", " ", ","])
def test_scores_on_pairs_and_analogies(royals, command, tmp_path, layout, separator):
    pairs = "king\tman\t9\nking\tqueen\t5\nman\twoman\t1\nman\tduke\t3\nqueen\tu.s.\t0\n"
    (tmp_path / "p").write_text(layout.format(pairs).replace("\t", separator))
    (tmp_path / "a").write_text(": one\nman king woman queen\nman woman king u.s.\nman king duke queen\n")
    _, out, _ = command("evaluate", royals.folder, "--data", tmp_path / "p", tmp_path / "a")
    scores = json.loads(out)
    assert scores["spearman"] == pytest.approx(100 * np.corrcoef([4, 3, 2, 1], [4, 2.5, 1, 2.5])[0, 1])
    assert (scores["accuracy"], scores["examples"], scores["skipped"]) == (50, 6, 2)


def test_vectors_without_a_header_or_saved_on_windows_are_the_same(royals, tmp_path):
    (tmp_path / "v").write_bytes(("\ufeff" + ROYALS[4:].replace("\n", " \r\n\r\n")).encode())
    again = tfm.load(tmp_path / "v")
    assert_same((again.words, again.vectors), (royals.words, royals.vectors))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (ROYALS.replace("5 3", "6 3"), "its first line says 6"),
        (ROYALS.replace("man 0 1 0.1", "man 0 1"), "line 4, is not a word and 3 numbers"),
        (ROYALS.replace("man 0 1 0.1", "man 0.0 0 1 0.1"), "line 4, is not"),
        (ROYALS.replace("0.1", "nan"), "line 4, is not"),
        ("Some prose here.\nAnd more.", "line 1, is not"),
    ],
)
def test_a_damaged_file_of_vectors_is_refused(tmp_path, text, message):
    (tmp_path / "v").write_text(text)
    with pytest.raises(tfm.UserError, match=message):
        tfm.load(tmp_path / "v")


@pytest.mark.slow
def test_a_probe_and_a_head_work_on_word_vectors(royals):
    examples = [(f"{word} {n}", str(word in ("king", "man"))) for word in royals.words[:4] for n in range(10)]
    assert tfm.probe("classify", royals, examples, examples[::3]).scores == [100]
    tuned = tfm.finetune("classify", royals, examples, steps=40, learning_rate=0.05)
    assert tfm.load(tuned.folder).evaluate(examples)["accuracy"] == 100


@pytest.mark.slow
def test_unspaced_chinese_is_segmented_and_unused_flags_are_refused(tmp_path):
    text = write_documents(tmp_path / "t", [["我们都很喜欢自然语言。", "他们喜欢北京。"]] * 30)
    vectors = tfm.pretrain("glove", text, steps=1, width=4)
    assert {"喜欢", "北京"} < set(vectors.words)
    assert_close(vectors.embed(["喜欢北京"])[0], (vectors["喜欢"] + vectors["北京"]) / 2)
    with pytest.raises(tfm.UserError, match="--weight-decay does not apply to glove"):
        tfm.pretrain("glove", text, weight_decay=0.1)


def test_a_file_of_chinese_vectors_finds_its_words_in_unspaced_text(tmp_path):
    (tmp_path / "zh.txt").write_text("北京 1 0\n大学 0 1\n喜欢 0 5\n他喜欢 7 7\n", encoding="utf-8")
    assert_close(tfm.load(tmp_path / "zh.txt").embed(["喜欢北京", "他喜欢 北京"]), np.array([[0.5, 2.5], [4, 3.5]]))


def test_what_word_vectors_cannot_do_is_refused(royals):
    with pytest.raises(tfm.UserError, match="could not depend on its question"):
        tfm.finetune("qa", royals, [("man", "king queen", "king")])
    with pytest.raises(tfm.UserError, match="no attention or blocks"):
        tfm.finetune("classify", royals, [("king", "m"), ("queen", "f")], [("man", "m")], attend=lambda *x: x)


def test_what_stands_between_two_texts_is_not_counted_as_an_unknown_word(royals, capsys):
    pairs = [("king", "queen", "alike"), ("king man", "woman", "unlike")] * 4
    tfm.finetune("classify", royals, pairs, pairs, steps=1)
    assert " 0.00% unknown" in capsys.readouterr().err
