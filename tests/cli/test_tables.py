"""Tables in and out: a row for each row, with the user's own columns as they were."""

import csv
import datetime
import decimal
import gzip
import io
import json
import os
import sys

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfm
from tests.toy import problem_of, random_encoder, with_random_head
from tfm.cli.main import main
from tfm.data.table_files import write_table

TEXTS = ["oak elm,\r\npine", " red blue ", "", 'ant "bee"', "rain snow"]
IDS = ["007", "1.10", " 3", "1e5", "008"]
LAYOUT = {"width": 3, "numbers": [1, 2], "names": ["Ticket", "kind"], "chosen": False}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return random_encoder(tmp_path_factory.mktemp("encoder"), layers=1)


def saved(encoder, folder, kind, metadata):
    with_random_head(encoder, problem_of(kind, metadata, encoder.tokenizer, 32)).save(folder)
    return tfm.load(folder)


@pytest.fixture(scope="module")
def model(encoder, tmp_path_factory):
    metadata = {"texts": 1, "labels": ["a", "b", "c"], "layout": LAYOUT}
    return saved(encoder, tmp_path_factory.mktemp("saved") / "model", "classify", metadata)


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def read_rows(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with path.open(newline="", encoding="utf-8") as file:
        if path.suffix == ".jsonl":
            return list(map(json.loads, file))
        return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


@pytest.mark.parametrize("out", ["out.csv", "out.tsv", "out.jsonl", "out.parquet"])
@pytest.mark.parametrize("given", ["in.csv", "in.tsv.gz", "in.jsonl", "in.parquet"])
def test_each_row_keeps_its_columns_and_gets_its_own_answer(model, command, tmp_path, given, out):
    rows = [{"ID": id, "note": "a long note beside it", "Ticket": text} for id, text in zip(IDS, TEXTS, strict=True)]
    cells = [list(rows[0]), *(row.values() for row in rows)]
    (tmp_path / "in.csv").write_bytes(as_csv(cells).encode("utf-8-sig"))
    (tmp_path / "in.tsv.gz").write_bytes(gzip.compress(as_csv(cells, delimiter="\t").encode()))
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    assert command("predict", model.folder, "--input", tmp_path / given, "--out", tmp_path / out)[:2] == (0, "")
    found, wanted = read_rows(tmp_path / out), model.predict(TEXTS)
    assert [dict(list(row.items())[:3]) for row in found] == rows
    assert [row["predicted"] or None for row in found] == [one["label"] for one in wanted]
    assert [float(row["score"] or 0) for row in found] == pytest.approx([one["score"] or 0 for one in wanted], abs=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "id,ticket\n1,oak elm\n2,red blue\n",
        "Tickets of May\n\nid;TICKET\r\n1;oak elm\r\n;\r\n2;red blue\r\n\r\n",
        "text\noak elm\nred blue\n",
        "id,created_at,body\n1,2024-05-01 10:00,oak elm\n2,2024-05-02 11:00,red blue\n",
        "1,oak elm,a\n2,red blue,b\n",
        '[{"ticket": "oak elm"},\n {"Ticket": "red blue", "more": {"a": 1}}]\n',
    ],
)
def test_the_text_is_found_however_the_table_was_saved(model, command, tmp_path, text):
    (tmp_path / "in.csv").write_bytes(text.encode())
    _, out, _ = command("predict", model.folder, "--input", tmp_path / "in.csv")
    assert [json.loads(line)["score"] for line in out.splitlines()] == pytest.approx(
        [one["score"] for one in model.predict(["oak elm", "red blue"])], abs=1e-5
    )


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("title,body\noak elm pine,red blue green\n", [], "not plain from which columns; give --text-columns"),
        ("a,b\noak,red\n", ["--text-columns", "a", "b"], "names 2 columns, and this model takes 1 text"),
        ("text\noak elm\nred, blue\nant, bee\n", [], "line 3, has 2 columns where most have 1"),
        ("id,text\n1,oak\n", ["--out", "in.csv"], "which is the data"),
        ("id,text\n1,oak\n", ["--out", "out.xlsx"], "must be a .csv, .tsv, .jsonl or .parquet file"),
    ],
)
def test_an_unclear_table_is_refused_before_any_answer(model, command, tmp_path, monkeypatch, text, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text(text)
    status, out, err = command("predict", model.folder, "--input", "in.csv", *flags)
    assert (status, out, os.listdir()) == (1, "", ["in.csv"])
    assert message in err


def test_our_columns_never_replace_the_users_and_formulas_stay_text(model, command, tmp_path):
    notes = ["=1+1", "-5", "+44 20 7946", "@home", "-1,234.50", "-"]
    (tmp_path / "in.csv").write_text(as_csv([["text", "Score", "=x", "=x"], *(["oak", 1, note, 2] for note in notes)]))
    _, _, err = command("predict", model.folder, "--input", tmp_path / "in.csv", "--out", tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["text", "Score", "'=x", "'=x", "predicted", "score_2"]
    assert [row[2] for row in rows] == ["'=1+1", "-5", "'+44 20 7946", "'@home", "-1,234.50", "-"]
    assert "the new one is 'score_2'" in err
    assert "an apostrophe before 5 cells" in err
    command("predict", model.folder, "--input", tmp_path / "in.csv", "--out", tmp_path / "out.jsonl")
    assert [(row["=x"], row["=x_2"]) for row in read_rows(tmp_path / "out.jsonl")] == [(note, "2") for note in notes]


def test_parquet_keeps_its_types_and_json_of_mixed_types_is_not_lost(model, command, tmp_path):
    columns = {
        "text": ["oak", None],
        "small": pa.array([1, None], pa.int8()),
        "day": [datetime.date(2024, 5, 1), None],
        "price": [decimal.Decimal("1.10"), None],
        "nested": [{"A": [1]}, None],
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    command("predict", model.folder, "--input", tmp_path / "in.parquet", "--out", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").select(list(columns)) == pq.read_table(tmp_path / "in.parquet")
    (tmp_path / "in.jsonl").write_text('{"text": "oak", "id": 7}\n{"text": "elm", "id": "7"}\n')
    command("predict", model.folder, "--input", tmp_path / "in.jsonl", "--out", tmp_path / "out.parquet")
    assert [row["id"] for row in read_rows(tmp_path / "out.parquet")] == ["7", '"7"']


def test_a_row_that_is_refused_keeps_its_place(model, command, tmp_path):
    (tmp_path / "in.csv").write_text(f"id,text\n1,oak\n2,{'a ' * 600_000}\n3,red\n")
    status, _, err = command("predict", model.folder, "--input", tmp_path / "in.csv", "--out", tmp_path / "o.jsonl")
    assert [(row["id"], bool(row["predicted"])) for row in read_rows(tmp_path / "o.jsonl")] == [
        ("1", True),
        ("2", False),
        ("3", True),
    ]
    assert status == 1
    assert "in.csv, line 3, has" in err


@pytest.mark.parametrize(
    ("text", "flags", "answers", "notice"),
    [
        ('id,text\n1,"oak\nelm"\n2,red\n', [], 2, "standard input is read as a table"),
        ('a,b\n1,"oak\nelm"\n2,red\n', ["--text-columns", "b"], 2, "standard input is read as a table"),
        ("1,oak elm\n2,red blue\n3,ant bee\n", [], 3, "warning: standard input looks like a table"),
        ('{"text": "oak"}\n{"text": "elm"}\n', [], 2, "warning: standard input looks like a table"),
        ("text, oak\nred, blue\nant, bee\n", [], 3, ""),
    ],
)
def test_a_table_in_a_pipe_is_never_read_as_lines_in_silence(model, monkeypatch, capsys, text, flags, answers, notice):
    reading, writing = os.pipe()
    os.write(writing, text.encode())
    os.close(writing)
    with open(reading) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert main(["predict", str(model.folder), *flags]) == 0
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == answers
    assert notice in err
    assert ("table" in err) == bool(notice)


def test_an_empty_column_of_text_is_not_passed_over_for_another(model):
    assert model.predict({"text": ["", ""], "month": ["May", "June"]})["predicted"] == [None, None]


def test_top_k_gives_the_likeliest_labels_first(model, command, tmp_path):
    (scores,) = (one["scores"] for one in model.predict(["oak"]))
    _, out, _ = command("predict", model.folder, "--top-k", 2, stdin="oak\n")
    assert list(json.loads(out)["scores"]) == sorted(scores, key=scores.get, reverse=True)[:2]
    command("predict", model.folder, "--top-k", 2, "--out", tmp_path / "out.jsonl", stdin="oak\n")
    assert read_rows(tmp_path / "out.jsonl")[0]["scores"] == json.loads(out)["scores"]


def test_a_table_in_memory_comes_back_as_its_own_kind(model):
    columns = {"id": IDS, "ticket": TEXTS, "score": list(range(5))}
    wanted = [one["label"] for one in model.predict(TEXTS)]
    frame = pd.DataFrame(columns, index=[9, 9, 3, 2, 1])
    found = model.predict(frame)
    pd.testing.assert_frame_equal(found[list(columns)], frame)
    assert list(found) == [*columns, "predicted", "score_2"]
    assert found["predicted"].fillna("").tolist() == [label or "" for label in wanted]
    assert model.predict(columns)["predicted"] == wanted
    assert model.predict(pa.table(columns))["predicted"].to_pylist() == wanted
    assert list(model.predict(datasets.Dataset.from_dict(columns))["predicted"]) == wanted
    assert [row["predicted"] for row in model.predict(frame.to_dict("records"))] == wanted
    assert list(model.predict(frame[:0])) == list(found)


def test_entities_and_answers_count_the_characters_of_the_users_own_cell(encoder, tmp_path):
    tagger = saved(encoder, tmp_path / "tag", "tag", {"labels": ["B-X", "B-Y"]})
    ((entity, *_),) = tagger.predict({"text": ["  oak elm"]})["predicted"]
    assert (entity["text"], entity["start"]) == ("oak", 2)
    answerer = saved(encoder, tmp_path / "qa", "qa", {})
    found = answerer.predict({"context": ["red blue green"], "question": ["oak"]})
    assert found["predicted"] == [answerer.predict([("oak", "red blue green")])[0]["answer"]]


def test_translate_score_and_embed_take_tables_too(translator, encoder, command, tmp_path):
    sources, targets = ["red cat.", "", "big dog sees fish."], ["红猫。", "猫", "大狗看鱼。"]
    frame = pd.DataFrame({"id": IDS[:3], "target": targets, "source": sources})
    frame.to_csv(tmp_path / "in.csv", index=False)
    flags = "--input", tmp_path / "in.csv", "--out"

    command("translate", translator.folder, *flags, tmp_path / "out.csv")
    wanted = translator.translate(sources)
    assert [row["translation"] for row in read_rows(tmp_path / "out.csv")] == wanted
    assert translator.translate(frame)["translation"].tolist() == wanted

    command("score", translator.folder, *flags, tmp_path / "out.jsonl")
    wanted = [one["log_probability"] for one in translator.score(zip(sources, targets, strict=True))]
    assert [row["log_probability"] for row in read_rows(tmp_path / "out.jsonl")] == pytest.approx(wanted)
    assert translator.score(frame)["log_probability"].tolist() == pytest.approx(wanted)

    encoder.save(tmp_path / "bert")
    command("embed", tmp_path / "bert", "--text-columns", "source", *flags, tmp_path / "out.npy")
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), encoder.embed(sources), atol=1e-5)
    np.testing.assert_array_equal(encoder.embed(frame, text_columns="source"), encoder.embed(sources))
    assert encoder.score(frame, text_columns="source")["tokens"].tolist() == [
        x["tokens"] for x in encoder.score(sources)
    ]


def test_no_value_is_lost_to_a_format_that_cannot_hold_it(tmp_path, capsys):
    rows = [{"id": b"\x89\xff", "more": {"ids": [b"\x90"], "name": b"oak"}}]
    write_table(tmp_path / "a.jsonl", {"id": "id", "more": "more"}, rows)
    assert json.loads((tmp_path / "a.jsonl").read_text()) == {
        "id": "base64:if8=",
        "more": {"ids": ["base64:kA=="], "name": "oak"},
    }
    assert "2 binary values" in capsys.readouterr().err
    write_table(tmp_path / "a.parquet", {"m": "m"}, [{"m": {}}, {"m": None}])
    assert pq.read_table(tmp_path / "a.parquet").to_pydict() == {"m": ["{}", None]}
