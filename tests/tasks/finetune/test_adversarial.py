"""Adversarial training: the step that moves a text's embeddings, and which runs take it."""

import jax
import numpy as np
import pytest

import tfm
from tests.tasks.finetune.test_head_start import labelled
from tests.toy import assert_close, job_for, random_encoder, records, settings
from tfm.errors import UserError
from tfm.tasks.finetune.adversarial import uphill


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return random_encoder(tmp_path_factory.mktemp("encoder"), layers=1)


def test_each_text_moves_along_its_own_gradient_by_the_length_of_its_vectors():
    vectors, slopes = np.random.default_rng(0).normal(size=(2, 1, 7, 4)).astype(np.float32)
    slopes[0, 5:] = 0
    step = uphill(vectors, np.array([[1, 1, 2, 2, 2, 0, 0]]), lambda x: (slopes * x).sum())
    wanted = np.zeros_like(vectors)
    for text in (slice(0, 2), slice(2, 5)):
        length = np.linalg.norm(vectors[0, text], axis=-1).mean()
        wanted[0, text] = length * slopes[0, text] / np.linalg.norm(slopes[0, text])
    assert_close(step, wanted)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, 0.2),
        ({"epochs": 4}, 0),
        ({"freeze": True}, 0),
        ({"adversarial": 0}, 0),
        ({"epochs": 1, "adversarial": 1}, 1),
    ],
)
def test_a_run_of_many_epochs_is_adversarial(encoder, tmp_path, options, size):
    assert job_for("classify", tmp_path, model=encoder, train=labelled(200), **options).task.adversarial == size


def test_pairs_are_left_as_they_are(encoder, tmp_path):
    pairs = [(text, "oak", label) for text, label in labelled(200)]
    assert job_for("classify", tmp_path, model=encoder, train=pairs).task.adversarial == 0


def test_it_raises_the_loss_and_parts_of_a_batch_make_the_same_update(encoder, tmp_path):
    def run(name, **options):
        options |= {"steps": 2, "dtype": "float32", "dropout": 0, "log_every": 1, "batch_size": 128}
        tfm.finetune("classify", encoder, labelled(400), out=tmp_path / name, **options)
        return next(record["loss"] for record in records(tmp_path / name) if "loss" in record)

    assert run("whole", adversarial=0.5) > run("plain") + 1e-3
    run("parts", adversarial=0.5, accumulate=2)
    assert_close(
        *(jax.device_get(tfm.load(tmp_path / x, checkpoint="latest").params) for x in ("whole", "parts")), 1e-3
    )
    assert settings(tmp_path / "whole")["options"]["adversarial"] == 0.5
    with pytest.raises(UserError, match="--adversarial needs a BERT that is not frozen"):
        run("frozen", adversarial=0.5, freeze=True)
