"""Published folders whose files are cut short, or do not agree with each other."""

import contextlib
import json
import tracemalloc

import pytest
from safetensors.numpy import load_file, save_file

import tfm
from tests import published
from tests.published import FOLDER, TEXTS, edit
from tests.toy import assert_same
from tfm.interop.huggingface import vocabularies

# A model's table of embeddings, and another name that transformers ties to it.
TIED = [
    ("bert", "bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"),
    ("roformer", "roformer.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"),
    ("distilbert", "distilbert.embeddings.word_embeddings.weight", "vocab_projector.weight"),
    ("roberta", "roberta.embeddings.word_embeddings.weight", "lm_head.decoder.weight"),
    ("modernbert", "model.embeddings.tok_embeddings.weight", "decoder.weight"),
    ("gpt2", "transformer.wte.weight", "lm_head.weight"),
    ("t5", "shared.weight", "decoder.embed_tokens.weight"),
    ("marian", "model.shared.weight", "model.encoder.embed_tokens.weight"),
]


def add_tensor(folder, name, like, plus):
    tensors = load_file(folder / "model.safetensors")
    save_file(tensors | {name: tensors[like] + plus}, folder / "model.safetensors")
    return tensors[like] + plus


@pytest.mark.parametrize(("name", "table", "other"), TIED)
def test_a_second_table_is_refused_unless_it_equals_the_first(tmp_path, name, table, other):
    folder = published.copy(name, tmp_path)
    expected = add_tensor(folder, other, table, 0)
    assert_same(tfm.load(folder).params["params"]["embedding"]["table"], expected)
    add_tensor(folder, other, table, 0.01)
    with pytest.raises(tfm.UserError, match=f"^{other} .* is not tied to {table}"):
        tfm.load(folder)


@pytest.mark.parametrize(("name", "table"), [("t5", "shared.weight"), ("marian", "model.shared.weight")])
def test_a_translators_own_output_table_is_used(tmp_path, name, table):
    expected = add_tensor(published.copy(name, tmp_path), "lm_head.weight", table, 1)
    assert_same(tfm.load(tmp_path / name).params["params"]["output"]["table"], expected)


@pytest.mark.parametrize(("name", "head"), [("bert", "cls.predictions"), ("roberta", "lm_head")])
def test_of_two_biases_that_of_the_output_layer_is_used(tmp_path, name, head):
    expected = add_tensor(published.copy(name, tmp_path), f"{head}.decoder.bias", f"{head}.bias", 1)
    assert_same(tfm.load(tmp_path / name).params["params"]["masked_lm"]["bias"], expected)


@pytest.mark.parametrize(
    ("name", "field", "message"),
    [
        ("bert", "num_hidden_layers", "lacks the tensor bert.encoder.layer.2"),
        ("distilbert", "n_layers", "lacks the tensor distilbert.transformer.layer.2"),
        ("modernbert", "num_hidden_layers", "layer_types"),
        ("gpt2", "n_layer", "lacks the tensor transformer.h.2"),
        ("t5", "num_decoder_layers", "lacks the tensor decoder.block.2"),
        ("marian", "encoder_layers", "lacks the tensor model.encoder.layers.1"),
        ("marian", "d_model", "has the shape"),
        ("modernbert", "hidden_size", "has the shape"),
        ("t5", "relative_attention_max_distance", "relative_attention_max_distance"),
    ],
)
def test_a_size_of_millions_is_refused_before_anything_of_that_size_is_made(tmp_path, name, field, message):
    edit(published.copy(name, tmp_path) / "config.json", **{field: 2_000_000})
    tfm.load(FOLDER / name)  # for its imports
    tracemalloc.start()
    try:
        with pytest.raises(tfm.UserError, match=message):
            tfm.load(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "field"), [("bert", "intermediate_size"), ("modernbert", "local_attention")])
def test_a_size_that_would_overflow_is_refused_by_name(tmp_path, name, field):
    edit(published.copy(name, tmp_path) / "config.json", **{field: 10**30})
    with pytest.raises(tfm.UserError, match=field):
        tfm.load(tmp_path / name)


def test_an_id_of_billions_is_refused(tmp_path):
    file = published.copy("bert", tmp_path) / "tokenizer.json"
    model = json.loads(file.read_bytes())["model"]
    edit(file, model=model | {"vocab": model["vocab"] | {"oak": 4_000_000_000}})
    with pytest.raises(tfm.UserError, match="ids up to 4,000,000,000"):
        tfm.load(file.parent)


@pytest.mark.parametrize(
    ("name", "file"), [("bert", "vocab.txt"), ("roberta", "merges.txt"), ("gpt2", "merges.txt"), ("gpt2", "vocab.json")]
)
def test_a_vocabulary_that_is_cut_in_half_is_refused(tmp_path, name, file):
    folder = published.with_older_files(published.copy(name, tmp_path))
    assert tfm.load(folder).tokenizer.encode_all(TEXTS) == tfm.load(FOLDER / name).tokenizer.encode_all(TEXTS)
    whole = (folder / file).read_bytes()
    (folder / file).write_bytes(whole[: whole.rfind(b"\n", 0, len(whole) // 2) + 1 or len(whole) // 2])
    with pytest.raises(tfm.UserError, match=f"{file} is cut short" if file.endswith("txt") else "tokenizer"):
        tfm.load(folder)


@pytest.mark.parametrize("file", ["source.spm", "target.spm"])
def test_a_sentencepiece_model_that_ends_after_a_piece_is_refused(tmp_path, file):
    file = published.copy("marian", tmp_path) / file
    whole, end = file.read_bytes(), 0
    for _ in range(8):  # each piece has a tag, and its length in one byte
        end += 2 + whole[end + 1]
    for size in end, 0:
        file.write_bytes(whole[:size])
        with pytest.raises(tfm.UserError, match=f"{file.name} is cut short"):
            tfm.load(file.parent)


@pytest.mark.parametrize(
    ("pieces", "embeddings", "is_cut"),
    [
        *[(30_522, size, False) for size in (30_522, 30_525, 30_528, 30_592, 30_720)],
        *[(pieces, 30_522, True) for pieces in (15_261, 30_000)],
        (32_100, 32_128, False),
        (16_384, 32_768, True),
        (64, 128, True),
    ],
)
def test_a_table_may_be_padded(tmp_path, pieces, embeddings, is_cut):
    (tmp_path / "vocab.txt").touch()
    with pytest.raises(tfm.UserError, match="cut short") if is_cut else contextlib.nullcontext():
        vocabularies.require_whole(tmp_path, pieces, embeddings)
