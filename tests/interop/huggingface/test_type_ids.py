"""A published model gets type ids only if its tokenizer gives them in transformers."""

import json

import numpy as np
import pytest

import tfm
from tests import published
from tests.published import FOLDER, edit
from tests.toy import assert_close, assert_same
from tfm.data.tokenizers.tokenizer_config import WITH_TYPE_IDS

WITHOUT = ["input_ids", "attention_mask"]
WITH = [*WITHOUT, "token_type_ids"]
TOKENIZERS = [
    ({"tokenizer_class": "BertTokenizerFast"}, True),
    ({"tokenizer_class": "BertTokenizer", "model_input_names": WITHOUT}, False),
    ({"tokenizer_class": "DistilBertTokenizer"}, False),
    ({"tokenizer_class": "PreTrainedTokenizerFast"}, False),
    ({"tokenizer_class": "TokenizersBackend", "model_input_names": WITH}, True),
]
ROWS = [("oak", "elm ash", "a"), ("ant", "bee fly", "b")]


def bert_with(folder, options):
    edit(published.copy("bert", folder) / "tokenizer_config.json", **options)
    return folder / "bert"


def first_weights(model):
    return model.attention("oak ash", "elm").weights["encoder"][0]


@pytest.mark.parametrize(("options", "gives"), TOKENIZERS)
def test_the_tokenizer_decides_and_an_export_keeps_to_it(tmp_path, options, gives):
    model = tfm.load(bert_with(tmp_path, options))
    model.export(tmp_path / "exported")
    model.save(tmp_path / "saved")
    names = json.loads((tmp_path / "exported/tokenizer_config.json").read_text())["model_input_names"]
    assert sorted(names) == sorted(WITH if gives else WITHOUT)
    for loaded in model, tfm.load(tmp_path / "exported"), tfm.load(tmp_path / "saved"):
        assert loaded.module.config.reads_type_ids == gives
        assert_same(loaded.params, model.params)


def test_with_no_type_ids_both_texts_have_the_first_type(tmp_path):
    typed = tfm.load(FOLDER / "bert")
    params = typed.params["params"]
    alike = typed.with_params({"params": params | {"types": params["types"][np.array([0, 0])]}})
    found = first_weights(tfm.load(bert_with(tmp_path, {"model_input_names": WITHOUT})))
    assert_close(found, first_weights(alike))
    assert np.abs(found - first_weights(typed)).max() > 0.01


def test_an_onnx_export_takes_what_its_tokenizer_gives(tmp_path):
    import onnx

    tfm.load(bert_with(tmp_path, {"model_input_names": WITHOUT})).export(tmp_path / "out", format="onnx")
    assert [given.name for given in onnx.load(tmp_path / "out/model.onnx").graph.input] == WITHOUT


@pytest.mark.slow
def test_a_run_that_began_with_type_ids_goes_on_with_them(tmp_path):
    options = {"learning_rate": 0.05, "out": tmp_path / "run"}
    tfm.finetune("classify", FOLDER / "bert", ROWS, ROWS, steps=1, **options)
    start = bert_with(tmp_path, {"model_input_names": WITHOUT})
    assert tfm.finetune("classify", start, ROWS, ROWS, steps=2, **options).module.config.reads_type_ids


@pytest.mark.peers
@pytest.mark.parametrize("options", [options for options, _ in TOKENIZERS])
def test_a_classifier_of_pairs_agrees_with_transformers(tmp_path, options):
    import transformers

    from tests.interop.huggingface.test_published_heads import assert_classifies
    from tests.published.make import randomised

    folder = bert_with(tmp_path, options)
    randomised(transformers.AutoModelForSequenceClassification.from_pretrained(folder)).save_pretrained(folder)
    tfm.load(folder).export(tmp_path / "out")
    for each in folder, tmp_path / "out":
        assert_classifies(each, ["oak ash\telm fly"])


@pytest.mark.peers
def test_the_classes_that_give_type_ids_are_transformers():
    from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

    for name in *WITH_TYPE_IDS, "Albert", "Herbert", "MPNet", "Roberta", "XLMRoberta", "Camembert":
        names = tokenizer_class_from_name(f"{name}Tokenizer").model_input_names
        assert ("token_type_ids" in names) == (name in WITH_TYPE_IDS)
