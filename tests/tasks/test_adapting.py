"""What a run may change of the model that it starts from: its tokens, its depth and its languages."""

import numpy as np
import pytest
from scipy.special import softmax

import tfm
from tests import published
from tests.published import FOLDER
from tests.toy import assert_close, assert_same, job_for, random_encoder, toy_pairs
from tfm.tasks.adapting import adapted, kept_blocks

WORDS = ["oakwind", "狗鸚"]
WITHOUT = ["oak wind, the oakwinds", "猫 red"]
ROWS = [(f"{word} {n}", word) for word in ("oakwind", "elm") for n in range(4)]


@pytest.fixture
def words(tmp_path):
    (tmp_path / "words.txt").write_text("\ufeffoakwind\r\n\r\n 狗鸚 \r\noakwind\r\n", encoding="utf-8")
    return tmp_path / "words.txt"


@pytest.mark.parametrize("name", ["bert", *published.ENCODERS, "flan-t5", "marian", "nllb", "m2m100"])
def test_a_new_word_is_one_token_that_starts_at_its_pieces_and_other_text_is_as_before(name, words, tmp_path):
    before = tfm.load(FOLDER / name)
    adapted(before, {}, words).export(tmp_path / "out", format="huggingface")
    after = tfm.load(tmp_path / "out")
    assert after.tokenizer.encode_all(WITHOUT) == before.tokenizer.encode_all(WITHOUT)
    old, new = (np.asarray(model.params["params"]["embedding"]["table"]) for model in (before, after))
    assert_same(new[: len(before.tokenizer)], old[: len(before.tokenizer)])
    for word in WORDS:
        (id,) = after.tokenizer.encode(word)
        assert_close(new[id], old[before.tokenizer.encode(" " + word)].mean(axis=0))
    (id,) = after.tokenizer.encode("oakwind")
    assert after.tokenizer.encode("red oakwind") == [*before.tokenizer.encode("red"), id]
    assert after.tokenizer.encode("狗鸚")[0] in after.tokenizer.encode("猫狗鸚狗")


@pytest.mark.parametrize("name", ["flan-t5", "nllb", "m2m100"])
def test_a_translator_writes_added_words_with_the_spaces_that_they_had(name, words):
    words.write_text("oakwind\n鸚\nak\no\n", encoding="utf-8")
    tokenizer = adapted(tfm.load(FOLDER / name), {}, words).tokenizer
    texts = ["red oakwind, oakwind red", "red,oakwind", "one oak", "猫鸚狗"]
    targets = tokenizer.encode_targets(texts)
    assert list(map(tokenizer.decode, targets)) == texts
    assert tokenizer.encode("oakwind")[0] in targets[0]


def test_a_run_keeps_its_words_and_its_depth_when_it_resumes_or_is_repeated(words, tmp_path):
    options = {"out": tmp_path / "run", "steps": 0}
    model = tfm.finetune("classify", FOLDER / "roberta", ROWS, add_tokens=words, layers=1, **options)
    assert (len(model.tokenizer.encode("oakwind")), model.module.config.layers) == (1, 1)
    assert_same(tfm.finetune("classify", FOLDER / "roberta", ROWS, **options).params, model.params)
    assert_same(tfm.finetune("classify", train=ROWS, config=tmp_path / "run").params, model.params)
    other = tfm.finetune("classify", FOLDER / "bert", ROWS, config=tmp_path / "run")
    assert other.module.config.layers == 2
    words.write_text("elmwind\n")
    with pytest.raises(tfm.UserError):
        tfm.finetune("classify", FOLDER / "roberta", ROWS, **options)


def test_blocks_are_evenly_spaced_and_keep_their_kinds():
    assert [kept_blocks(12, count) for count in (1, 2, 4, 12)] == [[0], [0, 11], [0, 4, 7, 11], list(range(12))]
    assert kept_blocks(22, 7, period=3) == [0, 4, 8, 12, 13, 17, 21]


def test_each_stack_of_a_translator_has_its_own_flag(tmp_path):
    whole = tfm.load(FOLDER / "t5").params["params"]
    job = job_for("translate", tmp_path, init=FOLDER / "t5", pairs=toy_pairs(50), layers=2, decoder_layers=1)
    assert_same(job.params["params"]["encoder"]["layer_1"], whole["encoder"]["layer_2"])
    assert (job.spec.model.layers, job.spec.model.decoder_depth) == (2, 1)
    assert adapted(tfm.load(FOLDER / "nllb"), {"layers": 1}, None).module.config.decoder_depth == 2


@pytest.mark.parametrize(
    ("name", "given", "content", "message"),
    [
        ("bert", {"layers": 3}, "oak", "--layers must be at most 2"),
        ("bert", {}, "\n", "is empty"),
        ("bert", {}, "oakwind\t12\n", "line 1, has a tab"),
        ("gpt2", {}, "oakwind", "needs a BERT or a published translator"),
        ("t5", {"target_language": "deu_Latn"}, "oak", "for a model of many languages"),
        ("nllb", {"target_language": "de"}, "oak", "--target-language de is no language .* deu_Latn"),
    ],
)
def test_what_cannot_be_done_is_refused(name, given, content, message, words):
    words.write_text(content)
    with pytest.raises(tfm.UserError, match=message):
        adapted(tfm.load(FOLDER / name), given, words)


def test_words_need_a_model_to_start_from(words, tmp_path):
    with pytest.raises(tfm.UserError, match="give --init too"):
        job_for("translate", tmp_path / "run", pairs=toy_pairs(50), add_tokens=words)
    assert len(adapted(random_encoder(tmp_path), {}, words).tokenizer.encode("oakwind")) == 1


@pytest.mark.parametrize(("name", "code"), [("nllb", "tlh_Latn"), ("m2m100", "tlh")])
def test_a_new_language_gets_a_token_which_a_run_and_its_export_keep(name, code, tmp_path):
    before = tfm.load(FOLDER / name)
    job = job_for("translate", tmp_path / "run", init=FOLDER / name, pairs=toy_pairs(50), target_language=code)
    assert job.task.train.targets.values[0] == len(before.tokenizer)
    adapted(before, {"target_language": code}, None).export(tmp_path / "out", format="huggingface")
    after = tfm.load(tmp_path / "out")
    assert after.tokenizer.language_ids == (before.tokenizer.language_ids[0], len(before.tokenizer))
    table = np.asarray(after.params["params"]["embedding"]["table"])
    assert_close(table[len(before.tokenizer)], table[list(before.tokenizer.codes.values())].mean(axis=0))


def test_a_new_model_with_such_a_vocabulary_follows_the_languages_too(tmp_path):
    job = job_for("translate", tmp_path, tokenizer=FOLDER / "nllb", pairs=toy_pairs(50), target_language="deu_Latn")
    assert job.task.train.targets.values[0] == tfm.load(FOLDER / "nllb").tokenizer.codes["deu_Latn"]


def test_a_model_of_many_languages_is_told_which_and_opens_each_translation_with_its_token(tmp_path, command):
    folder = published.copy("nllb", tmp_path)
    published.edit(folder / "tokenizer_config.json", src_lang=None, tgt_lang=None)
    model, languages = tfm.load(folder), {"source_language": "zho_Hans", "target_language": "deu_Latn"}
    with pytest.raises(tfm.UserError, match="give --source-language and --target-language"):
        model.translate(["red"])
    ((best, _),) = model.search(["red"], beam=2, n_best=2, **languages)
    tokenizer = model.tokenizer
    source = [tokenizer.codes["zho_Hans"], *tokenizer.encode("red"), tokenizer.end_id]
    ids = {piece: id for id, piece in enumerate(tokenizer.pieces(range(len(tokenizer))))}
    target = [tokenizer.end_id, tokenizer.codes["deu_Latn"], *map(ids.get, best.tokens)]
    logits = model.module.apply(model.params, tfm.Tokens.pad([source]), tfm.Tokens.pad([target[:-1]]))[0, 1:]
    probabilities = softmax(logits, axis=1)
    assert_close(np.array(best.probabilities), probabilities[np.arange(len(logits)), target[2:]], 1e-3)
    status, _, err = command("translate", folder, "--target-language", "german", stdin="red\n")
    assert (status, "no language of this model" in err) == (1, True)


@pytest.mark.peers
@pytest.mark.parametrize("name", ["bert", *published.ENCODERS, "t5", "marian", "nllb", "m2m100"])
def test_transformers_opens_the_export_with_the_same_ids(name, words, tmp_path):
    import transformers

    language = {"nllb": "tlh_Latn", "m2m100": "tlh"}.get(name)
    model = adapted(tfm.load(FOLDER / name), {"layers": 1, "target_language": language}, words)
    model.export(tmp_path / "out", format="huggingface")
    texts = [*WITHOUT, "red oakwind, oakwind elm", "狗鸚狗"]
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(texts, add_special_tokens=False)
    assert theirs["input_ids"] == model.tokenizer.encode_all(texts)
    kind = transformers.AutoModelForMaskedLM if hasattr(model, "embed") else transformers.AutoModelForSeq2SeqLM
    _, report = kind.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values())


def test_a_model_of_many_languages_finds_their_columns_in_any_order(tmp_path):
    table, languages = tmp_path / "pairs.csv", {"source_language": "eng_Latn", "target_language": "deu_Latn"}
    table.write_text("de,en\n" + "".join(f"Hund {n},dog {n}\n" for n in range(40)))
    speaking = tfm.load(FOLDER / "nllb").speaking(*languages.values())
    glossary = speaking.text_options({"glossary": table}).glossary
    assert (any(glossary.terms_in("dog 1")), any(glossary.terms_in("Hund 1"))) == (True, False)
    job = job_for("translate", tmp_path / "run", pairs=table, init=FOLDER / "nllb", steps=1, **languages)
    assert list(job.spec.limits.languages) == ["en", "de"]
