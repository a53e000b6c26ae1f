import random
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.toy import toy_pairs
from tfm import UserError
from tfm.data.tokenizers import vocabulary
from tfm.data.tokenizers.sentence_piece import SentencePiece

LINES = [text for pair in toy_pairs(24) for text in pair] + ["The Cat has 7 lives…", "你好，（世界）！\tok"]
HAN = ["".join(chr(0x4E00 + (7 * line + i) % 600) for i in range(20)) for line in range(200)]
TOKENIZER = SentencePiece.train(LINES, 340)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufdd0")))
@example("7 🦜 … ，。！（ｆｕｌｌ） ½ ﬁ e\u0301")
@example("  two  spaces\tand \u2581 <s> </s> <unk> ")
def test_any_text_survives(text):
    assert TOKENIZER.decode(TOKENIZER.encode(text)) == text


def test_a_digit_seen_once_has_its_own_piece():
    assert TOKENIZER.pieces(TOKENIZER.encode("7"))[-1].endswith("7")


def test_too_many_pieces_give_a_smaller_vocabulary_and_a_notice(capsys):
    size = len(SentencePiece.train(LINES, 32_000))
    assert size < 1000
    assert f"the vocabulary has {size}" in capsys.readouterr().err


@pytest.mark.parametrize("lines", [LINES, HAN])
def test_too_few_pieces_give_the_least_size_that_works(lines):
    with pytest.raises(UserError, match="least that works") as refusal:
        SentencePiece.train(lines, 100)
    least = int(re.findall(r"\d+", str(refusal.value))[-1])
    assert len(SentencePiece.train(lines, least)) == least
    with pytest.raises(RuntimeError):
        vocabulary.train_pieces([line.expandtabs() for line in lines], least - 1, byte_fallback=True, pad_id=3)


def test_a_presets_vocabulary_grows_to_hold_chinese():
    tokenizer = SentencePiece.train(HAN, 400, may_grow=True)
    assert len(tokenizer) > 860
    assert not set(tokenizer.ids_of("byte", "unknown")) & set(tokenizer.encode("".join(HAN)))


def test_a_very_long_line_is_learned_from():
    tokenizer = SentencePiece.train(["a b", "猫狗" * 40_000 + "鱼"], 280)
    assert tokenizer.pieces(tokenizer.encode("鱼"))[-1].endswith("鱼")


def test_it_is_the_same_twice_and_still_cased_when_loaded(tmp_path):
    SentencePiece.train(LINES, 340).save(tmp_path)
    loaded = SentencePiece.load(tmp_path)
    assert loaded.digest == TOKENIZER.digest
    assert loaded.decode(loaded.encode("The Cat")) == "The Cat"


@pytest.mark.parametrize("count", [150, 10_000])
def test_the_sample_is_the_lines_with_the_highest_draws_in_their_order(count):
    rng = random.Random(0)
    draws = {f"{n:04}": rng.random() for n in range(count)}
    highest = sorted(draws, key=draws.get)[-200:]
    assert list(vocabulary.sample(draws, 200 * (4 + vocabulary.PER_LINE))) == sorted(highest)
