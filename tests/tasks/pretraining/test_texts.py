"""How a run of pretraining reads its text, as it starts and as it resumes."""

import textwrap

import pytest

from tests.data.test_wrapping import ENGLISH
from tests.toy import job_for, random_encoder
from tfm.runs.folder import Run
from tfm.runs.spec import History

WRAPPED = [textwrap.fill(paragraph, 50) for paragraph in ENGLISH]


def prepared(folder, documents, valid=None, **flags):
    (folder / "text").write_text("\n\n".join(documents))
    return job_for("masked_lm", folder / "run", text=folder / "text", valid_texts=valid, **flags)


@pytest.fixture
def start(tmp_path):
    random_encoder(tmp_path).save(tmp_path / "start")
    return tmp_path / "start"


def test_wrapped_text_that_stands_twice_is_unwrapped_and_held_out_once(tmp_path, start):
    task = prepared(tmp_path, WRAPPED + WRAPPED[1:], init=start).task
    held = {ENGLISH[19], ENGLISH[39], ENGLISH[20]}  # the 20th, the 40th and the 60th
    trained = [paragraph for paragraph in ENGLISH + ENGLISH[1:] if paragraph not in held]
    assert task.train.examples.corpus.statistics["sentences"] == "".join(trained).count(".")
    assert task.valid.examples.corpus.statistics["sentences"] == "".join(held).count(".")


def test_a_run_that_stored_no_facts_goes_on_line_by_line_and_with_its_repeats(tmp_path, start, monkeypatch, capsys):
    documents = WRAPPED + WRAPPED[1:]
    with monkeypatch.context() as patch:
        patch.setattr("tfm.tasks.pretraining.texts.FACTS", {})
        spec = prepared(tmp_path, documents, init=start).spec
    Run(tmp_path / "run").write(spec, History())
    monkeypatch.setattr("tfm.runs.checkpoints.Checkpoints.steps", lambda _: [1])
    capsys.readouterr()
    job = prepared(tmp_path, documents, init=start)
    lines = [line for n, document in enumerate(documents, 1) if n % 20 for line in document.splitlines()]
    assert job.task.train.examples.corpus.statistics["lines"] == len(lines)
    assert job.spec.facts == {}
    assert "are also trained on" in capsys.readouterr().err


def test_validation_text_that_is_trained_on_gets_a_warning(tmp_path, start, capsys):
    prepared(tmp_path, WRAPPED[:30], ENGLISH[29:], init=start)
    shared, total = ENGLISH[29].count("."), "".join(ENGLISH[29:]).count(".")
    assert f"{shared} of the {total} validation sentences are also trained on" in capsys.readouterr().err


def test_shorter_rows_leave_a_model_the_length_that_it_had(tmp_path, start, capsys):
    job = prepared(tmp_path, ENGLISH, init=start, length=24)
    assert (job.task.train.row_tokens, job.spec.limits.length) == (24, 32)
    assert "the rows have 24 tokens, and the result takes 32" in capsys.readouterr().err
