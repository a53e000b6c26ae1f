import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfm.data.segments import are_sentence_pairs, segments


@pytest.mark.parametrize(
    "marked",
    [
        "Is it late? |No. |Stay a while! |We have tea.",
        "is it late? |no. |stay a while.",
        "Many thanks. |see you at noon",
        'She said "Sit down." |He sat.',
        '"Why?" she asked. |Nobody knew.',
        "Dr. A. Ng met Sen. Ray on Jan. 5 in St. Louis. |It rained.",
        "The U.S. Senate sat. |It met in the U.S. |The vote failed.",
        "Bring fruit, e.g. Gala apples, approx. five. |See Fig. 2 for more.",
        "It costs 3.50 at shop.example.com. |I am 25. |He is 30. |Tom is 9.",
        "1. Open the lid. |2. Add water.",
        "Wait... what was that? |Well… |Nothing.",
        "Wir kommen am 3. Mai, z. B. mit Anna. |Montag, 4. Juni, ist frei.",
        "Il a dit « Viens ! » |Elle est venue.",
        "今天下雨。|带伞吧！|他说：“好。”|然后走了",
        "आज बारिश है। |छाता लो।",
        "هل تمطر؟ |نعم.",
        "Nothing ends here",
        "",
    ],
)
def test_a_line_is_cut_where_its_sentences_end(marked):
    assert segments(marked.replace("|", "")) == marked.split("|")


@given(st.text('aB1 .?!"。”»\n', max_size=30))
def test_nothing_is_lost(line):
    assert "".join(segments(line)) == line


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ([("The train to the coast leaves at noon.", "去海边的火车中午开。")] * 9 + [("Yes. Go.", "好。走。")], True),
        ([("It rains. We wait.", "Es regnet. Wir warten.")] * 3 + [("It rains.", "Es regnet.")] * 7, False),
        ([("The soup was cold and the waiter was rude to us.", "negative")] * 5, False),
    ],
)
def test_pairs_of_sentences_are_told_from_paragraphs_and_from_other_tasks(pairs, expected):
    assert are_sentence_pairs(pairs) is expected
