import jax
import numpy as np
import pytest

import tfm
from tests.toy import QUICK, SMALL, job_for, settings, toy_documents, toy_pairs, write_documents
from tfm.training.config import TrainingConfig
from tfm.training.optimizers import make_optimizer

MUON = QUICK | {"optimizer": "muon"}


def translator_spec(folder, **given):
    return job_for("translate", folder, pairs=toy_pairs(400), **MUON | given).spec


@pytest.mark.parametrize(("epochs", "dropouts"), [(2, (0, 0)), (6, (0.1, 0.05)), (10, (0.2, 0.1)), (30, (0.2, 0.1))])
def test_dropout_follows_the_epochs(tmp_path, epochs, dropouts):
    job = job_for("translate", tmp_path, pairs=toy_pairs(400), epochs=epochs, **MUON)
    assert (job.task.module.config.dropout, job.task.options.word_dropout) == dropouts


@pytest.mark.parametrize(("task", "epochs", "dropout"), [("masked_lm", 6, 0), ("masked_lm", 40, 0.1), ("gpt", 6, 0.05)])
def test_a_small_corpus_gets_dropout_by_the_tokens_that_are_predicted(tmp_path, task, epochs, dropout):
    text = write_documents(tmp_path / "text", toy_documents(60))
    job = job_for(task, tmp_path / "run", text=text, epochs=epochs, **SMALL)
    assert job.task.module.config.dropout == dropout


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"steps": 7000}, (0.01, 60, 0.95, 1)),
        ({"steps": 1001}, (0.01, 60, 0.95, 1)),
        ({"steps": 500}, (0.012, 30, 0.9, 0.25)),
        ({"steps": 5}, (0.012, 15, 0.8, 0.06)),
        ({"steps": 500, "learning_rate": 0.001, "head_start": False}, (0.001, 30, 0.9, 1)),
        ({"steps": 500, "optimizer": "adamw"}, (0.01, 60, 0.95, 1)),
        ({"minutes": 0.01}, (0.012, 15, 0.8, 0.06)),
        ({"minutes": 10}, (0.01, 60, 0.95, 1)),
    ],
)
def test_the_rates_follow_the_steps(tmp_path, given, expected):
    training = translator_spec(tmp_path, **given).training
    assert (training.learning_rate, training.warmup_steps, training.momentum, training.embedding_rate) == expected


def test_a_papers_preset_stays_as_it_is(tmp_path):
    assert translator_spec(tmp_path, preset="base", steps=3).model.dropout == 0.1


def test_a_run_says_what_it_chose_and_keeps_it_when_it_is_extended(tmp_path, capsys):
    tfm.train(pairs=toy_pairs(400), out=tmp_path / "run", steps=2, **QUICK)
    assert "chose --dropout 0 --word-dropout 0" in capsys.readouterr().err
    assert settings(tmp_path / "run")["model"]["dropout"] == 0
    extended = job_for("translate", tmp_path / "run", pairs=toy_pairs(400), steps=5000).spec
    assert (extended.model.dropout, extended.options.word_dropout) == (0, 0)
    anew = job_for("translate", tmp_path / "anew", pairs=toy_pairs(400), init=tmp_path / "run", steps=5000).spec
    assert (anew.model.dropout, anew.options.word_dropout, anew.training.learning_rate) == (0.1, 0, 0.002)


def test_the_embeddings_alone_have_their_own_rate():
    ones = np.ones((2, 2), np.float32)
    params = {"params": {"embedding": {"table": ones}, "output": {"kernel": ones}}}
    optimizer = make_optimizer(TrainingConfig(steps=1, embedding_rate=0.25))
    directions, _ = optimizer.update(params, optimizer.init(params), params)
    np.testing.assert_allclose(jax.tree.leaves(directions), [0.25 * ones, ones], rtol=1e-4)
