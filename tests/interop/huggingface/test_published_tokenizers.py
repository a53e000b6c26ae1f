"""What a published model's tokenizer reads and writes."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

import tfm
from tests import published
from tests.published import FOLDER, TEXTS, edit
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.data.tokenizers.kinds import ForEncoders, ForTranslators
from tfm.data.tokenizers.pipeline import EncoderPipeline


@pytest.mark.parametrize(("name", "word"), [("t5", "red"), ("marian", "红")])
def test_the_unknown_token_is_a_mark_where_it_stood(name, word):
    tokenizer = ForTranslators.load(FOLDER / name)
    (ids,) = tokenizer.encode_targets([f"Ö{word} Ö {word}Ö{word} Ö{word}"])
    text = tokenizer.decode([tokenizer.start_id, *ids, tokenizer.end_id, tokenizer.pad_id])
    assert text == f"⁇{word} ⁇ {word}⁇{word} ⁇{word}"


def test_a_t5_writes_its_sentinels(tmp_path):
    folder = published.copy("t5", tmp_path)
    edit(folder / "tokenizer_config.json", additional_special_tokens=["<extra_id_0>", "<extra_id_1>"])
    tokenizer, text = ForTranslators.load(folder), "<extra_id_0> red cat <extra_id_1> dog"
    assert tokenizer.pieces(tokenizer.encode(text))[0] == "<extra_id_0>"
    assert tokenizer.decode(tokenizer.encode(text)) == text


SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
SPLITTERS = {
    "bytes": [pre_tokenizers.ByteLevel(add_prefix_space=False)],
    "bytes after a space": [pre_tokenizers.ByteLevel(add_prefix_space=True)],
    "words, then bytes": [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.ByteLevel(add_prefix_space=True)],
    "BERT's words, then bytes": [pre_tokenizers.BertPreTokenizer(), pre_tokenizers.ByteLevel(add_prefix_space=True)],
    "digits, then bytes": [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=True)],
    "metaspace": [pre_tokenizers.Metaspace()],
    "words, then metaspace": [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()],
    "words": [pre_tokenizers.Whitespace()],
}
TEMPLATE = processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> $B:1 </s>:1", [("<s>", 0), ("</s>", 2)])
PROCESSORS = [
    TEMPLATE,
    processors.Sequence([processors.ByteLevel(trim_offsets=True), TEMPLATE]),
    *(
        processors.RobertaProcessing(("</s>", 2), ("<s>", 0), *flags)
        for flags in itertools.product([True, False], repeat=2)
    ),
]
WORDS = st.sampled_from(["oak", "elm", "Café", "a", "猫狗", "🦜", "don't", "42", "x1", "(wasp),"])


def pipelines(splitters):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splitters)
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(special_tokens=SPECIAL, **options))
    for tokenizer.normalizer in normalizers.NFC(), normalizers.Lowercase():
        for tokenizer.post_processor in PROCESSORS:
            yield EncoderPipeline(tokenizer.to_str(), {"tokenizer_class": "PreTrainedTokenizerFast"})


def assert_offsets_agree(tokenizers):
    """The tokens that touch a word span all of it, and no other word."""

    @settings(max_examples=25)
    @given(st.lists(st.tuples(st.sampled_from([" ", "  ", " \n"]), WORDS), min_size=1), st.booleans())
    def check(words, strip):
        text = "".join(gap + word for gap, word in words)
        text = text.lstrip() if strip else text
        for tokenizer in tokenizers:
            (found,) = tokenizer.encode_corpus([text])
            assert found.ids == tokenizer.encode(text)
            assert len(found.offsets) == len(found.ids)
            for word in re.finditer(r"\S+", text):
                inside = [(start, end) for start, end in found.offsets if start < word.end() and end > word.start()]
                assert text[inside[0][0] : inside[-1][1]].strip() == word[0]

    check()


@pytest.mark.parametrize("name", SPLITTERS)
def test_offsets_agree_with_the_text_in_any_pipeline(name):
    assert_offsets_agree(list(pipelines(SPLITTERS[name])))


def test_offsets_agree_with_the_text_in_each_family(tmp_path):
    edit(published.copy("roberta", tmp_path) / "tokenizer_config.json", add_prefix_space=True)
    folders = [tmp_path / "roberta", *(FOLDER / name for name in ("bert", *published.ENCODERS))]
    assert_offsets_agree([*map(ForEncoders.load, folders), BytePairs.load(FOLDER / "gpt2")])


def test_a_pair_with_nothing_between_its_texts_has_both():
    tokenizer = Tokenizer.from_file(str(FOLDER / "roberta/tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A $B:1 </s>:1", [("<s>", 0), ("</s>", 2)]
    )
    ours = EncoderPipeline(tokenizer.to_str(), {"tokenizer_class": "PreTrainedTokenizerFast"})
    segment, expected = (
        ours.add_special_tokens(*ours.encode_all(["oak ash", "elm"])),
        tokenizer.encode("oak ash", "elm"),
    )
    assert (segment.ids, segment.type_ids) == (expected.ids, expected.type_ids)


def generic_bert(tmp_path, single, pair):
    folder = published.copy("bert", tmp_path)
    names = ["input_ids", "token_type_ids", "attention_mask"]
    edit(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast", model_input_names=names)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, [("[CLS]", 2), ("[SEP]", 3)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder, tokenizer


@pytest.mark.parametrize("pair", ["$B:1 [SEP]:1", "$B [SEP]", "[SEP] $B:1 [SEP]:1"])
def test_the_generic_class_follows_the_template_of_its_file(tmp_path, pair):
    folder, theirs = generic_bert(tmp_path, "[CLS] $A [SEP]", f"[CLS] $A [SEP] {pair}")
    ours, expected = tfm.load(folder).tokenizer, theirs.encode("oak ash", "elm")
    segment = ours.add_special_tokens(*ours.encode_all(["oak ash", "elm"]))
    assert (segment.ids, segment.type_ids) == (expected.ids, expected.type_ids)


def test_a_template_with_no_special_tokens_is_refused(tmp_path):
    folder, _ = generic_bert(tmp_path, "$A", "$A $B:1")
    with pytest.raises(tfm.UserError, match="post_processor"):
        tfm.load(folder)
