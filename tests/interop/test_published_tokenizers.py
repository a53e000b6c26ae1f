"""What a published model's tokenizer reads and writes."""

import pytest

from tests import published
from tests.published import FOLDER, edit
from tfm.data.tokenizers.kinds import ForTranslators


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
