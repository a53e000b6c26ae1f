import pytest

from tests.toy import TOPICS
from tfm import UserError
from tfm.data.tokenizers.kinds import ForEncoders
from tfm.data.tokenizers.wordpiece import WordPiece

LINES = [*TOPICS * 3, "The Café is playing, played; plays. 猫狗"]


def pieces(tokenizer, text):
    return tokenizer.pieces(tokenizer.encode(text))


def test_training_gives_the_same_pieces_twice_and_spells_unseen_words():
    tokenizer = WordPiece.train(LINES, True, 150)
    assert len(tokenizer) == 150
    assert tokenizer.digest == WordPiece.train(LINES, True, 150).digest
    assert pieces(tokenizer, "狗猫!") == ["狗", "猫", "!"]
    assert "".join(pieces(tokenizer, "Quizzé7")).replace("##", "") == "quizze7"


@pytest.mark.parametrize(
    "left", [("tokenizer.json", "vocab.txt", "tokenizer_config.json"), ("tokenizer.json",), ("vocab.txt",)]
)
@pytest.mark.parametrize("lowercase", [False, True])
def test_a_cased_vocabulary_is_still_cased_when_loaded(tmp_path, left, lowercase):
    tokenizer = WordPiece.train(LINES, lowercase, 400)
    tokenizer.save(tmp_path)
    for path in tmp_path.iterdir():
        if path.name not in left:
            path.unlink()
    loaded = ForEncoders.load(tmp_path)
    assert loaded.digest == tokenizer.digest
    assert pieces(loaded, "The Café") == (["the", "cafe"] if lowercase else ["The", "Café"])


def test_a_presets_vocabulary_grows_to_hold_chinese():
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 500)))
    tokenizer = WordPiece.train([text], True, 200, may_grow=True)
    assert pieces(tokenizer, text) == list(text)
    with pytest.raises(UserError, match="least that works"):
        WordPiece.train([text], True, 200)


def test_a_mask_in_a_corpus_is_only_text():
    tokenizer = WordPiece.train(LINES, True, 150)
    assert tokenizer.mask_id in tokenizer.encode("a [MASK]")
    assert not set(tokenizer.encode_corpus(["a [MASK] [SEP]"])[0].ids) & set(tokenizer.special_ids)
