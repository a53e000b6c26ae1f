"""Prose that is wrapped at a fixed width reads as its paragraphs do, and all other text line by line."""

import random
import textwrap

import pytest

from tfm.data.datasets.passages import survey
from tfm.data.readers import wrapping
from tfm.data.readers.documents import Documents, Texts

ROAD = "the a miller walked slowly down to river and saw well-known Anna there with her grey geese, singing"
WORDS = ROAD.split()
HAN = "山上的小路很长我们走了一天才到河边看见许多人在那里钓鱼，"


def paragraphs(count, units, gap, stop):
    rng = random.Random(0)

    def sentence():
        return gap.join(rng.choices(units, k=rng.randint(5, 30))).capitalize().strip(",，") + stop

    return [gap.join(sentence() for _ in range(rng.randint(1, 6))) for _ in range(count)]


ENGLISH, CHINESE = paragraphs(40, WORDS, " ", "."), paragraphs(40, HAN, "", "。")


def read(tmp_path, text, split=None):
    (tmp_path / "book.txt").write_text(text, encoding="utf-8")
    return [paragraph for _, paragraph in Documents(tmp_path / "book.txt", split)]


@pytest.mark.parametrize("split", [None, "file"])
@pytest.mark.parametrize("width", [32, 72, 110])
@pytest.mark.parametrize("stretch", [3000, wrapping.STRETCH])
def test_wrapped_paragraphs_are_whole_again(tmp_path, monkeypatch, split, width, stretch):
    monkeypatch.setattr(wrapping, "STRETCH", stretch)
    assert read(tmp_path, "\n\n".join(textwrap.fill(p, width) for p in ENGLISH), split) == ENGLISH


def test_wrapped_chinese_gains_no_spaces_and_its_indented_paragraphs_stay_apart(tmp_path):
    indented = ["\u3000\u3000" + paragraph for paragraph in CHINESE]
    assert read(tmp_path, "\n".join(p[n : n + 24] for p in indented for n in range(0, len(p), 24))) == CHINESE


def test_a_heading_is_not_joined_to_its_paragraph(tmp_path):
    text = "\n\n".join(f"Chapter {n}\n{textwrap.fill(p, 60)}" for n, p in enumerate(ENGLISH))
    assert read(tmp_path, text) == [line for n, p in enumerate(ENGLISH) for line in (f"Chapter {n}", p)]


def test_texts_in_memory_and_in_tables_are_unwrapped_too():
    wrapped = [textwrap.fill(paragraph, 60) for paragraph in ENGLISH]
    assert list(Documents(Texts(wrapped))) == list(Documents({"text": wrapped})) == list(enumerate(ENGLISH))


@pytest.mark.parametrize(
    "lines",
    [
        [sentence + "." for paragraph in ENGLISH for sentence in paragraph[:-1].split(". ")],
        [sentence.lower() for paragraph in ENGLISH for sentence in paragraph[:-1].split(". ")],
        ENGLISH,
        [line[0].upper() + line[1:] for line in textwrap.wrap(" ".join(ENGLISH), 44)],
        [" ".join(random.Random(n).sample(WORDS, 9)) for n in range(99)],
        [HAN[n % 9 : n % 9 + 14] + "，。"[n % 2] for n in range(99)],
    ],
    ids=["sentences", "bare sentences", "paragraphs", "verse", "even transcript", "Chinese verse"],
)
def test_other_lines_stay_as_they_are(tmp_path, lines):
    assert read(tmp_path, "\n".join(lines)) == lines


def test_each_way_to_read_a_file_has_its_own_survey(tmp_path):
    lines = textwrap.wrap(" ".join(ENGLISH), 60)
    assert read(tmp_path, "\n".join(lines), "line") == lines
    documents = Documents(tmp_path / "book.txt")
    assert [paragraph for _, paragraph in documents.line_by_line()] == lines
    assert survey(documents.line_by_line(), tmp_path / "cache").digest != survey(documents, tmp_path / "cache").digest
