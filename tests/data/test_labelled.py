import json

import pytest

from tfm import UserError
from tfm.data.readers.examples import Columns, Example, hold_out
from tfm.data.readers.labelled import read_labelled

ROWS = [
    ("A fine film, well made", "good"),
    ('It drags "on and on" for hours', "bad"),
    ("这部电影真的很好看", "good"),
    ("Nobody should have to see it", "bad"),
    ("I would watch it again", "good"),
    ("The plot makes no sense", "bad"),
]


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


def lines(form):
    return "".join(form.format(n=n, text=t, quoted=quoted(t), label=y) + "\n" for n, (t, y) in enumerate(ROWS))


def read(tmp_path, content, name="data", numeric=False, earlier=None, **columns):
    (tmp_path / name).write_bytes(content.encode())
    examples, _ = read_labelled(tmp_path / name, Columns(**columns), numeric, earlier)
    return [(*example.texts, example.label) for example in examples]


@pytest.mark.parametrize(
    "content",
    [
        lines("{text}\t{label}"),
        lines("{label}\t{text}"),
        "\ufeffText,LABEL\r\n" + lines("{quoted},{label}\r"),
        "sep=;\nKategorie;Nachricht\n" + lines("{label};{quoted}"),
        "Reviews, 2024\n\nid,text,label\n" + lines("{n},{quoted},{label}") + ",,\n",
        ",review,sentiment\n" + lines("{n},{quoted},{label}"),
        "v1,v2,,,\n" + lines("{label},{quoted},,,"),
        "Reviews\t\n" + lines("{label}\t{text}"),
        "0,1\n" + lines("{quoted},{label}"),
        "标签\t内容\n" + lines(" {label} \t{text}\n"),
        "".join(json.dumps({"id": n, "label": y, "Text": t}) + "\n" for n, (t, y) in enumerate(ROWS)),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == ROWS


def test_a_spreadsheets_tsv_may_have_a_cell_of_several_lines(tmp_path):
    assert read(tmp_path, lines("{quoted}\t{label}") + '"One\ntwo"\tbad\n') == [*ROWS, ("One\ntwo", "bad")]


def test_pairs_are_found_among_ids_and_an_unclosed_quote_is_text(tmp_path):
    rows = [(f'" He said thing {n}', f"She said another thing {n}", str(n % 2)) for n in range(20)]
    body = "".join(f"{y}\t{700 + n}\t{900 + n}\t{a}\t{b}\n" for n, (a, b, y) in enumerate(rows))
    assert read(tmp_path, body) == read(tmp_path, "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n" + body) == rows


def test_numbers_may_have_a_decimal_comma_unless_it_is_ambiguous(tmp_path):
    content = "A man plays;A man sings;3,8\nA dog runs;It rains today;{}\n"
    assert [row[2] for row in read(tmp_path, content.format("-1e1"), "a.csv", numeric=True)] == [3.8, -10]
    for bad, cause in (("1,234", "decimals or thousands"), ("nan", "not a plain number")):
        with pytest.raises(UserError, match=f"line 2, .*{cause}"):
            read(tmp_path, content.format(bad), "a.csv", numeric=True, label=2)


def test_columns_that_are_not_obvious_are_listed_and_a_later_file_is_read_as_the_first(tmp_path):
    content = "body\tmood\tlabel\n" + lines("{text}\t{label}\tx{n}")
    with pytest.raises(UserError, match=r"--label-column from 0 \('body'\), 1 \('mood'\), 2 \('genre'\)"):
        read(tmp_path, "body\tmood\tgenre\n" + lines("{text}\t{label}\t{label}ish"))
    assert read(tmp_path, content, text=["BODY"], label="mood") == read(tmp_path, content, text=[0], label=1) == ROWS
    assert read(tmp_path, content, earlier={"width": 2, "numbers": [1, 0], "names": ["body", "mood"]}) == ROWS


def test_a_later_file_has_its_pair_in_the_order_that_was_given_for_the_first(tmp_path):
    (tmp_path / "first").write_text(content := lines("{text}\tAnd so it goes on, {n}\t{label}"), encoding="utf-8")
    _, layout = read_labelled(tmp_path / "first", Columns(text=[1, 0], label=2), False)
    assert read(tmp_path, content, earlier=layout)[0] == ("And so it goes on, 0", *ROWS[0])
    assert read(tmp_path, content, earlier=layout, text=[0, 1])[0][1] == "And so it goes on, 0"


@pytest.mark.parametrize(
    ("last", "columns", "message"),
    [
        ("no label here\t", {}, "data, line 8, has an empty label"),
        ("Total\t6", {}, "data, line 8, looks like a spreadsheet's total"),
        ("no second column", {}, "data, line 8, has 1 of 2 columns"),
        ("a tab\tinside\tgood", {}, "data, line 8, has 3 columns where most have 2"),
        ('two labels\t["good", "bad"]', {}, "data, line 8, has a list of labels"),
        ("fine\tgood", {"label": "class"}, r"data, line 1, has no single column class; .* 1 \('label'\)"),
    ],
)
def test_a_faulty_row_is_refused_with_its_file_and_line(tmp_path, last, columns, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "text\tlabel\n" + lines("{text}\t{label}") + last, **columns)


def test_holding_out_keeps_repeats_together_and_every_label_in_training():
    examples = [Example((f"text {n // 2}",), "common") for n in range(60)]
    examples += [Example((f"rare {n}",), f"only {n}") for n in range(40)]
    trained, held = hold_out(examples, 500, lambda e: e.texts[0], lambda e: [e.label])
    assert (len(trained), len(held)) == (80, 20)
    assert {e.label for e in held} == {"common"}
    assert not {e.texts for e in held} & {e.texts for e in trained}
