import pytest

from tfm import UserError
from tfm.data.readers.examples import Columns
from tfm.data.readers.tags import iob2, marks_entities
from tfm.data.sentences import word_spans
from tfm.tasks.tag.conll import read_conll

SENTENCES = [(("#", "Ann", "Lee", '"', ","), ("O", "B-PER", "I-PER", "O", "O")), (("#tag", "北京"), ("O", "B-LOC"))]


def lines(form, between="\n", quote=False):
    def cell(word):
        return '"' + word.replace('"', '""') + '"' if quote and word in '",' else word

    return between.join(
        "".join(
            form.format(s=s, n=n, word=cell(w), tag=t) + "\n" for n, (w, t) in enumerate(zip(*both, strict=True), 1)
        )
        for s, both in enumerate(SENTENCES)
    )


def read(tmp_path, content, **columns):
    (tmp_path / "data").write_bytes(content.encode())
    return [example[:2] for example in read_conll(tmp_path / "data", Columns(**columns))]


@pytest.mark.parametrize(
    "content",
    [
        lines("{word}\t{tag}", "\t\n"),
        "\ufeff" + lines("{word}  {tag} \r", "\r\n\r\n"),
        "-DOCSTART- -X- -X- O\n\n" + lines("{word} NN B-NP {tag}"),
        "# id 17 domain=en\n" + lines("{n}\t{word}\t{tag}", "\n# text = # and so on\n"),
        "Token,Label\n" + lines("{word},{tag}", ",\n", quote=True),
        "Sentence #,Word,POS,Tag\n" + lines("{s},{word},NN,{tag}", "", quote=True),
    ],
)
def test_columns_read_the_same_however_they_were_saved(tmp_path, content):
    assert read(tmp_path, content) == SENTENCES


def test_conll_u_skips_comments_ranges_and_empty_nodes(tmp_path):
    rows = ["1-2 don't _ _ _", "1 do do AUX VB", "2 n't not PART RB", "2.1 go go VERB VB", "3 # # SYM NFP"]
    content = "# sent_id = 1\n# text = don't #\n" + "".join("\t".join(row.split() + ["_"] * 5) + "\n" for row in rows)
    assert read(tmp_path, content) == [(("do", "n't", "#"), ("AUX", "PART", "SYM"))]
    assert read(tmp_path, content, label="XPOS")[0][1] == ("VB", "RB", "NFP")


@pytest.mark.parametrize("last", ["lonely", "lonely\t", "a\tb\tO"])
def test_a_word_without_one_tag_is_refused_with_its_line(tmp_path, last):
    with pytest.raises(UserError, match="data, line 9, has . of the 2 columns"):
        read(tmp_path, lines("{word}\t{tag}") + last)


@pytest.mark.parametrize(
    "tags", ["I-A I-A B-A O I-B I-A", "B-A I-A B-A O B-B B-A", "B-A E-A S-A O S-B S-A", "b_A l_A u_A o u_B u_A"]
)
def test_every_scheme_becomes_iob2(tags):
    assert marks_entities(tags.split())
    assert iob2(tags.split()) == ("B-A", "I-A", "B-A", "O", "B-B", "B-A")


def test_plain_tags_are_not_taken_for_entities():
    assert not any(marks_entities(tags.split()) for tags in ("NOUN VERB X", "B M E S", "-LRB- NN IN LS"))


def test_raw_text_splits_at_spaces_punctuation_and_han_characters():
    text = "Zoe\u0301's  在北京3天 🙂!"
    assert [text[a:b] for a, b in word_spans(text)] == ["Zoe\u0301", "'", "s", "在", "北", "京", "3", "天", "🙂", "!"]
