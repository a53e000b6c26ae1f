"""The published families, against transformers, sentence-transformers and CTranslate2."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tfm
from tests import published
from tests.interop.huggingface.test_published_heads import assert_answers, assert_classifies, their_logits
from tests.published import ENCODERS, FOLDER, TRANSLATORS
from tests.toy import assert_close, toy_pairs
from tfm.data.tokenizers.multilingual import openings
from tfm.interop.huggingface import folders
from tfm.kernels.choice import for_training
from tfm.runtime.target import Target

pytestmark = pytest.mark.peers

TEXTS = [
    "The oak isn't felled by U.S. e-mail,   unaffable!",
    "巴黎是法国的首都，猫狗。",
    "  Café İstanbul nai\u0308ve  Ångström ß ",
    "🦜 👍🏽 ok\u200b\tend",
]
STRIPPED = [" ".join(text.split()) for text in TEXTS]
LONG = " ".join(f"Sentence {n} is about the number {n * n}." for n in range(24))


def fast(module):
    """With the operations that training has."""
    return module.clone(operations=for_training("auto", Target.here(), module.config, "float32", 64).operations)


@pytest.mark.parametrize(
    "name", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"]
)
def test_a_published_encoder_gives_transformers_ids_states_and_logits(name):
    import torch
    import transformers

    model, texts = tfm.load(name), [*TEXTS, LONG]
    inputs = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    tokens = tfm.Tokens.pad([model.tokenizer.add_special_tokens(model.tokenizer.encode(text)).ids for text in texts])
    valid = tokens.segment_ids > 0
    assert tokens.ids[valid].tolist() == inputs["input_ids"][inputs["attention_mask"] > 0].tolist()
    assert valid[-1].sum() > 2 * 64 + 1  # ModernBERT's window

    with torch.no_grad():
        expected = transformers.AutoModelForMaskedLM.from_pretrained(name)(**inputs, output_hidden_states=True)
    states = jax.jit(model.module.layer_states)(model.params, tokens)
    for ours, theirs in zip(states, expected.hidden_states, strict=True):
        assert_close(np.asarray(ours)[valid], theirs.numpy()[valid], 1e-4)
    logits = model.module.apply(model.params, states[-1][valid], method="token_logits")
    assert_close(np.asarray(logits), expected.logits.numpy()[valid], 1e-4)
    assert model.fill_mask(["The capital of France is [MASK]."])[0][0][0]["token"].strip() == "Paris"


def assert_translators_agree(model, name, texts):
    import torch
    import transformers

    tokenizer, targets = model.tokenizer, texts[::-1]
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        texts, text_target=targets, padding=True, return_tensors="pt"
    )
    source = tfm.Tokens.pad([[*openings(tokenizer)[0], *tokenizer.encode(text), tokenizer.end_id] for text in texts])
    labels = tfm.Tokens.pad([[*ids, tokenizer.end_id] for ids in tokenizer.encode_targets(targets)])
    assert source.ids[source.segment_ids > 0].tolist() == inputs["input_ids"][inputs["attention_mask"] > 0].tolist()
    assert (
        labels.ids[labels.segment_ids > 0].tolist() == inputs["labels"][inputs["labels"] != tokenizer.pad_id].tolist()
    )

    with torch.no_grad():
        expected = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)(**inputs)
    read = labels._replace(ids=np.where(labels.positions == 0, tokenizer.start_id, np.roll(labels.ids, 1, axis=1)))
    logits, sown = jax.jit(lambda p: model.module.apply(p, source, read, mutable="intermediates"))(model.params)
    states, valid = sown["intermediates"]["encoder"]["states"][-1], source.segment_ids > 0
    assert_close(np.asarray(states)[valid], expected.encoder_last_hidden_state.numpy()[valid], 1e-4)
    assert_close(np.asarray(logits)[read.segment_ids > 0], expected.logits.numpy()[read.segment_ids > 0], 1e-4)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_a_published_t5_gives_transformers_ids_states_and_logits(name):
    assert_translators_agree(tfm.load(name), name, [*TEXTS, LONG])


def test_a_marian_gives_transformers_ids_states_and_logits():
    assert_translators_agree(tfm.load(FOLDER / "marian"), FOLDER / "marian", [*TEXTS, ">>zho<< red cat </s> one"])


@pytest.mark.parametrize("name", ["nllb", "m2m100"])
def test_a_translator_of_many_languages_gives_transformers_ids_states_and_logits(name):
    assert_translators_agree(tfm.load(FOLDER / name), FOLDER / name, STRIPPED)


@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-mpnet-base-v2", "cross-encoder/nli-deberta-v3-xsmall", str(FOLDER / "electra")]
)
def test_an_encoder_gives_transformers_ids_and_states_on_long_texts_too(name):
    import torch
    import transformers

    model, tokenizer = tfm.load(name), transformers.AutoTokenizer.from_pretrained(name)
    peer, room = transformers.AutoModel.from_pretrained(name), min(model.module.config.max_length, 500)
    for text in *TEXTS, LONG * 3:
        inputs = tokenizer(text, truncation=True, max_length=room, return_tensors="pt")
        ids = model.tokenizer.add_special_tokens(model.tokenizer.encode(text)[: room - 2]).ids
        assert ids == inputs["input_ids"][0].tolist()
        with torch.no_grad():
            expected = peer(**inputs).last_hidden_state.numpy()
        states = jax.jit(model.module.apply)(model.params, tfm.Tokens.pad([ids], 32 if len(ids) <= 32 else room))
        assert_close(np.asarray(states)[:, : len(ids)], expected, 1e-4)
    assert len(ids) == room


def assert_same_gradients(model, gradients, peer, total):
    """transformers keeps the padding token's embedding as it is, and Marian's last bias."""
    total.backward()
    layout, config = folders.layout_for(model.module.config), model.module.config
    fields = layout.their_fields(config, model.tokenizer.pad_id)
    ours = layout.write_params(gradients["params"], layout.names(config), fields)
    ours.pop("final_logits_bias", None)
    theirs = {name: peer.get_parameter(name).grad.numpy() for name in ours}
    table = layout.names(config)["embedding/table"]
    for side in ours, theirs:
        side[table] = np.delete(side[table], model.tokenizer.pad_id, axis=0)
    assert len(theirs) == len(list(peer.parameters())) - 2 * (layout.model_type == "marian")  # its sinusoids
    assert_close(ours, theirs, 1e-4)


def sequences(model, lengths):
    rng = np.random.default_rng(sum(lengths))
    return [rng.integers(5, len(model.tokenizer) - 1, length) for length in lengths]


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoders_gradients_on_a_packed_row_equal_transformers_on_each_text(name):
    import torch
    import transformers

    model = tfm.load(FOLDER / name)
    texts = sequences(model, [9, 20, 4])
    tokens, module = tfm.Tokens.pack([texts], 40), fast(model.module)

    def loss(params):
        logits = module.apply(params, module.apply(params, tokens), method="token_logits")
        return jnp.sum(optax.softmax_cross_entropy_with_integer_labels(logits, tokens.ids) * (tokens.segment_ids > 0))

    peer, total = transformers.AutoModelForMaskedLM.from_pretrained(FOLDER / name), 0
    for ids in map(torch.tensor, texts):
        total += peer(ids[None], labels=ids[None]).loss * len(ids)
    assert_same_gradients(model, jax.jit(jax.grad(loss))(model.params), peer, total)


@pytest.mark.parametrize("name", TRANSLATORS)
def test_a_translators_gradients_on_a_packed_row_equal_transformers_on_each_pair(name):
    import torch
    import transformers

    model = tfm.load(FOLDER / name)
    sources, targets = sequences(model, [25, 3, 8]), sequences(model, [6, 24, 2])
    source, labels = tfm.Tokens.pack([sources], 40), tfm.Tokens.pack([targets], 40)
    read = tfm.Tokens.pack([[[model.tokenizer.start_id, *ids[:-1]] for ids in targets]], 40)

    def loss(params):
        return fast(model.module).apply(params, source, read, labels.ids, 0.0, None, method="loss")

    peer, total = transformers.AutoModelForSeq2SeqLM.from_pretrained(FOLDER / name), 0
    for ids, wanted in zip(sources, targets, strict=True):
        total += peer(torch.tensor(ids)[None], labels=torch.tensor(wanted)[None]).loss * len(wanted)
    assert_same_gradients(model, jax.jit(jax.grad(loss))(model.params), peer, total)


def assert_tags_words(name, words):
    import torch
    import transformers

    inputs = transformers.AutoTokenizer.from_pretrained(name)(words, is_split_into_words=True, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.AutoModelForTokenClassification.from_pretrained(name)(**inputs).logits
    model = tfm.load(name)
    ids = [id for word in model.tokenizer.encode_words(words) for id in word.ids]
    tokens = tfm.Tokens.pad([model.tokenizer.add_special_tokens(ids).ids])
    assert tokens.ids.tolist() == inputs["input_ids"].tolist()
    assert_close(np.asarray(model.logits(model.params, tokens)), expected.numpy(), 1e-4)


def assert_labels(name, text):
    (logits,), _, _, labels = their_logits(name, "SequenceClassification", text)
    expected = dict(zip(labels.values(), logits.sigmoid().tolist(), strict=True))
    assert tfm.load(name).predict([text])[0]["scores"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_is_fine_tuned_and_runs_in_transformers(name, tmp_path):
    import transformers

    jobs = {
        "classify": ([("oak", "elm", "a"), ("ant", "bee", "b")], lambda to: assert_classifies(to, ["oak ash\tfly"])),
        "classify-several": (
            [("oak", ["a", "b"]), ("ant", ["c"]), ("fog", [])],
            lambda to: assert_labels(to, "oak fly"),
        ),
        "tag": ([(["oak", "ant"], ["B-X", "O"])], lambda to: assert_tags_words(to, ["oak", "Café", "red", ","])),
        "qa": ([("oak", "red elm", "elm")], lambda to: assert_answers(to, "oak", "red elm fog ant")),
    }
    for job, (rows, check) in jobs.items():
        model = tfm.finetune(job.partition("-")[0], FOLDER / name, rows, rows, steps=2, learning_rate=0.05)
        model.export(tmp_path / job)
        check(tmp_path / job)
        assert_close(tfm.load(tmp_path / job).params["params"]["head"], model.params["params"]["head"], 0)
    assert transformers.AutoConfig.from_pretrained(tmp_path / "classify-several").problem_type.startswith("multi")


def greedy_in_ctranslate2(folder, lines, longest, opening=()):
    import ctranslate2
    import transformers

    tokenizer, peer = transformers.AutoTokenizer.from_pretrained(folder), ctranslate2.Translator(str(folder))
    sources = [tokenizer.convert_ids_to_tokens(tokenizer.encode(line)) for line in lines]
    options = {"beam_size": 1, "max_decoding_length": longest, "min_decoding_length": 0, "return_end_token": True}
    prefixes = [opening] * len(lines) if opening else None
    return [found.hypotheses[0][len(opening) :] for found in peer.translate_batch(sources, prefixes, **options)]


@pytest.mark.parametrize("name", TRANSLATORS)
def test_a_translator_goes_on_training_and_runs_in_transformers_and_ctranslate2(name, tmp_path):
    import transformers

    options = {"steps": 60, "learning_rate": 0.02, "dtype": "float32", "valid_size": 8}
    model = tfm.train(pairs=toy_pairs(300), init=FOLDER / name, out=tmp_path / "run", **options)
    lines = [source for source, _ in toy_pairs(6, seed=1)]
    ours = [found for (found,) in model.search(lines, beam=1)]

    opening = model.tokenizer.pieces(openings(model.tokenizer)[1])
    model.export(tmp_path / "back", format="huggingface")
    assert_translators_agree(model, tmp_path / "back", STRIPPED if name == "nllb" else TEXTS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "back")
    peer = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "back")
    written = peer.generate(**tokenizer(lines, padding=True, return_tensors="pt"))
    assert [
        text.strip() for text in tokenizer.batch_decode(written[:, 1 + len(opening) :], skip_special_tokens=True)
    ] == [x.text for x in ours]

    model.export(tmp_path / "served", format="ctranslate2")
    for tokens, found in zip(greedy_in_ctranslate2(tmp_path / "served", lines, 64, opening), ours, strict=True):
        assert tokens[: len(found.tokens)] == found.tokens  # ours may have stopped at its limit


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_a_published_t5_translates_the_same_in_ctranslate2(name, tmp_path):
    model, prefix, lines = (
        tfm.load(name),
        "translate English to German: ",
        ["A dog runs.", "Two men are sitting outside."],
    )
    model.export(tmp_path / "served")
    ours = [found.tokens for (found,) in model.search(lines, beam=1, prefix=prefix)]
    assert greedy_in_ctranslate2(tmp_path / "served", [prefix + line for line in lines], 40) == ours


@pytest.mark.parametrize(
    "name",
    [
        "intfloat/e5-small-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "sentence-transformers/all-mpnet-base-v2",
    ],
)
def test_vectors_are_sentence_transformers(name):
    from sentence_transformers import SentenceTransformer

    vectors = tfm.load(name).embed(TEXTS)
    assert_close(vectors, SentenceTransformer(name).encode(TEXTS), 1e-4)


@pytest.mark.parametrize("name", ["sentences", *ENCODERS])
def test_trained_embeddings_leave_for_sentence_transformers(name, tmp_path):
    from sentence_transformers import SentenceTransformer

    run = tfm.finetune("embed", FOLDER / name, toy_pairs(60), steps=3, learning_rate=0.01).folder
    model = tfm.load(run, checkpoint="latest")  # the best may be the starting point
    model.export(tmp_path / "out")
    texts = published.TEXTS[::2]
    assert_close(model.embed(texts), SentenceTransformer(str(tmp_path / "out")).encode(texts), 1e-4)
    assert np.abs(model.embed(texts) - tfm.load(FOLDER / name).embed(texts)).max() > 1e-2
