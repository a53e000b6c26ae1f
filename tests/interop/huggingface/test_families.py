"""Each published family, against what transformers computed for a small model of it."""

import json

import jax
import numpy as np
import pytest

import tfm
from tests import published
from tests.published import BERTS, ENCODERS, FOLDER, TEXTS, TRANSLATORS
from tests.toy import assert_close, assert_same, flags, toy_documents, toy_pairs, write_documents
from tfm.data.tokenizers.multilingual import openings
from tfm.tasks.translate.inspecting import source_ids
from tfm.tasks.translate.network import SearchConfig


def encoder_logits(model):
    tokens = tfm.Tokens.pad([model.tokenizer.add_special_tokens(model.tokenizer.encode(text)).ids for text in TEXTS])

    def logits(params):
        return model.module.apply(params, model.module.apply(params, tokens), method="token_logits")

    return tokens, np.asarray(jax.jit(logits)(model.params))


@pytest.mark.parametrize("name", BERTS + ENCODERS)
def test_an_encoder_gives_transformers_ids_and_logits(name):
    (tokens, logits), expected = encoder_logits(tfm.load(FOLDER / name)), published.expected(name)
    valid = expected["attention_mask"] > 0
    assert tokens.ids[valid].tolist() == expected["input_ids"][valid].tolist()
    assert_close(logits[valid][:, :16], expected["logits"][valid])


def test_a_gpt2_gives_transformers_ids_and_logits():
    model, expected = tfm.load(FOLDER / "gpt2"), published.expected("gpt2")
    tokens, valid = tfm.Tokens.pad(model.tokenizer.encode_all(TEXTS)), expected["attention_mask"] > 0
    assert tokens.ids[valid].tolist() == expected["input_ids"][valid].tolist()
    assert_close(
        np.asarray(jax.jit(model.module.apply)(model.params, tokens))[valid][:, :16], expected["logits"][valid]
    )


@pytest.mark.parametrize("name", TRANSLATORS)
def test_a_translator_gives_transformers_ids_and_logits(name):
    model, expected = tfm.load(FOLDER / name), published.expected(name)
    tokenizer, labels = model.tokenizer, expected["labels"]
    texts = published.texts_for(name)
    source = tfm.Tokens.pad([[*openings(tokenizer)[0], *tokenizer.encode(text), tokenizer.end_id] for text in texts])
    assert source.ids[source.segment_ids > 0].tolist() == expected["input_ids"][expected["attention_mask"] > 0].tolist()
    (target,) = tokenizer.encode_targets([toy_pairs(1)[0][1]])
    assert [*target, tokenizer.end_id] == labels[0, : len(target) + 1].tolist()
    read = tfm.Tokens.pad([[tokenizer.start_id, *row[:-1]] for row in labels])
    logits, valid = jax.jit(model.module.apply)(model.params, source, read)[..., :16], labels != tokenizer.pad_id
    assert_close(np.asarray(logits)[valid], expected["logits"][valid], 1e-4)


@pytest.mark.parametrize("name", [*BERTS, *ENCODERS, "gpt2", *TRANSLATORS])
def test_an_export_and_a_saved_model_come_back_whole(name, tmp_path):
    model = tfm.load(FOLDER / name)
    model.export(tmp_path / "exported", format="huggingface")
    model.save(tmp_path / "saved")
    for loaded in map(tfm.load, (tmp_path / "exported", tmp_path / "saved")):
        assert_same(loaded.params, model.params)
        assert (loaded.module.config, loaded.network.limits) == (model.module.config, model.network.limits)
        assert loaded.tokenizer.encode_all(TEXTS) == model.tokenizer.encode_all(TEXTS)
    configs = [json.loads((folder / "config.json").read_text()) for folder in (FOLDER / name, tmp_path / "exported")]
    assert configs[0]["architectures"] == configs[1]["architectures"]


def test_camembert_is_read_and_written_as_itself(tmp_path):
    folder = published.copy("xlm-roberta", tmp_path)
    published.edit(folder / "config.json", model_type="camembert")
    model = tfm.load(folder)
    assert_same(model.params, tfm.load(FOLDER / "xlm-roberta").params)
    model.export(tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text())["architectures"] == ["CamembertForMaskedLM"]


def test_a_pair_has_the_models_own_special_tokens():
    segment = tfm.load(FOLDER / "roberta").tokenizer.add_special_tokens([7, 8], [9])
    assert (segment.ids, segment.type_ids, segment.starts) == ([0, 7, 8, 2, 2, 9, 2], [0] * 7, [1, 5])


def test_mask_stands_for_the_models_own_token(command):
    model = tfm.load(FOLDER / "roberta")
    ours, own = model.fill_mask(["oak [MASK] elm", "oak <mask> elm"])
    assert ours[0][0] == pytest.approx(own[0][0])
    _, out, _ = command("fill-mask", FOLDER / "roberta", stdin="oak [MASK] elm\noak <mask> elm\n")
    first, second = out.splitlines()
    assert first == second
    assert "mask" not in first.lower()


def test_a_local_block_attends_within_its_window_alone():
    weights = tfm.load(FOLDER / "modernbert").attention(TEXTS[1]).weights["encoder"]
    places = np.arange(weights.shape[-1])
    far = np.abs(places - places[:, None]) > 3
    assert [bool(layer[:, far].any()) for layer in weights] == [True, False, False, True]
    assert weights[1][:, ~far].all()


@pytest.mark.slow
def test_a_pooled_search_knows_the_positions_of_its_keys():
    """There are more sentences than slots, so later ones start in the middle of the ring."""
    model = tfm.load(FOLDER / "t5")
    sources = [
        source_ids(model.segmenter, source)
        for source, _ in toy_pairs(12)
        if len(source_ids(model.segmenter, source)) <= 16
    ]
    config, plain = SearchConfig(beam=2, batch_size=2), tfm.load(FOLDER / "t5").network.searcher
    plain.pooled = False
    for ours, theirs in zip(
        *(search(model.params, sources, config) for search in (model.network.searcher, plain)), strict=True
    ):
        assert ours.ids[0, : ours.lengths[0]].tolist() == theirs.ids[0, : theirs.lengths[0]].tolist()
        assert ours.scores[0] == pytest.approx(theirs.scores[0], abs=1e-4)


@pytest.mark.slow
def test_a_run_keeps_its_prefix(tmp_path, command):
    (tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in toy_pairs(100)), encoding="utf-8")
    options = {"pairs": tmp_path / "pairs.tsv", "init": FOLDER / "t5", "out": tmp_path / "run", "steps": 2}
    assert command("train", *flags(options), "--prefix", "translate:")[0] == 0
    model = tfm.load(tmp_path / "run")
    assert source_ids(model.segmenter, "red cat") == source_ids(model.segmenter, "translate: red cat", "")
    assert "".join(model.attention("red", "红").keys["encoder"]) == "▁translate:▁red</s>"
    assert model.search(["red cat"], beam=1) == model.search(["translate: red cat"], beam=1, prefix="")
    model.export(tmp_path / "out", format="huggingface")
    assert tfm.load(tmp_path / "out").network.limits.prefix == "translate:"
    status, _, err = command("train", *flags(options), "--prefix", "other:")
    assert (status, "--prefix translate:, not other:" in err) == (1, True)


@pytest.mark.slow
def test_a_t5_that_lacks_its_prefix_or_a_script_says_so(tmp_path, capsys):
    folder = published.copy("t5", tmp_path)
    published.edit(folder / "config.json", task_specific_params={"summarization": {"prefix": "summarize: "}})
    tfm.load(folder).translate(["red кот"], beam=1)
    said = capsys.readouterr().err
    assert "told its task by a prefix" in said
    assert "line 1 has characters that this model's vocabulary lacks" in said


@pytest.mark.slow
@pytest.mark.parametrize("name", ["roberta", *(pytest.param(x, marks=pytest.mark.slowest) for x in ENCODERS[1:])])
def test_an_encoder_goes_on_pretraining(name, tmp_path):
    text = write_documents(tmp_path / "text.txt", toy_documents(100))
    options = {"steps": 30, "learning_rate": 0.02, "batch_tokens": 512, "whole_word": True, "out": tmp_path / "run"}
    folder = published.copy(name, tmp_path)
    published.edit(folder / "tokenizer_config.json", model_max_length=32)
    model = tfm.pretrain("bert", text, init=folder, **options)
    assert model.length == 32
    assert model.evaluate(text)["mlm_loss"] < tfm.load(folder).evaluate(text)["mlm_loss"] - 0.5


@pytest.mark.slow
def test_the_modern_preset_has_no_nsp_and_leaves_as_modernbert(tmp_path):
    text = write_documents(tmp_path / "text.txt", toy_documents(50))
    sizes = {"width": 16, "layers": 2, "heads": 2, "ffn_width": 8, "vocab_size": 200, "max_length": 32}
    model = tfm.pretrain("bert", text, preset="modern", steps=1, batch_tokens=64, out=tmp_path / "run", **sizes)
    options = json.loads((tmp_path / "run/config.json").read_text())["options"]
    assert (options["mask_rate"], options["nsp"]) == (0.3, False)
    model.export(tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text())["architectures"] == ["ModernBertForMaskedLM"]
    assert_same(tfm.load(tmp_path / "out").params, model.params)


@pytest.mark.parametrize(
    ("name", "file", "change"),
    [
        ("roberta", "config.json", {"position_embedding_type": "relative_key"}),
        ("roberta", "config.json", {"hidden_act": "relu"}),
        ("roberta", "config.json", {"quantization_config": {"bits": 4}}),
        ("roberta", "tokenizer_config.json", {"tokenizer_class": "PhobertTokenizer"}),
        ("modernbert", "config.json", {"mlp_bias": True}),
        ("modernbert", "config.json", {"decoder_bias": False}),
        ("modernbert", "config.json", {"classifier_activation": "silu"}),
        ("modernbert", "config.json", {"layer_types": ["sliding_attention"] * 4}),
        ("modernbert", "config.json", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}),
        ("mpnet", "config.json", {"relative_attention_num_buckets": 64}),
        ("deberta", "config.json", {"conv_kernel_size": 3}),
        ("deberta", "config.json", {"share_att_key": False}),
        ("deberta", "config.json", {"pos_att_type": ["c2p"]}),
        ("deberta", "config.json", {"position_buckets": -1}),
        ("electra", "config.json", {"hidden_act": "relu"}),
        ("nllb", "tokenizer_config.json", {"legacy_behaviour": True}),
        ("nllb", "generation_config.json", {"forced_bos_token_id": 7}),
        ("t5", "config.json", {"feed_forward_proj": "gated-relu"}),
        ("t5", "config.json", {"dense_act_fn": "gelu"}),
        ("t5", "generation_config.json", {"no_repeat_ngram_size": 3}),
        ("t5", "generation_config.json", {"decoder_start_token_id": 1}),
        ("marian", "config.json", {"decoder_attention_heads": 4}),
        ("marian", "config.json", {"share_encoder_decoder_embeddings": False}),
        ("marian", "generation_config.json", {"forced_bos_token_id": 2}),
        ("marian", "tokenizer_config.json", {"separate_vocabs": True}),
    ],
)
def test_a_value_that_we_would_compute_wrongly_is_refused_by_name(tmp_path, name, file, change):
    published.edit(published.copy(name, tmp_path) / file, **change)
    with pytest.raises(tfm.UserError, match=f"has {next(iter(change))}.* tfm does not support"):
        tfm.load(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "change"),
    [("modernbert", {"num_hidden_layers": 3, "layer_types": None}), ("t5", {"num_decoder_layers": 1})],
)
def test_no_block_is_left_unread(tmp_path, name, change):
    published.edit(published.copy(name, tmp_path) / "config.json", **change)
    with pytest.raises(tfm.UserError, match="more layers"):
        tfm.load(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        ("roberta", "config.json", {"max_position_embeddings": 20}, "position_embeddings.weight .* has the shape"),
        ("t5", "config.json", {"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
        ("modernbert", "config.json", {"rope_parameters": {"full_attention": None}}, "cannot be used"),
        ("gpt2", "modules.json", {}, "modules.json for a GPT-2"),
        ("gpt2", "tokenizer_config.json", {"add_prefix_space": True}, "add_prefix_space"),
        ("sentences", "sentence_bert_config.json", {"max_seq_length": "128"}, "max_seq_length"),
        ("sentences", "config_sentence_transformers.json", {"default_prompt_name": "absent"}, "default_prompt_name"),
    ],
)
def test_files_that_disagree_are_refused(tmp_path, name, file, change, message):
    published.edit(published.copy(name, tmp_path) / file, **change)
    with pytest.raises(tfm.UserError, match=message):
        tfm.load(tmp_path / name)
