from hypothesis import given
from hypothesis import strategies as st

from tfm.data.sentences import is_chinese, join, split_to_fit


@given(st.text("ab ,.。猫", min_size=1, max_size=200), st.integers(1, 30))
def test_every_part_fits_and_no_character_is_lost(text, most):
    parts = split_to_fit(text, lambda part: len(part) <= most)
    assert all(len(part) <= most for part in parts)
    assert "".join(parts).replace(" ", "") == text.replace(" ", "")


def test_text_is_cut_between_sentences_first():
    parts = split_to_fit('It is 3.5 m. "Go!" 他走了。“好！”再见', lambda part: len(part) < 15)
    assert parts == ["It is 3.5 m.", '"Go!"', "他走了。", "“好！”", "再见"]


def test_parts_are_joined_as_their_script_is_written():
    assert join(["One.", "", "Two."]) == "One. Two."
    assert join(["一。", "二。"]) == "一。二。"


def test_a_quoted_character_does_not_make_text_chinese():
    assert is_chinese("Tom喜欢猫。")
    assert not is_chinese("The character 猫 means cat.")
