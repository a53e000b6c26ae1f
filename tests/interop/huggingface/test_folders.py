"""The rest of a published model's folder: its modules, its added tokens and the formats of its weights."""

import json

import flax.serialization
import jax.numpy as jnp
import pytest
from flax.traverse_util import unflatten_dict
from safetensors.numpy import load_file, save_file

import tfm
from tests import published
from tests.published import FOLDER, TEXTS, edit
from tests.toy import assert_close, assert_same, random_encoder
from tfm.interop.huggingface import hub


@pytest.fixture
def sentences(tmp_path):
    return published.copy("sentences", tmp_path)


@pytest.fixture
def bert(tmp_path):
    random_encoder(tmp_path).export(tmp_path / "bert")
    return tmp_path / "bert"


def test_vectors_are_sentence_transformers_own_after_an_export_and_a_save_too(tmp_path):
    model = tfm.load(FOLDER / "sentences")
    model.export(tmp_path / "exported")
    model.save(tmp_path / "saved")
    for loaded in model, tfm.load(tmp_path / "exported"), tfm.load(tmp_path / "saved"):
        assert_close(loaded.embed(TEXTS), published.expected("sentences")["vectors"])


def test_pooling_takes_the_place_of_the_modules(sentences):
    modules = json.loads((sentences / "modules.json").read_text())
    last = {"path": "4_Normalize", "type": "sentence_transformers.models.Normalize"}
    (sentences / "modules.json").write_text(json.dumps([*modules, last]))
    model = tfm.load(sentences)
    assert_close(model.embed(TEXTS, pooling="mean"), model.backbone.embed([f"red {text}" for text in TEXTS]))
    with pytest.raises(tfm.UserError, match="only the last layer"):
        model.embed(TEXTS, layers=(-1, -2))


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "weightedmean"}, "weightedmean"),
        ("1_Pooling/config.json", {"pooling_mode": None, "pooling_mode_max_tokens": True}, "max_tokens"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.modules.activation.Mish"}, "Mish"),
        ("config_sentence_transformers.json", {"truncate_dim": 2}, "truncate_dim"),
    ],
)
def test_a_module_that_we_lack_is_refused_until_pooling_is_given(sentences, file, change, named):
    edit(sentences / file, **change)
    model = tfm.load(sentences)
    with pytest.raises(tfm.UserError, match=f"{named}.*--pooling"):
        model.embed(TEXTS)
    assert model.embed(TEXTS, pooling="cls").shape == (3, 8)


def test_an_unknown_module_is_named(sentences):
    modules = (sentences / "modules.json").read_text()
    (sentences / "modules.json").write_text(modules.replace("dense.Dense", "lstm.LSTM"))
    with pytest.raises(tfm.UserError, match="LSTM as module 2"):
        tfm.load(sentences).embed(TEXTS)


@pytest.mark.parametrize("file", ["added_tokens.json", "tokenizer_config.json"])
def test_added_tokens_have_their_ids(bert, file):
    pieces = (bert / "vocab.txt").read_text(encoding="utf-8").split()[:-1]
    (bert / "vocab.txt").write_text("\n".join(pieces), encoding="utf-8")
    (bert / "tokenizer.json").unlink()

    def add(id):
        decoder = {"added_tokens_decoder": {str(id): {"content": "oak-fly", "normalized": True}}}
        edit(bert / file, **({"oak-fly": id} if file == "added_tokens.json" else decoder))

    add(len(pieces) + 1)
    with pytest.raises(tfm.UserError, match="'oak-fly' has the id"):
        tfm.load(bert)
    (bert / file).unlink()
    add(len(pieces))
    assert tfm.load(bert).tokenizer.encode("elm Oak-fly") == [pieces.index("elm"), len(pieces)]


def test_a_tokenizer_json_with_a_normalizer_of_its_own_is_run_as_it_is(bert):
    edit(bert / "tokenizer.json", normalizer={"type": "Replace", "pattern": {"String": "oak"}, "content": "elm"})
    tokenizer = tfm.load(bert).tokenizer
    assert tokenizer.pieces(tokenizer.encode("oak")) == ["elm"]


def test_robertas_older_files_give_the_same_ids(tmp_path):
    folder = published.copy("roberta", tmp_path)
    model = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))["model"]
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
    (folder / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in model["merges"]), encoding="utf-8")
    texts = [*TEXTS, "a [MASK]."]
    assert tfm.load(folder).tokenizer.encode_all(texts) == tfm.load(FOLDER / "roberta").tokenizer.encode_all(texts)


@pytest.mark.parametrize("name", ["BertJapaneseTokenizer", "RoFormerTokenizerFast"])
def test_a_tokenizer_that_segments_first_is_refused_by_name(bert, name):
    edit(bert / "tokenizer_config.json", tokenizer_class=name)
    with pytest.raises(tfm.UserError, match=name):
        tfm.load(bert)


def test_shards_load_as_the_whole_does(bert):
    expected, tensors = tfm.load(bert).params, load_file(bert / "model.safetensors")
    (bert / "model.safetensors").unlink()
    shards = {name: f"model-0000{n % 2 + 1}-of-00002.safetensors" for n, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({name: x for name, x in tensors.items() if shards[name] == shard}, bert / shard)
    edit(bert / "model.safetensors.index.json", weight_map=shards)
    assert_same(tfm.load(bert).params, expected)
    (bert / shard).unlink()
    with pytest.raises(tfm.UserError, match=f"{shard} is missing"):
        tfm.load(bert)


def test_flax_weights_load_the_same(bert):
    expected, flat = tfm.load(bert).params, {}
    for name, x in load_file(bert / "model.safetensors").items():
        *modules, leaf = name.split(".")
        if leaf == "weight":
            leaf = "scale" if x.ndim == 1 else "embedding" if "embeddings" in name else "kernel"
        flat[*modules, leaf] = x.T if leaf == "kernel" else x
    (bert / "model.safetensors").unlink()
    (bert / "flax_model.msgpack").write_bytes(flax.serialization.msgpack_serialize(unflatten_dict(flat)))
    assert_same(tfm.load(bert).params, expected)


def test_bfloat16_weights_are_widened(bert):
    expected = tfm.load(bert).params["params"]["types"].astype(jnp.bfloat16).astype(jnp.float32)
    tensors = load_file(bert / "model.safetensors")
    save_file({name: x.astype(jnp.bfloat16) for name, x in tensors.items()}, bert / "model.safetensors")
    assert_same(tfm.load(bert).params["params"]["types"], expected)


def test_one_format_of_the_weights_is_downloaded():
    files = ["config.json", "pytorch_model.bin", "flax_model.msgpack", "2_Dense/pytorch_model.bin", "onnx/config.json"]
    assert hub.needed(files) == ["config.json", "flax_model.msgpack"]
    assert hub.needed([*files, "model.safetensors"]) == ["config.json", "model.safetensors"]
    dense, shards = ["2_Dense/config.json", "2_Dense/pytorch_model.bin"], ["pytorch_model-00001-of-00001.bin"]
    assert hub.needed([*dense, "training_args.bin", *shards, "pytorch_model.bin.index.json"]) == [
        dense[0],
        "pytorch_model.bin.index.json",
        *shards,
        dense[1],
    ]
