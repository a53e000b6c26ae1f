"""What a run takes from its flags, from the model that it starts from, and from the run that it resumes."""

import functools
import json
import shutil

import jax
import numpy as np
import pytest

import tfm
from tests.toy import QUICK, random_encoder, records, toy_documents, toy_pairs, write_documents
from tfm import preparing
from tfm.data.readers.examples import Columns
from tfm.data.readers.sources import TextSources
from tfm.tasks.finetune import presets
from tfm.runs.request import Request
from tfm.tasks.translate.prepare import prepare

LABELLED = [(text, str(n % 4)) for n, sentences in enumerate(toy_documents(40)) for text in sentences]


@pytest.fixture
def stored(translator, tmp_path):
    """A copy of a run, as far as `prepare` looks at it."""
    for name in "config.json", "tokenizer.model":
        (tmp_path / name).write_bytes((translator.folder / name).read_bytes())
    shutil.copytree(translator.folder / "checkpoints/500", tmp_path / "checkpoints/500")
    return tmp_path


def test_flags_that_are_left_out_come_from_the_run(stored):
    earlier = json.loads((stored / "config.json").read_text())
    settings = prepare(toy_pairs(1500), None, Request(stored, options={"epochs": 90})).settings
    assert (settings["model"], settings["options"]) == (earlier["model"], earlier["options"])
    assert settings["training"] == earlier["training"] | {"steps": None, "epochs": 90}


def test_a_field_that_an_older_run_lacks_has_the_value_that_it_had_then(stored):
    settings = json.loads((stored / "config.json").read_text())
    del settings["training"]["average"]
    (stored / "config.json").write_text(json.dumps(settings))
    assert prepare(toy_pairs(1500), None, Request(stored)).training.average == 0
    with pytest.raises(tfm.UserError, match="--average 0.0, not 0.9"):
        prepare(toy_pairs(1500), None, Request(stored, options={"average": 0.9}))


def test_a_run_that_stored_a_number_for_a_boolean_resumes(stored):
    settings = json.loads((stored / "config.json").read_text())
    settings["training"] |= {"fsdp": 1, "remat": 0, "accumulate": 1, "profile": True}
    (stored / "config.json").write_text(json.dumps(settings))
    training = prepare(toy_pairs(1500), None, Request(stored)).training
    assert (training.fsdp, training.remat, training.accumulate, training.profile) == (True, None, None, False)


def test_fine_tunings_warm_up_follows_a_new_budget_unless_it_was_given():
    for given, expected in ({}, 40), ({"warmup_steps": 7}, 7):
        first = presets.adapted_recipe("tiny", presets.RECIPES["tiny"], 50, {"steps": 200} | given, False, "text")
        assert presets.rescheduled(first, first.updated({"steps": 400}), 50, {"steps": 400}).warmup_steps == expected


@pytest.mark.parametrize("options", [{"freeze": "embedding*"}, {"fsdp": 1}, {"header": "no"}])
def test_a_boolean_takes_nothing_else(tmp_path, options):
    with pytest.raises(tfm.UserError, match=f"--{next(iter(options))} must be True or False"):
        tfm.finetune("classify", random_encoder(tmp_path), LABELLED, **options)


def test_freezing_is_refused_beside_trainable(tmp_path):
    with pytest.raises(tfm.UserError, match="--freeze trains the head alone"):
        tfm.finetune("classify", random_encoder(tmp_path), LABELLED, freeze=True, trainable="norm|head")


def test_an_own_attention_trains_and_validates_a_loaded_model_on_whole_rows(tmp_path):
    lengths = []

    @functools.wraps(tfm.attend)
    def watched(q, k, v, mask, bias=None):
        lengths.append((q.shape[1], k.shape[1]))
        return tfm.attend(q, k, v, mask, bias)

    request = Request(tmp_path, overrides={"attend": watched})
    job = preparing.prepare_finetuning("classify", random_encoder(tmp_path), LABELLED, None, Columns(), request)
    for network in job.task.network, job.task.scorer:
        lengths.clear()
        jax.eval_shape(network.__call__, job.params, job.task.train.batch(np.arange(2), np.uint32([0, 1])))
        assert lengths == [(64, 64)] * 2


def test_an_export_keeps_the_length_that_it_was_trained_on(tmp_path):
    whole = random_encoder(tmp_path)
    short = tfm.Encoder(whole.module, whole.params, whole.tokenizer, 8, tmp_path, "tiny")
    short.export(tmp_path)
    text = ["ant bee moth wasp fly oak elm pine birch ash"]
    np.testing.assert_array_equal(tfm.load(tmp_path).embed(text), short.embed(text))
    assert np.abs(whole.embed(text) - short.embed(text)).max() > 1e-3


@pytest.mark.slow
def test_a_fine_tuned_bert_is_pretrained_further_with_the_recipe_for_continuing(tmp_path):
    tuned = tfm.finetune("classify", random_encoder(tmp_path), LABELLED, steps=2, preset="base", out=tmp_path / "tuned")
    text = write_documents(tmp_path / "text", toy_documents(100))
    request = Request(tmp_path / "run", init=tuned.folder)
    job = preparing.prepare_pretraining("bert", TextSources(text, None, None, None), False, request)
    assert (job.settings["preset"], job.training.epochs, job.training.steps) == ("published", 1, None)


@pytest.mark.slow
@pytest.mark.slowest
def test_runs_that_began_from_a_model_resume_with_their_data_alone(tmp_path):
    random_encoder(tmp_path).export(tmp_path / "start")
    text = write_documents(tmp_path / "text", toy_documents(100))
    options = {"batch_tokens": QUICK["batch_tokens"], "log_every": 1, "dropout": 0.3, "steps": 2}
    tfm.pretrain("bert", text, init=tmp_path / "start", mask_rate=0.3, out=tmp_path / "a", **options)
    tfm.pretrain("bert", text, out=tmp_path / "a", steps=4)
    tfm.finetune("classify", tmp_path / "start", LABELLED, freeze=True, out=tmp_path / "b", **options)
    tfm.finetune("classify", tmp_path / "start", LABELLED, out=tmp_path / "b", steps=4)
    for run in "a", "b":
        assert [line["step"] for line in records(tmp_path / run) if "loss" in line] == [1, 2, 3, 4]
        assert tfm.load(tmp_path / run).module.config.dropout == 0.3
