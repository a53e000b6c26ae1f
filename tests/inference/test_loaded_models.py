"""`with_params`, `save`, a head as a function, and a model to start from that is changed."""

import jax
import numpy as np
import pytest

import tfm
from tests.stored.test_stored_runs import FORERUNNERS, unpacked
from tests.toy import assert_close, assert_same, job_for, random_encoder, toy_documents, write_documents


def outputs(model):
    if isinstance(model, tfm.Translator):
        return model.search(["red cat."], beam=1)[0][0].score
    if isinstance(model, tfm.Predictor):
        return model.predict([("oak elm.", "ash")])[0]["score"]
    return model.embed(["oak elm."])


@pytest.mark.parametrize(
    "kind", ["translator", "regress", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ["bert", *FORERUNNERS])]
)
def test_a_model_with_other_weights_is_saved_and_opens_the_same(tmp_path, kind):
    model = tfm.load(unpacked("format-2", tmp_path) / kind)
    before = outputs(model)
    changed = model.with_params(jax.tree.map(lambda x: 2 * np.asarray(x, jax.numpy.bfloat16), model.params))
    changed.save(tmp_path / "saved")
    opened = tfm.load(tmp_path / "saved")
    assert type(opened) is type(model)
    assert_same(opened.params, changed.params)
    assert_same(outputs(opened), outputs(changed))
    assert_same(outputs(model), before)
    assert not np.allclose(outputs(opened), before)


def test_wrong_weights_a_folder_in_use_and_a_damaged_file_are_refused(tmp_path):
    model = random_encoder(tmp_path)
    with pytest.raises(tfm.UserError, match=r"is of the shape \(1, \d+.*and of the shape \(\d+"):
        model.with_params(jax.tree.map(lambda x: np.asarray(x)[None], model.params))
    model.save(tmp_path / "saved")
    with pytest.raises(tfm.UserError, match="saved"):
        model.save(tmp_path / "saved")
    with pytest.raises(tfm.UserError, match="saved model"):
        tfm.pretrain("bert", texts=["oak."], out=tmp_path / "saved")
    weights = tmp_path / "saved/weights/params.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\1")
    with pytest.raises(tfm.UserError, match="params.safetensors"):
        tfm.load(tmp_path / "saved")


def test_a_head_as_a_pure_function_gives_what_predict_gives(tmp_path):
    model = tfm.load(unpacked("format-2", tmp_path) / "regress")
    tokenizer = model.tokenizer
    first = [tokenizer.cls_id, *tokenizer.encode("oak elm."), tokenizer.sep_id]
    tokens = tfm.Tokens.pad([[*first, *tokenizer.encode("ash"), tokenizer.sep_id]], 20)
    type_ids = np.int32(tokens.positions >= len(first))
    assert_close(jax.jit(model.logits)(model.params, tokens, type_ids)[0, 0], outputs(model))


@pytest.mark.parametrize("positions", ["rope", "learned"])
def test_max_length_grows_unless_positions_are_learned(tmp_path, positions):
    random_encoder(tmp_path, positions=positions).save(tmp_path / "start")
    text = write_documents(tmp_path / "text", toy_documents(100))
    flags = {"text": text, "init": tmp_path / "start", "max_length": 48}
    if positions == "learned":
        with pytest.raises(tfm.UserError, match="--max-length 32, not 48; its positions are learned"):
            job_for("masked_lm", tmp_path / "run", **flags)
    else:
        spec = job_for("masked_lm", tmp_path / "run", **flags).spec
        assert (spec.model.max_length, spec.limits.length) == (48, 48)
