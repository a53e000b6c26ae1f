"""What a run takes from its flags, from the model that it starts from, and from the run that it resumes."""

import functools
import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

import tfm
from tests.toy import QUICK, job_for, random_encoder, records, toy_documents, toy_pairs, write_documents
from tfm.catalogue import schema_of
from tfm.inference.headed import Headed
from tfm.inference.jax_network import JaxNetwork
from tfm.runs.folder import Run
from tfm.runs.spec import TextLimits
from tfm.tasks.finetune import presets

LABELLED = [(text, str(n % 4)) for n, sentences in enumerate(toy_documents(40)) for text in sentences]


@pytest.fixture
def stored(translator, tmp_path):
    """A copy of a run, as far as `prepare` looks at it."""
    for name in "config.json", "tokenizer.model":
        (tmp_path / name).write_bytes((translator.folder / name).read_bytes())
    shutil.copytree(translator.folder / "checkpoints/500", tmp_path / "checkpoints/500")
    return tmp_path


def test_flags_that_are_left_out_come_from_the_run(stored):
    earlier = Run(stored).spec(schema_of)
    spec = job_for("translate", stored, pairs=toy_pairs(1500), epochs=90).spec
    assert spec == replace(earlier, training=replace(earlier.training, steps=None, epochs=90))


def test_a_field_that_an_older_run_lacks_has_the_value_that_it_had_then(stored):
    settings = json.loads((stored / "config.json").read_text())
    del settings["training"]["average"]
    (stored / "config.json").write_text(json.dumps(settings))
    assert job_for("translate", stored, pairs=toy_pairs(1500)).spec.training.average == 0
    with pytest.raises(tfm.UserError, match="--average 0.0, not 0.9"):
        job_for("translate", stored, pairs=toy_pairs(1500), average=0.9)


def test_a_run_that_stored_a_number_for_a_boolean_resumes(stored):
    settings = json.loads((stored / "config.json").read_text())
    settings["training"] |= {"fsdp": 1, "remat": 0, "accumulate": 1, "profile": True}
    (stored / "config.json").write_text(json.dumps(settings))
    training = job_for("translate", stored, pairs=toy_pairs(1500)).spec.training
    assert (training.fsdp, training.remat, training.accumulate, training.profile) == (True, None, None, False)


def test_fine_tunings_warm_up_follows_a_new_budget_unless_it_was_given(tmp_path):
    encoder = random_encoder(tmp_path)
    for given, expected in ({}, 40), ({"warmup_steps": 7}, 7):
        first = job_for("classify", tmp_path / "run", model=encoder, train=LABELLED, steps=200, **given).spec.training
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

    job = job_for("classify", tmp_path, model=random_encoder(tmp_path), train=LABELLED, attend=watched)
    validating = JaxNetwork(job.task.plain, job.params, job.spec.limits).fast
    for network in job.task.model, Headed.of(validating, job.task.problem.head_shape):
        lengths.clear()
        jax.eval_shape(network.__call__, job.params, job.task.train.batch(np.arange(2), np.uint32([0, 1])))
        assert lengths == [(64, 64)] * 2


def test_an_export_keeps_the_length_that_it_was_trained_on(tmp_path):
    whole = random_encoder(tmp_path)
    short = whole.with_network(replace(whole.network, limits=TextLimits(8)))
    short.export(tmp_path)
    text = ["ant bee moth wasp fly oak elm pine birch ash"]
    np.testing.assert_array_equal(tfm.load(tmp_path).embed(text), short.embed(text))
    assert np.abs(whole.embed(text) - short.embed(text)).max() > 1e-3


@pytest.mark.slow
def test_a_fine_tuned_bert_is_pretrained_further_with_the_recipe_for_continuing(tmp_path):
    tuned = tfm.finetune("classify", random_encoder(tmp_path), LABELLED, steps=2, preset="base", out=tmp_path / "tuned")
    text = write_documents(tmp_path / "text", toy_documents(100))
    job = job_for("masked_lm", tmp_path / "run", text=text, init=tuned.folder)
    assert (job.spec.preset, job.spec.training.epochs, job.spec.training.steps) == ("published", 1, None)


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
