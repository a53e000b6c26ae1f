"""One table, however it is saved or held, gives the same pairs, examples and documents."""

import bz2
import csv
import gzip
import io
import json
import lzma
import sys
import tempfile
import zipfile
from pathlib import Path

import pandas
import pytest
from hypothesis import given, strategies

from tfm import UserError
from tfm.catalogue import problem_named
from tfm.data.readers.documents import Documents, as_texts
from tfm.data.readers.examples import Columns
from tfm.data.readers.files import Format
from tfm.data.readers.labelled import read_labelled
from tfm.data.readers.pairs import open_pairs
from tfm.data.readers.tables import Table

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ROWS = [
    (1, 'The sign says "stop", twice.', "牌子上写着“停”。", 0),
    (2, "One line\nand another; a | too", "一行，又一行", 1),
    (3, "A\ttab", "制表符", 1),
    (4, "007", "零零七", 0),
    (5, "NA", "没有", 1),
]
FRAME = pandas.DataFrame(ROWS, columns=["id", "text", "zh", "label"])
RECORDS = FRAME.to_dict("records")
COMPRESSIONS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstd.compress}


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


TEXTS = {
    "csv": FRAME.to_csv(index=False),
    "tsv": FRAME.to_csv(index=False, sep="\t"),
    "semicolons.csv": FRAME.to_csv(index=False, sep=";", lineterminator="\r\n"),
    "jsonl": json_lines(RECORDS),
    "nested.jsonl": json_lines({"id": r["id"], "row": {name: r[name] for name in list(r)[1:]}} for r in RECORDS),
}
FILES = {name: text.encode() for name, text in TEXTS.items()} | {
    "parquet": FRAME.to_parquet(row_group_size=2),
    "xlsx": written(lambda file: FRAME.to_excel(file, index=False)),
}


def assert_read_whole(data, **format):
    format = Format(**format)
    assert list(open_pairs(None, None, data, ["text", "zh"], format=format)) == [row[1:3] for row in ROWS]
    examples, _ = read_labelled(data, Columns(["text"], format=format), numeric=False)
    assert [(*example.texts, example.label) for example in examples] == [(row[1], str(row[3])) for row in ROWS]
    paragraphs = [(n, line) for n, row in enumerate(ROWS) for line in row[1].split("\n")]
    assert list(Documents(data, format=format)) == paragraphs


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("name", FILES)
def test_each_format_plain_or_compressed(tmp_path, name, compression):
    path = tmp_path / f"table.{name}{compression}"
    path.write_bytes(COMPRESSIONS[compression](FILES[name]))
    assert_read_whole(path)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-be", "utf-8-sig"])
@pytest.mark.parametrize("name", TEXTS)
def test_each_encoding(tmp_path, name, encoding):
    path = tmp_path / f"table.{name}"
    path.write_bytes(TEXTS[name].encode(encoding))
    assert_read_whole(path, encoding=encoding)
    if encoding != "utf-8-sig":
        with pytest.raises(UserError, match="line ., .*--encoding"):
            assert_read_whole(path)


@pytest.mark.parametrize("data", [FRAME, FRAME.to_dict("list"), dict(FRAME.items()), RECORDS], ids=lambda x: type(x))
def test_each_object_in_memory(data):
    assert_read_whole(data)


def test_a_data_set_of_hugging_face():
    import datasets

    table = datasets.Dataset.from_list(RECORDS)
    assert_read_whole(table)
    nested = datasets.Dataset.from_list([{"translation": {"zh": row[2], "en": row[1]}} for row in ROWS])
    assert list(open_pairs(None, None, nested, None, ["en", "zh"])) == [row[1:3] for row in ROWS]
    with pytest.raises(UserError, match="splits train, test; give one"):
        assert_read_whole(datasets.DatasetDict(train=table, test=table))


def test_documents_may_be_strings():
    assert list(Documents(as_texts(text for text in ["a\n\nb", " ", "c"]))) == [(0, "a"), (0, "b"), (1, "c")]


@pytest.mark.parametrize(
    ("kind", "columns", "label"),
    [
        ("tag", {"tokens": [["Ada", "left"]], "tags": [["B-PER", "O"]]}, ("B-PER", "O")),
        ("qa", {"question": ["Who?"], "context": ["Ada left"], "answers": [{"text": ["Ada"]}]}, (("Ada", 0),)),
    ],
)
def test_tags_and_answers_come_from_tables_too(tmp_path, kind, columns, label):
    frame = pandas.DataFrame(columns)
    frame.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text(json_lines(frame.to_dict("records")))
    for data in (
        columns,
        frame,
        tmp_path / "a.parquet",
        pandas.read_parquet(tmp_path / "a.parquet"),
        tmp_path / "a.jsonl",
    ):
        (example,), _ = problem_named(kind).training_examples(data, Columns())
        assert example.label == label


@pytest.mark.parametrize(
    ("read", "keyword"),
    [
        (lambda: Documents(["The cat sat down.", "猫坐下了。"]), r"texts=\["),
        (lambda: open_pairs(["I like cats."], ["我喜欢猫。"], None, None), r"pairs=\["),
        (lambda: problem_named("classify").training_examples(["I like cats."], Columns()), r"\(text, label\)"),
    ],
)
def test_sentences_where_paths_belong_get_the_right_keyword(read, keyword):
    with pytest.raises(UserError, match=keyword):
        read()


def test_a_zip_is_refused_as_one(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", TEXTS["csv"])
    for read in Table, lambda path: list(Documents(path)):
        with pytest.raises(UserError, match="a.zip is a zip archive; unpack it"):
            read(tmp_path / "a.zip")


@pytest.mark.parametrize("name", ["parquet", "xlsx", *(f"csv{suffix}" for suffix in COMPRESSIONS if suffix)])
def test_a_file_that_was_cut_short_is_refused_by_its_name(tmp_path, name):
    whole = FILES.get(name) or COMPRESSIONS[Path(name).suffix](FILES["csv"])
    (tmp_path / f"cut.{name}").write_bytes(whole[:-30])
    with pytest.raises(UserError, match=f"cannot read .*cut.{name}"):
        list(Table(tmp_path / f"cut.{name}"))


def test_parquet_names_its_extra(tmp_path, monkeypatch):
    (tmp_path / "a.parquet").write_bytes(FILES["parquet"])
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UserError, match="tables extra; run: pip install 'pyarrow"):
        list(Table(tmp_path / "a.parquet"))


def read_back(rows, dialect, **format):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, {"excel": "a.csv", "excel-tab": "a.tsv"}[dialect])
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, dialect).writerows([("first", "second"), *rows])
        return [tuple(row.cells) for row in Table(path, Format(**format))][1:]


CELLS = strategies.text("ab 猫\"',;|\t\r\n\\#{[\u2028", max_size=6)


@pytest.mark.parametrize("dialect", ["excel", "excel-tab"])
@given(rows=strategies.lists(strategies.tuples(CELLS, CELLS), min_size=1, max_size=8))
def test_what_pythons_csv_writes_is_read_back(dialect, rows):
    assert read_back(rows, dialect, quoting="csv") == [(a.strip(), b.strip()) for a, b in rows]


@pytest.mark.parametrize("dialect", ["excel", "excel-tab"])
@given(cell=CELLS, place=strategies.sampled_from([150, 199, 200, 450]))
def test_where_a_quoted_cell_stands_makes_no_difference(dialect, cell, place):
    def read_at(place):
        rows = [(f"row {n}", "plain") for n in range(450)]
        found = read_back([*rows[:place], ("odd", cell), *rows[place:]], dialect)
        return [row for row in found if row not in rows], len(found)

    assert read_at(place) == read_at(0)
