import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

import tfm
from tests.published import FOLDER, copy, edit
from tests.toy import assert_same, random_encoder
from tfm.interop.huggingface import folders
from tfm.interop.huggingface.bert import BertLayout
from tfm.models.bert import HEADS


@pytest.fixture
def folder(tmp_path):
    random_encoder(tmp_path).export(tmp_path / "model")
    return tmp_path / "model"


def rewrite(folder, rename):
    """Renames each tensor, and drops it if its new name is None."""
    tensors = load_file(folder / "model.safetensors")
    save_file({rename(name): value for name, value in tensors.items() if rename(name)}, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("options", "heads"),
    [({}, HEADS), ({"positions": "rope"}, HEADS[:1]), ({"types": 0, "norm_epsilon": 1e-12}, HEADS[:1])],
)
def test_an_export_loads_back(tmp_path, options, heads):
    encoder = random_encoder(tmp_path, heads, **options)
    encoder.export(tmp_path / "model")
    loaded = tfm.load(tmp_path / "model")
    assert_same(loaded.params, encoder.params)
    assert loaded.module.config == encoder.module.config.updated({"init_deviation": 0.02})
    assert loaded.tokenizer.digest == encoder.tokenizer.digest


def test_norms_named_gamma_and_beta_and_a_bare_body_load_the_same(folder):
    expected = tfm.load(folder).params
    rewrite(folder, lambda name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"))
    assert_same(tfm.load(folder).params, expected)
    rewrite(folder, lambda name: name.removeprefix("bert.") if name.startswith("bert.") else None)
    body = {name: part for name, part in expected["params"].items() if name not in ("masked_lm", "next_sentence")}
    assert_same(tfm.load(folder).params["params"], body)


@pytest.mark.parametrize("missing", ["encoder.layer.1.output.dense.bias", "cls.predictions.transform.dense.weight"])
def test_a_missing_tensor_is_named(folder, missing):
    rewrite(folder, lambda name: None if name.endswith(missing) else name)
    with pytest.raises(tfm.UserError, match=f"lacks the tensor {missing}"):
        tfm.load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden_size": 32}, "has the shape"),
        ({"num_hidden_layers": 1}, "more layers"),
        ({"model_type": "deberta"}, "a deberta model"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"hidden_act": "mish"}, "hidden_act = mish"),
    ],
)
def test_a_config_that_we_would_compute_wrongly_is_refused(folder, change, message):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))
    with pytest.raises(tfm.UserError, match=message):
        tfm.load(folder)


def test_a_mistyped_path_is_an_error(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    for path in (str(folder) + "x", "model/typo", "./typo"):
        with pytest.raises(tfm.UserError, match="there is no folder [^,]*$"):
            tfm.load(path)


def test_export_overwrites_nothing(folder):
    with pytest.raises(tfm.UserError, match="in use"):
        tfm.load(folder).export(folder)


@pytest.mark.parametrize(
    ("options", "message"), [({"positions": "alibi"}, "--positions alibi"), ({"types": 0}, "--types 0")]
)
def test_an_option_that_transformers_lacks_is_refused_by_name(tmp_path, options, message):
    with pytest.raises(tfm.UserError, match=message):
        random_encoder(tmp_path, **options).export(tmp_path / "model")


@pytest.mark.parametrize("change", [{"model_type": "deberta"}, {"hidden_act": "mish"}])
def test_a_model_is_refused_by_its_config_alone(tmp_path, change):
    shutil.copy(FOLDER / "roberta/config.json", tmp_path)
    assert folders.require_supported(tmp_path)[1].width == 8
    edit(tmp_path / "config.json", **change)
    with pytest.raises(tfm.UserError, match=next(iter(change.values()))):
        folders.require_supported(tmp_path)


def test_a_new_family_is_one_layout_and_may_have_its_own_activation_in_a_classifier(tmp_path, monkeypatch):
    class Relative(BertLayout):
        model_type = "relative"
        summary_activation = "silu"

    monkeypatch.setitem(folders.LAYOUTS, "relative", Relative())
    folder = copy("bert", tmp_path)
    assert tfm.load(folder).module.summary_activation == "tanh"
    edit(folder / "config.json", model_type="relative")
    model = tfm.load(folder)
    assert model.module.summary_activation == "silu"
    model.export(tmp_path / "out")
    assert folders.require_supported(tmp_path / "out")[0].model_type == "relative"
