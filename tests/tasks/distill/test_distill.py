"""Students of each kind of teacher, on toy text."""

import shutil
from collections import namedtuple

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import tfm
from tests.published import FOLDER
from tests.toy import (
    TOPICS,
    assert_same,
    flags,
    job_for,
    problem_of,
    random_encoder,
    records,
    settings,
    toy_documents,
    toy_pairs,
    with_random_head,
    write_documents,
)
from tfm.data.datasets.batches import EMPTY_ROW
from tfm.tasks.distill.lessons import TEMPERATURE, lesson_of
from tfm.tasks.distill.translations import _sources

TEXTS = list(dict.fromkeys(text for sentences in toy_documents(80) for text in sentences))
PAIRS = list(zip(TEXTS, TEXTS[1:], strict=False))
QUICK = {"steps": 150, "learning_rate": 0.01, "eval_every": 150, "dtype": "float32"}
TAGS = {"labels": ["O", "B-x", "I-x"]}


def teacher_for(kind, metadata, folder, **options):
    encoder = random_encoder(folder, **{"layers": 3} | options)
    with_random_head(encoder, problem_of(kind, metadata, encoder.tokenizer, 32)).save(folder)
    return tfm.load(folder)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """It tells the four topics apart."""
    labelled = [(text, f"topic {n % 4}") for n, sentences in enumerate(toy_documents(40)) for text in sentences]
    return tfm.finetune("classify", random_encoder(tmp_path_factory.mktemp("bert"), layers=3), labelled, steps=0)


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(TEXTS) + "\n")
    return tmp_path / "text.txt"


def labels_of(model):
    return [found["label"] for found in model.predict(TEXTS)]


def targets_of(job):
    return [np.asarray(window.targets) for window in job.task.train.windows]


def test_a_classifiers_student_has_fewer_blocks_agrees_and_is_a_run_of_its_kind(teacher, text, command, tmp_path):
    arguments = ["distill", teacher.folder, "--text", text, "--out", tmp_path / "run", *flags(QUICK)]
    status, _, err = command(*arguments)
    student = tfm.load(tmp_path / "run")
    assert (status, student.task, student.labels, student.module.config.layers) == (0, "classify", teacher.labels, 1)
    assert np.mean(np.array(labels_of(student)) == labels_of(teacher)) > 0.95
    agreement = records(tmp_path / "run")[-1]["valid_agreement"]
    assert f"gives the teacher's label to {agreement:.1f}% of the held-out texts, and is " in err.splitlines()[-1]

    _, _, err = command(*arguments)
    assert "already finished" in err
    assert "the teacher has answered" not in err
    _, _, err = command("finetune", "classify", "--model", teacher.folder, "--train", text, "--out", tmp_path / "run")
    assert "holds a distill run" in err
    student.export(tmp_path / "onnx", format="onnx")
    assert "with its teacher's answers" in (tmp_path / "onnx/README.md").read_text()
    tfm.finetune("classify", student, list(zip(TEXTS, labels_of(teacher), strict=True)), steps=0, pooling="cls").export(
        tmp_path / "tuned"
    )
    card = (tmp_path / "tuned/README.md").read_text()
    assert "distilled from a teacher" in card
    assert "on its validation data" in card


@pytest.mark.slow
def test_a_resumed_or_repeated_student_equals_one_that_was_not_stopped(teacher, text, tmp_path):
    options = QUICK | {"steps": 12, "log_every": 1, "checkpoint_every": 6, "dropout": 0.1}
    whole = tfm.distill(teacher.folder, text, out=tmp_path / "whole", **options)
    stop = [lambda record: record["step"] == 6]
    tfm.distill(teacher.folder, text, out=tmp_path / "parts", callbacks=stop, **options)
    assert max(record["step"] for record in records(tmp_path / "parts")) < 12
    assert_same(tfm.distill(teacher.folder, text, out=tmp_path / "parts").params, whole.params)
    assert_same(tfm.distill(config=tmp_path / "whole").params, whole.params)
    other = teacher_for("classify", {"labels": ["a", "b"], "texts": 1}, tmp_path / "other")
    with pytest.raises(tfm.UserError, match="had another teacher"):
        tfm.distill(other, text, out=tmp_path / "whole")
    first = tfm.distill(other.folder, text, student=teacher.folder, **options)
    shutil.rmtree(other.folder)
    teacher_for("classify", {"labels": ["a", "b"], "texts": 1}, tmp_path / "other", layers=2)
    with pytest.raises(tfm.UserError, match="now has other weights"):
        tfm.distill(config=first.folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "metadata", "texts"),
    [
        ("classify", {"labels": ["a", "b", "c"], "texts": 1, "multi_label": True}, TEXTS),
        ("tag", TAGS, TEXTS),
        ("rerank", {}, PAIRS),
    ],
)
def test_a_student_with_another_vocabulary_learns(kind, metadata, texts, tmp_path):
    teacher, losses = teacher_for(kind, metadata, tmp_path / "teacher"), []
    callbacks = [lambda record: losses.append(record["loss"]) if "loss" in record else None]
    student = tfm.distill(teacher, texts=texts, student=FOLDER / "roberta", log_every=5, callbacks=callbacks, **QUICK)
    assert (student.task, student.labels) == (kind, teacher.labels)
    assert losses[-1] < losses[0] / 3


@pytest.mark.slow
def test_a_narrower_embedder_learns_the_teachers_own_vectors(tmp_path):
    teacher = tfm.load(FOLDER / "sentences")
    student = tfm.distill(teacher, texts=TEXTS, student=random_encoder(tmp_path, width=24, layers=1), **QUICK)
    found, wanted = (model.embed(TEXTS, normalize=True) for model in (student, teacher))
    centre = wanted.mean(axis=0)
    assert np.square(found - wanted).sum() < np.square(centre - wanted).sum() / 2
    assert student.problem.modules.search_prompts == teacher.problem.modules.search_prompts


def test_each_word_gets_the_teachers_logits_whatever_the_students_pieces(tmp_path):
    teacher, line = teacher_for("tag", TAGS, tmp_path / "teacher"), " ".join(TOPICS * 4)  # several windows for both
    job = job_for(
        "distill", tmp_path / "run", teacher=teacher, texts=[line], valid_texts=["oak"], student=FOLDER / "bert"
    )
    (found,) = teacher.predict([line])
    assert len(targets_of(job)) > 1
    assert [TAGS["labels"][number] for number in np.concatenate(targets_of(job)).argmax(axis=1)] == found["tags"]
    for window in job.task.train.windows:
        assert not any(
            piece.startswith("##") for piece in job.task.problem.tokenizer.pieces(np.take(window.ids, window.indices))
        )


def test_the_losses_are_the_divergences_that_the_formulas_give(tmp_path):
    found, wanted = np.random.default_rng(0).normal(size=(2, 1, 5, 3)).astype(np.float32)
    ours, theirs = found.astype(np.float64) / TEMPERATURE, wanted.astype(np.float64) / TEMPERATURE
    of_classes = (softmax(theirs, axis=-1) * (log_softmax(theirs, axis=-1) - log_softmax(ours, axis=-1))).sum(axis=-1)
    p, q = expit(theirs), expit(ours)
    of_labels = (p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))).sum(axis=-1)
    for name, more, expected in ("one", {}, of_classes), ("several", {"multi_label": True}, of_labels):
        lesson = lesson_of(teacher_for("classify", {"labels": ["a", "b", "c"]} | more, tmp_path / name, layers=1))
        np.testing.assert_allclose(lesson.losses(found, wanted), TEMPERATURE**2 * expected, atol=1e-5)


def test_a_table_with_labels_repeats_and_blanks_teaches_as_its_lines_do(teacher, text, tmp_path):
    rows = "".join(f"{n};{line};x\r\n" for n, line in enumerate([*TEXTS, "", *TEXTS[:9]]))
    (tmp_path / "table.csv").write_text("\ufeffid;Text;label\r\n" + rows, encoding="utf-8", newline="")
    ways = {"text": text}, {"text": tmp_path / "table.csv"}, {"texts": TEXTS}, {"text": {"text": TEXTS}}
    jobs = [job_for("distill", tmp_path / "run", teacher=teacher, **way) for way in ways]
    assert len({job.spec.inputs for job in jobs}) == 1
    trained, held = (
        {tuple(window.ids) for window in rows.windows} for rows in (jobs[0].task.train, jobs[0].task.valid)
    )
    assert len(trained) + len(held) == len(trained | held) == len(TEXTS)


def test_answers_that_the_disk_has_no_room_for_stay_in_memory(teacher, text, tmp_path, monkeypatch):
    expected = targets_of(job_for("distill", tmp_path / "roomy", teacher=teacher, text=text))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(0))
    assert_same(targets_of(job_for("distill", tmp_path / "full", teacher=teacher, text=text)), expected)
    assert list((tmp_path / "roomy").rglob("answers.npy"))
    assert not list((tmp_path / "full").rglob("answers.npy"))


def test_a_translators_student_trains_on_its_translations_of_each_sentence(translator, tmp_path):
    sources = [source for source, _ in toy_pairs(40, seed=3)]
    lines = [f"{first} {second}" for first, second in zip(sources[::2], sources[1::2], strict=True)]
    job = job_for("distill", tmp_path / "run", teacher=translator, texts=lines, valid_texts=sources[:2])
    assert (job.spec.task, job.spec.limits.sentences) == ("translate", True)
    found = {
        translator.tokenizer.decode(job.task.train.targets[n].tolist()) for n in range(len(job.task.train.targets))
    }
    assert found == set(translator.translate(sources))


def test_each_sentence_keeps_the_instruction_that_its_line_opens_with(translator):
    split = translator.segmenter.splitter("sentences", None)._replace(
        limits=translator.limits._replace(longest_source=99)
    )
    assert _sources(split, ">>zh<< Red cat. Big dog.") == [">>zh<< Red cat.", ">>zh<< Big dog."]


@pytest.mark.slow
def test_a_translators_student_keeps_its_encoder_and_gets_a_shallow_decoder(tmp_path, translator, capsys):
    sources = [source for source, _ in toy_pairs(200, seed=3)]
    options = {"steps": 20, "learning_rate": 1e-3, "dtype": "float32"}
    student = tfm.distill(translator, texts=sources, **options)
    assert "against the teacher's translations" in capsys.readouterr().err
    assert student.translate(sources[:9], shortlist=True) == translator.translate(sources[:9])
    t5 = tfm.load(FOLDER / "t5")
    job = job_for("distill", tmp_path / "t5", teacher=translator, texts=sources, student=t5, decoder_layers=1)
    assert (job.spec.model.layers, job.spec.model.decoder_depth) == (t5.module.config.layers, 1)


@pytest.mark.slow
def test_a_berts_student_learns_the_guesses_that_the_teacher_makes_for_its_masks(tmp_path, capsys):
    teacher, text = random_encoder(tmp_path, layers=3), write_documents(tmp_path / "text.txt", toy_documents(200))
    job = job_for("distill", tmp_path / "run", teacher=teacher, text=text, steps=2, batch_tokens=128)
    assert len(job.task.train) == 8
    batch = job.task.train.batch(np.array([3, EMPTY_ROW]), np.zeros(2, np.uint32))
    masks, model = batch.masked.masks, teacher.module.bind(teacher.params)
    logits = np.asarray(model.token_logits(model(batch.masked.tokens)))[0, masks.indices[0]]
    assert masks.valid[0].any()
    assert not masks.valid[1].any()
    assert (batch.guesses[0, :, 1, 0] == logits.argmax(axis=-1))[masks.valid[0]].all()

    student = tfm.distill(teacher, text, **QUICK | {"batch_tokens": 512})
    assert (settings(student.folder)["task"], student.module.config.layers) == ("masked_lm", 1)
    assert records(student.folder)[-1]["valid_agreement"] > 40
    assert "makes the teacher's first guess" in capsys.readouterr().err
    assert student.fill_mask(["oak [MASK]"])


def test_what_cannot_be_distilled_is_refused(teacher, translator, text, command, tmp_path):
    (tmp_path / "blank.txt").write_text("\n \n")
    (tmp_path / "one.txt").write_text("oak\noak\n")
    cases = {
        "a teacher is a classifier": [FOLDER / "gpt2", "--text", text],
        "needs a teacher and --text": [teacher.folder],
        "the data is empty": [teacher.folder, "--text", tmp_path / "blank.txt"],
        "is the only text": [teacher.folder, "--text", tmp_path / "one.txt"],
        "--decoder-layers does not apply": [teacher.folder, "--text", text, "--decoder-layers", 1],
        "--batch-size does not apply": [translator.folder, "--text", text, "--batch-size", 1],
        "holds a BERT, and this command trains a translator": [
            translator.folder,
            "--text",
            text,
            "--student",
            teacher.folder,
        ],
        "another vocabulary": [FOLDER / "bert", "--text", text, "--student", FOLDER / "roberta"],
    }
    for message, arguments in cases.items():
        status, _, err = command("distill", *arguments, "--out", tmp_path / "run")
        assert (status, message in err) == (1, True), err
