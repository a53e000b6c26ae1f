"""What a sentence-transformers folder says of its vectors: in `embed`, in `evaluate` and in the exports."""

import json

import jax
import numpy as np
import onnxruntime
import pytest
import tokenizers

import tfm
from tests import published
from tests.published import FOLDER, TEXTS, edit
from tests.toy import TOPICS, assert_close, toy_pairs
from tfm.sklearn import Embedder

ENCODER, MODEL, POOLING = "sentence_bert_config.json", "config_sentence_transformers.json", "1_Pooling/config.json"
THEIRS = published.expected("sentences")["vectors"]
SHORT = TEXTS[2]  # five tokens, with the prompt and the special ones
LONG = " ".join([SHORT, *TOPICS])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def set_modules(folder, *paths):
    modules = [("", "Transformer"), *((path, path.partition("_")[2]) for path in paths)]
    listed = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (path, kind) in enumerate(modules)
    ]
    (folder / "modules.json").write_text(json.dumps(listed))


@pytest.fixture
def folder(tmp_path):
    """The stored model, with a Normalize module."""
    folder = published.copy("sentences", tmp_path)
    set_modules(folder, "1_Pooling", "2_Dense", "3_Dense", "4_Normalize")
    return folder


def from_onnx(model, out, texts, **more):
    model.export(out, format="onnx")
    tokenizer = tokenizers.Tokenizer.from_file(str(out / "tokenizer.json"))
    tokenizer.enable_truncation(json.loads((out / "tokenizer_config.json").read_text())["model_max_length"])
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    rows = tokenizer.encode_batch(texts)
    batch = {name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()}
    return onnxruntime.InferenceSession(out / "model.onnx").run(None, batch | more)[0]


def test_embed_and_both_exports_give_their_vectors_for_a_short_line_and_a_long_one(folder, tmp_path, capsys):
    edit(folder / ENCODER, max_seq_length=5)
    model, expected = tfm.load(folder), unit(THEIRS[[2, 2]])
    assert_close(model.embed([SHORT, LONG]), expected)
    warning = "line 2 is longer than the 5 tokens that this model takes, so its end is not read (1 line in all)"
    assert warning in capsys.readouterr().err
    assert_close(from_onnx(model, tmp_path / "onnx", [f"red {SHORT}", f"red {LONG}"]), expected)
    assert json.loads((tmp_path / "onnx" / MODEL).read_text())["prompts"]["query"] == "red "
    model.export(tmp_path / "exported")
    assert_close(tfm.load(tmp_path / "exported").embed([SHORT, LONG]), expected)


@pytest.mark.parametrize(
    ("flags", "options", "expected"),
    [
        ([], {}, unit(THEIRS)),
        (["--no-normalize"], {"normalize": False}, THEIRS),
        (["--dimensions", 3], {"dimensions": 3}, unit(THEIRS[:, :3])),
        (["--prompt-name", "colour"], {"prompt_name": "colour"}, unit(THEIRS)),
        (["--prompt", "red ", "--long", "cut"], {"prompt": "red ", "long": "cut"}, unit(THEIRS)),
    ],
)
def test_the_flags_are_the_keywords_of_embed_and_of_the_scikit_learn_transformer(
    folder, tmp_path, command, flags, options, expected
):
    if "prompt" in options or "prompt_name" in options:
        edit(folder / MODEL, prompts={"query": "blue ", "colour": "red "})
    assert command("embed", folder, "--out", tmp_path / "v.npy", *flags, stdin="\n".join(TEXTS))[0] == 0
    assert_close(np.load(tmp_path / "v.npy"), expected)
    assert_close(Embedder(folder, **options).transform(TEXTS), expected)


def test_windows_are_averaged_when_that_is_asked_for_and_by_a_model_with_no_modules(folder):
    set_modules(folder, "1_Pooling")
    model, halves = tfm.load(folder), ["oak elm " * 10, "red cat " * 10]
    whole, options = ["".join(halves)], {"prompt": "", "pooling": "cls"}
    parts = model.embed(halves, **options)
    assert_close(model.embed(whole, prompt="", long="average")[0], parts.mean(axis=0))
    (folder / "modules.json").unlink()
    plain = tfm.load(folder)
    assert_close(plain.embed(whole, **options)[0], parts.mean(axis=0))
    assert_close(plain.embed(whole, long="cut", **options), model.embed(whole, prompt=""))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sentences", {"prompt_name": "passage"}, "no prompt named 'passage'; give one of document, query"),
        ("roberta", {"prompt_name": "query"}, "no prompts to pick by name"),
        ("sentences", {"prompt": "a", "prompt_name": "query"}, "give one of them"),
        ("sentences", {"prompt": "oak " * 22}, "the prompt fills the 24 tokens"),
        ("sentences", {"prompt": ["a"]}, "each take one text"),
        ("sentences", {"dimensions": 6}, "at most 5"),
        ("sentences", {"dimensions": 0}, "at least 1"),
        ("sentences", {"long": "drop"}, "--long must be one of cut, average"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(name, options, message):
    with pytest.raises(tfm.UserError, match=message):
        tfm.load(FOLDER / name).embed([], **options)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_the_pooling_may_leave_out_the_prompt(folder, tmp_path, pooling):
    set_modules(folder, "1_Pooling")
    edit(folder / POOLING, pooling_mode=pooling, include_prompt=False)
    model, texts = tfm.load(folder), ["one cat", "oak elm"]
    ids = [model.tokenizer.add_special_tokens(model.tokenizer.encode(f"red {text}")).ids for text in texts]
    states = np.asarray(jax.jit(model.module.apply)(model.params, tfm.Tokens.pad(ids)))
    after = {n: states[:, n:].mean(axis=1) if pooling == "mean" else states[:, n] for n in (0, 2)}
    assert_close(model.embed(texts), after[2])
    prompted = [f"red {text}" for text in texts]
    assert_close(model.embed(prompted, prompt=""), after[0])
    assert_close(from_onnx(model, tmp_path / "default", prompted), after[2])
    assert_close(from_onnx(model, tmp_path / "none", prompted, prompt_length=np.array(0)), after[0])
    model.export(tmp_path / "exported")
    assert_close(tfm.load(tmp_path / "exported").embed(texts), after[2])


def test_lower_case_is_the_exported_tokenizers_own_work(folder, tmp_path):
    edit(folder / "tokenizer_config.json", do_lower_case=False)
    edit(folder / ENCODER, do_lower_case=True)
    model, texts = tfm.load(folder), ["ONE Cat", "One [SEP] CAT"]
    vectors = model.embed(texts)
    assert_close(vectors[0], unit(THEIRS[2]))
    assert_close(from_onnx(model, tmp_path / "onnx", [f"red {text}" for text in texts]), vectors)


@pytest.mark.parametrize(
    ("name", "similarity"),
    [
        ("cosine", lambda a, b: unit(b) @ unit(a)),
        ("dot", lambda a, b: b @ a),
        ("euclidean", lambda a, b: -np.linalg.norm(a - b, axis=1)),
        ("manhattan", lambda a, b: -np.abs(a - b).sum(axis=1)),
    ],
)
def test_evaluate_follows_the_prompts_and_the_similarity(folder, tmp_path, name, similarity):
    set_modules(folder, "1_Pooling", "2_Dense")
    edit(folder / MODEL, prompts={"query": "red ", "document": "blue "}, similarity_fn_name=name)
    model, pairs = tfm.load(folder), [("oak", "oak"), ("ant bee", "elm"), ("rain", "one cat")]
    model.evaluate(pairs, predictions=tmp_path / "p.jsonl")
    queries = model.embed([f"red {query}" for query, _ in pairs], prompt="")
    documents = model.embed([f"blue {document}" for _, document in pairs], prompt="")
    scores = [json.loads(line)["score"] for line in (tmp_path / "p.jsonl").read_text().splitlines()]
    assert scores == pytest.approx([similarity(query, documents).max() for query in queries], abs=1e-5)


@pytest.mark.parametrize(
    ("file", "saved"),
    [
        ("sentence_roberta_config.json", {"max_seq_length": 5}),
        ("sentence_xlm-roberta_config.json", {"max_seq_length": 5}),
        (ENCODER, {"max_seq_length": 9, "tokenizer_args": {"model_max_length": 5, "do_lower_case": True}}),
        (ENCODER, {"processor_kwargs": {"model_max_length": 5}, "model_args": {"add_pooling_layer": False}}),
    ],
)
def test_the_length_is_found_wherever_they_keep_it(folder, file, saved):
    (folder / ENCODER).unlink()
    edit(folder / file, **saved)
    assert_close(tfm.load(folder).embed([LONG])[0], unit(THEIRS[2]))


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        (ENCODER, {"config_args": {"num_hidden_layers": 7}}, "config_args.num_hidden_layers"),
        (ENCODER, {"model_args": {"variant": "fp16"}}, "model_args.variant"),
        (ENCODER, {"tokenizer_args": {"do_lower_case": False}}, "tokenizer_args.do_lower_case"),
        (ENCODER, {"config_kwargs": {"hidden_act": "relu"}}, "config_kwargs.hidden_act"),
        (ENCODER, {"query_length": 8}, "query_length"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncation_side"),
    ],
)
def test_a_setting_that_we_lack_is_refused_by_name_in_an_export_too(folder, tmp_path, file, change, named):
    edit(folder / file, **change)
    model = tfm.load(folder)
    with pytest.raises(tfm.UserError, match=f"{named} = .*--pooling"):
        model.embed(TEXTS)
    with pytest.raises(tfm.UserError, match=named):
        model.export(tmp_path / "out", format="onnx")
    assert not (tmp_path / "out").exists()


def assert_all_agree(model, theirs, out, prompt=""):
    import transformers
    from sentence_transformers import SentenceTransformer

    texts = [*TEXTS, "", " A Dog RUNS. ", "ΟΔΟΣ", " ".join(f"The {n}th oak stands in the rain." for n in range(120))]
    expected = SentenceTransformer(str(theirs), device="cpu").encode(texts)
    model.export(out, format="onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    batch = tokenizer([prompt + text for text in texts], padding=True, truncation=True, return_tensors="np")
    served = onnxruntime.InferenceSession(out / "model.onnx").run(None, dict(batch))[0]
    for found in model.embed(texts), served:
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


@pytest.mark.peers
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"])
def test_embed_onnx_and_sentence_transformers_agree(name, tmp_path):
    assert_all_agree(tfm.load(name), name, tmp_path / "onnx")


@pytest.mark.peers
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "google/bert_uncased_L-2_H-128_A-2"])
def test_they_agree_after_training(name, tmp_path):
    model = tfm.finetune("embed", name, toy_pairs(60), steps=3)
    model.export(tmp_path / "exported")
    assert_all_agree(model, tmp_path / "exported", tmp_path / "onnx")


@pytest.mark.peers
@pytest.mark.parametrize("pooling", ["mean", "cls"])
@pytest.mark.parametrize("name", ["sentences", *published.ENCODERS])
def test_they_agree_in_lower_case_with_the_prompt_left_out(name, pooling, tmp_path):
    folder = published.copy(name, tmp_path)
    set_modules(folder, "1_Pooling", "2_Normalize")
    for path in "1_Pooling", "2_Normalize":
        (folder / path).mkdir(exist_ok=True)
    width = json.loads((folder / "config.json").read_text())["hidden_size"]
    edit(folder / POOLING, embedding_dimension=width, pooling_mode=pooling, include_prompt=False)
    edit(folder / ENCODER, max_seq_length=20, do_lower_case=True)
    edit(folder / MODEL, prompts={"query": "Red: "}, default_prompt_name="query")
    assert_all_agree(tfm.load(folder), folder, tmp_path / "onnx", "Red: ")
