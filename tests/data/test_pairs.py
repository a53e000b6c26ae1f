import csv
import gzip
import io

import pytest

from tfm import UserError
from tfm.data.readers.pairs import AlignedFiles, PairsTable

PAIRS = [("Hi, Tom.", "你好，汤姆。"), ('He said "go"; I went.', "他说“走”。"), ("Yes", "是"), ("No", "不")]
TSV = "".join(f"{a}\t{b}\n" for a, b in PAIRS)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(content) if name.lower().endswith(".gz") else content)
        return tmp_path / name

    return write


def spreadsheet(delimiter, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(PAIRS)
    return text.getvalue()


def test_only_lf_ends_a_line(write):
    odd = ["a\rb", "c\u2028d", "e\x85f", "g\th", "i\x0cj"]
    source, target = write("s", "\ufeff" + "\r\n".join(odd)), write("t.GZ", "1\n2\n3\n4\n5\n")
    assert list(AlignedFiles(source, target)) == list(zip(odd, "12345", strict=True))


def test_different_line_counts_are_refused_with_both(write):
    with pytest.raises(UserError, match="s has 3 lines and .*t has 5"):
        list(AlignedFiles(write("s", "a\n" * 3), write("t", "b\n" * 5)))


def test_an_unclosed_quote_is_text_and_every_line_is_a_row(write):
    pairs = [('"Open', "一"), ('"Whole."', "二"), ('closed"', "三"), ("d", "四")]
    assert list(PairsTable(write("p.tsv", "".join(f"{a}\t{b}\n" for a, b in pairs)))) == pairs


SAVED_AS = {
    "titled.tsv": "Sentences, 2024\t\n\nsource\ttarget\n" + TSV,
    "clean.tsv": TSV,
    "zipped.tsv.gz": TSV,
    "windows.txt": "\ufeff" + TSV.replace("\n", "\r\n").rstrip(),
    "empty-rows": "\n" + TSV.replace("\n", "\n\t\n"),
    "trailing-tab.tsv": TSV.replace("\n", "\t\n"),
    "credit.tsv": TSV.replace("\n", "\tCC BY\n"),
    "header.tsv": "English\tZH\n" + TSV,
    "swapped.tsv": "Target\tSource\n" + "".join(f"{b}\t{a}\n" for a, b in PAIRS),
    "excel.tsv": spreadsheet("\t"),
    "commas.csv": spreadsheet(","),
    "semicolons.CSV": spreadsheet(";"),
    "hint.csv": "sep=;\n" + spreadsheet(";"),
    "quoted.txt": spreadsheet(",", quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_files_as_people_save_them_give_the_same_pairs(write, name):
    assert [pair for pair in PairsTable(write(name, SAVED_AS[name])) if any(pair)] == PAIRS


@pytest.mark.parametrize("columns", [("ASKED", "said"), ("asked", 1)])
def test_named_columns_make_the_first_row_a_header(write, columns):
    path = write("p.tsv", "id\tSaid\tAsked\n1\ta\tb\n2\tc\td\n")
    assert list(PairsTable(path, columns)) == [("b", "a"), ("d", "c")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.tsv", "", "is empty"),
        ("p.tsv", "My corpus\n" + TSV, "line 1, has 1 of 2 columns"),
        ("p.tsv", "My corpus\t\n" + TSV, "line 1, .* title"),
        ("p.tsv", TSV + "a\tb\tc\n", "line 5, has 3 columns where most have 2"),
        ("p.tsv", "1\ta\tb\n2\tc\td\n", "column 0 .* give --columns"),
        ("p.txt", "Well, no.\nJust text.\nMore.\n", "has no columns"),
        ("p.csv", 'a,b\n"c,d\ne,f\n', "line 2, is not valid CSV"),
        ("p.tsv", b"a\tb\n" + "猫\t狗".encode("gbk"), "line 2, is not UTF-8"),
        ("p.tsv", "a\tb".encode("utf-16-le"), "UTF-16"),
        ("p.tsv", TSV.replace("\n", "\r"), "CR"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cause(write, name, content, message):
    with pytest.raises(UserError, match=message):
        list(PairsTable(write(name, content)))


def test_a_cut_gzip_file_is_refused(write):
    path = write("p.tsv.gz", TSV)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(UserError, match="cannot read .*p.tsv.gz"):
        list(PairsTable(path))
