"""Labels as doccano, Label Studio, pandas and `datasets` save them."""

import csv
import json

import pytest

from tfm.data.readers.examples import Columns
from tfm.errors import UserError
from tfm.tasks.classify.problem import Classification, ClassifyingConfig
from tfm.tasks.qa.squad import read_squad
from tfm.tasks.tag.problem import Tagging
from tfm.tasks.tag.splitting import Splitter

MARKED = [(" Ida Lund left Oslo.", [(1, 9, "PER"), (15, 19, "LOC")]), ("Nobody came.", [])]
TAGGED = [
    (("Ida", "Lund", "left", "Oslo", "."), ("B-PER", "I-PER", "O", "B-LOC", "O")),
    (("Nobody", "came", "."), ("O",) * 3),
]
STAMPS = {"annotation_id": 1, "annotator": 1, "created_at": "2025-01-02T03:04:05Z", "lead_time": 2.5}


def studio_spans(text, spans):
    return [{"start": a, "end": b, "text": text[a:b], "labels": [label]} for a, b, label in spans]


def studio_task(text, results):
    return {"id": 1, "data": {"text": text}, "annotations": [{"result": results, "was_cancelled": False}]}


def write(path, records):
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".json":
            json.dump(records, file, indent=2)
        elif path.suffix == ".jsonl":
            file.writelines(json.dumps(record) + "\n" for record in records)
        else:
            writer = csv.writer(file)
            writer.writerow(records[0])
            writer.writerows([json.dumps(x) if isinstance(x, list | dict) else x for x in r.values()] for r in records)
    return path


def tagged(path):
    examples, metadata = Tagging.training_examples(path, Columns())
    return [example[:2] for example in examples], metadata


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv"])
@pytest.mark.parametrize(
    "record",
    [
        lambda text, spans: {"id": 1, "text": text, "label": spans, "Comments": []},
        lambda text, spans: {
            "text": text,
            "entities": [{"id": 0, "label": label, "start_offset": a, "end_offset": b} for a, b, label in spans],
        },
        lambda text, spans: STAMPS | {"label": studio_spans(text, spans) or "", "text": text},
    ],
)
def test_character_spans_become_tags(tmp_path, suffix, record):
    assert tagged(write(tmp_path / f"a{suffix}", [record(*row) for row in MARKED]))[0] == TAGGED


def test_label_studios_tasks_count_only_where_somebody_did_them(tmp_path):
    tasks = [
        studio_task(text, [{"from_name": "ner", "type": "labels", "value": span} for span in studio_spans(text, spans)])
        for text, spans in MARKED
    ]
    tasks.append({"data": {"text": "Bergen is next."}, "annotations": []})
    tasks.append({"data": {"text": "Bergen was skipped."}, "annotations": [{"result": [], "was_cancelled": True}]})
    assert tagged(write(tmp_path / "a.json", tasks))[0] == TAGGED


@pytest.mark.parametrize(
    ("text", "span", "words"),
    [
        ("Der Osloer Hafen", (4, 8), ("Der", "Oslo", "er", "Hafen")),
        ("パリスへ行く", (0, 3), ("パ", "リ", "ス", "へ", "行", "く")),
        ("서울에서 왔다", (0, 2), ("서", "울", "에", "서", "왔", "다")),
    ],
)
def test_a_span_that_cuts_a_word_is_kept_to_the_character_and_raw_text_is_cut_alike(tmp_path, text, span, words):
    ((found, tags),), metadata = tagged(write(tmp_path / "a.jsonl", [{"text": text, "label": [[*span, "LOC"]]}]))
    assert found == words
    assert "".join(word for word, tag in zip(found, tags, strict=True) if tag != "O") == text[slice(*span)]
    assert tuple(text[a:b] for a, b in Splitter(**metadata["splitting"]).spans(text)) == words


def test_a_span_that_a_browser_counted_is_found_by_its_text(tmp_path):
    spans = [{"start": 6, "end": 10, "text": "Oslo", "labels": ["LOC"]}]
    assert tagged(write(tmp_path / "a.csv", [{"text": "😀 to Oslo", "label": spans}]))[0][0][1] == ("O", "O", "B-LOC")


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([[0, 8, "PER"], [4, 8, "FAM"]], "line 1, has spans that overlap, 'Ida Lund' and 'Lund'"),
        ([[0, 80, "PER"]], "line 1, has a span of 'PER' that is not in its text"),
        ([[0, 3, "PER"], [4]], "line 1, has a span that is not a start, an end and one label"),
    ],
)
def test_bad_spans_are_refused_by_their_line(tmp_path, spans, message):
    with pytest.raises(UserError, match=message):
        tagged(write(tmp_path / "a.jsonl", [{"text": "Ida Lund", "label": spans}]))


def labels(path, columns=None, **options):
    examples, metadata = Classification.training_examples(path, columns or Columns(), ClassifyingConfig(**options))
    assert all(example.texts[0].startswith("the order") for example in examples)
    return [example.label for example in examples], metadata


@pytest.mark.parametrize("name", ["a.csv", "a.json", "tasks.json"])
def test_label_studios_choices_are_several_labels(tmp_path, name):
    chosen = [("late",), ("late", "broken, or torn"), ("broken, or torn",)] * 2
    rows = [(f"the order {n} came", list(some)) for n, some in enumerate(chosen)]
    records = [
        STAMPS | {"text": text, "fault": some[0] if len(some) == 1 else {"choices": some}} for text, some in rows
    ]
    if name == "tasks.json":
        records = [studio_task(text, [{"from_name": "fault", "value": {"choices": some}}]) for text, some in rows]
    assert labels(write(tmp_path / name, records))[0] == chosen


def test_a_column_for_each_label_is_read_in_training_and_in_another_order_later(tmp_path, capsys):
    marks = [(1, 0, 1), (0, 0, 0), (0, 1, 1), (1, 0, 0)]
    records = [
        {"id": n, "text": f"the order {n}", "Late": a, "quality": b, "price": c} for n, (a, b, c) in enumerate(marks)
    ]
    found, metadata = labels(write(tmp_path / "a.csv", records), multi_label=True)
    assert found == [("Late", "price"), (), ("quality", "price"), ("Late",)]
    problem = Classification.of(metadata, ClassifyingConfig(), None, 32)
    later = write(tmp_path / "b.jsonl", [dict(reversed(record.items())) for record in records])
    assert [set(example.label) for example in problem.examples(later, Columns())] == list(map(set, found))
    labels(tmp_path / "a.csv")
    assert "only 'quality' is learned, though 3 columns have only 0 or 1, and --multi-label" in capsys.readouterr().err


def test_a_stray_cell_among_marks_is_refused_and_does_not_hide_its_label(tmp_path):
    records = [{"text": f"the order {n}", "a": n % 2, "b": n // 5, "c": "n/a" if n == 3 else n % 2} for n in range(9)]
    with pytest.raises(UserError, match="line 5, has 'n/a' under 'c'"):
        labels(write(tmp_path / "a.csv", records), multi_label=True)


@pytest.mark.parametrize(("name", "columns"), [("label", Columns()), ("what", Columns(label="what"))])
def test_one_example_of_each_of_many_classes_is_read_where_the_column_is_plain(tmp_path, name, columns):
    path = write(tmp_path / "a.csv", [{"text": f"the order number {n} came", name: f"kind_{n}"} for n in range(77)])
    assert len(labels(path, columns)[1]["labels"]) == 77
    if name != "label":
        with pytest.raises(UserError, match="77 classes in 77 rows"):
            labels(path, Columns(header=True))


@pytest.mark.parametrize(
    "cell",
    [
        "{'text': array(['Oslo', 'to Oslo'], dtype=object), 'answer_start': array([13, 10],\n      dtype=int32)}",
        "{'text': ['Oslo', 'to Oslo'], 'answer_start': [np.int64(13), 10]}",
        '{"text": ["Oslo", "to Oslo"], "answer_start": [13, 10]}',
        '[{"text": "Oslo", "answer_start": 13}, {"text": "to Oslo", "answer_start": 10}]',
        '["Oslo", "to Oslo"]',
    ],
)
def test_answers_in_a_cell(tmp_path, cell):
    cells = cell, "{'text': array([], dtype=object), 'answer_start': array([], dtype=int32)}"
    path = write(
        tmp_path / "a.csv", [{"question": "Where?", "context": "Ida moved to Oslo.", "answers": x} for x in cells]
    )
    path.write_text("Questions of May\n\n" + path.read_text())
    assert [example.label for example in read_squad(path)] == [(("Oslo", 13), ("to Oslo", 10)), ()]


def test_a_cell_is_never_run(tmp_path):
    cell = f"{{'text': [open({str(tmp_path / 'made')!r}, 'w')]}}"
    with pytest.raises(UserError, match="line 2, has a cell that is not whole as JSON"):
        read_squad(write(tmp_path / "a.csv", [{"question": "Where?", "context": "Oslo.", "answers": cell}]))
    assert not (tmp_path / "made").exists()
