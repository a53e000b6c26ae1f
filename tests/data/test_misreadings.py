"""Files that could be misread in silence, each with its right value."""

import json

import numpy as np
import pyarrow
import pytest

from tfm import UserError
from tfm.catalogue import problem_named
from tfm.cli.main import parse
from tfm.data.readers.documents import Documents
from tfm.data.readers.examples import Columns
from tfm.data.readers.files import Format
from tfm.data.readers.pairs import PairsTable, open_pairs
from tfm.data.readers.tables import MOST_FIELDS, Table
from tfm.data.readers.text import LONGEST_INPUT
from tfm.data.tokenizers.lexicon import Lexicon
from tfm.metrics.classes import class_scores
from tfm.metrics.texts import score
from tfm.runtime.paths import as_path
from tfm.tasks.qa.squad import read_squad


@pytest.fixture
def write(tmp_path):
    def write(name, lines):
        lines = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        (tmp_path / name).write_text("".join(line + "\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return write


def examples_of(kind, data, *columns, **options):
    return problem_named(kind).training_examples(data, Columns.of(*(*columns, None, None, None)[:3], **options))


def test_a_spreadsheets_first_quotation_mark_may_come_late(write):
    path = write("a.tsv", [*(f"row {n}\tZeile {n}" for n in range(300)), '"He said ""go""."\tGeh.'])
    assert list(PairsTable(path))[-1] == ('He said "go".', "Geh.")
    assert list(PairsTable(path, format=Format(quoting="none")))[-1] == ('"He said ""go""."', "Geh.")


def test_a_file_that_reads_in_two_ways_names_the_flag(write, capsys):
    assert list(PairsTable(write("a.tsv", ['"Go."\tGeh.', "No.\tNein."])))[0] == ('"Go."', "Geh.")
    assert "--quoting csv" in capsys.readouterr().err
    both = write("b.txt", ["a,b\tc", "d,e\tf"])
    assert list(PairsTable(both, format=Format(separator=",")))[0] == ("a", "b\tc")
    with pytest.raises(UserError, match="--separator tab"):
        PairsTable(both.rename(both.with_suffix(".csv")))


def test_nested_translations_need_their_languages(write):
    path = write("a.jsonl", [{"id": str(n), "translation": {"de": f"Zeile {n}", "en": f"row {n}"}} for n in range(3)])
    assert list(open_pairs(None, None, path, None, ["en", "de"])) == [(f"row {n}", f"Zeile {n}") for n in range(3)]
    with pytest.raises(UserError, match="de, en; .*--languages"):
        open_pairs(None, None, path, None)


def test_a_document_may_stand_on_the_line_of_its_tags(write):
    path = write("wiki", ['<doc id="1" title="a > b">One.</doc>', '<doc id="2">Two.', "More.</doc><doc>Three.</doc>"])
    assert list(Documents(path)) == [(0, "One."), (1, "Two."), (1, "More."), (2, "Three.")]


def test_a_table_of_articles_gives_its_text(write):
    path = write("a.csv", ["id,title,text", '1,First,"One, two."', "2,Second,Three."])
    assert list(Documents(path)) == [(0, "One, two."), (1, "Three.")]
    assert list(Documents(path, columns=["title", "text"]))[:2] == [(0, "First"), (0, "One, two.")]
    with pytest.raises(UserError, match="--text-columns from 0 .'id'"):
        list(Documents(write("b.csv", ["id,body", "1,One."])))


def test_a_tab_in_a_cell_of_a_csv_file_is_text(write):
    path = write("a.csv", ["text,label", "on time,good", *(f"order {n}:\tlate,bad" for n in range(5)), "early,good"])
    assert [(*e.texts, e.label) for e in examples_of("classify", path)[0]][1] == ("order 0:\tlate", "bad")


def test_extra_cells_are_passed_over_when_the_columns_are_named(write, capsys):
    path = write("a.tsv", [f"news\t{n}.5\tfirst {n}\tsecond {n}" + "\tsource\tlink" * (n == 4) for n in range(9)])
    examples, _ = examples_of("regress", path, [2, 3], 1)
    assert [(*e.texts, e.label) for e in examples] == [(f"first {n}", f"second {n}", n + 0.5) for n in range(9)]
    assert "line 5, has 6 columns where most have 4" in capsys.readouterr().err


def test_metadata_is_not_taken_for_a_choice(write):
    rows = [f"The dog {n},clip_{n}x,gold,sleeps here.,waits there.,{n % 2}" for n in range(12)]
    path = write("a.csv", ["start,video,origin,ending0,ending1,label", *rows])
    with pytest.raises(UserError, match="--text-columns"):
        examples_of("choose", path)
    assert examples_of("choose", path, ["start", "ending0", "ending1"])[0][0].texts[1:] == (
        "sleeps here.",
        "waits there.",
    )


def test_rows_without_a_label_can_be_ignored(write, capsys):
    path = write("a.jsonl", [{"text": f"row {n}", "label": -1 if n % 15 == 7 else n % 3} for n in range(30)])
    assert examples_of("classify", path)[1]["labels"] == ["-1", "0", "1", "2"]
    assert "--ignore-label=-1" in capsys.readouterr().err
    examples, metadata = examples_of("classify", path, ignored=-1)
    assert (len(examples), metadata["labels"]) == (28, ["0", "1", "2"])
    assert "skipped 2 rows" in capsys.readouterr().err
    problem = problem_named("classify")(metadata, problem_named("classify").Options(), None, 32)
    assert len(problem.examples(path, Columns())) == 28
    two = write("b.jsonl", [{"text": f"row {n}", "label": -1 if n % 5 == 0 else 1} for n in range(30)])
    assert examples_of("classify", two)[1]["labels"] == ["-1", "1"]
    assert "--ignore-label" not in capsys.readouterr().err


def test_tags_without_prefixes_are_entities(write):
    path = write("a.conll", ["Ada\tPER", "Stone\tPER", "is\tO", "now\tO", "in\tO", "Lisbon\tLOC", ""] * 2)
    examples, metadata = examples_of("tag", path)
    assert examples[0].label == ("B-PER", "I-PER", "O", "O", "O", "B-LOC")
    problem = problem_named("tag")(metadata, problem_named("tag").Options(), None, 32)
    scores = problem.score(problem.examples(path, Columns()), [{"tags": ["B-PER", "I-PER", *"OOOO"]}] * 2)
    assert (problem.metrics[0], scores["f1"]) == ("f1", pytest.approx(200 / 3))


def test_a_reference_that_is_no_span_is_scored_and_not_trained_on(write):
    answers = [{"text": "nineteen thirty", "answer_start": 0}, {"text": "1930", "answer_start": 9}]
    path = write("a.jsonl", [{"question": "When?", "context": "Built in 1930.", "answers": answers}])
    (example,), metadata = examples_of("qa", path)
    assert example.label[0] == ("1930", 9)
    problem = problem_named("qa")(metadata, problem_named("qa").Options(length=32), None, 32)
    assert problem.score([example], [{"answer": "nineteen thirty"}])["exact_match"] == 100


@pytest.mark.parametrize("line", ["あめがふっていますから、かさをもっていきます。", "วันนี้อากาศดีมาก"])
def test_scripts_without_spaces_are_scored_by_characters(line):
    scores = score([line], [line])
    assert (scores["bleu"], "tok:char" in scores["bleu_signature"]) == (pytest.approx(100), True)


def test_no_repeated_flag_drops_a_value_in_silence(capsys):
    line = "train --source a --source b --target c d --steps 1 --seed 2 --seed 2 --steps 3"
    _, a = parse(line.split())
    assert (a.source, a.target, a.steps) == (["a", "b"], ["c", "d"], 3)
    assert capsys.readouterr().err == "warning: --steps is given twice, so 3 is used and 1 is not\n"
    assert parse(["probe", "--train", "a", "--train", "b", "classify", "--model", "m"])[1].train == ["a", "b"]


def test_a_joined_phrase_is_one_word_and_a_stored_vocabulary_keeps_its_rule(tmp_path):
    Lexicon.train(["I like ice_cream, and ice _ cream."] * 2, True, False, 1, 20).save(as_path(tmp_path))
    lexicon = Lexicon.load(tmp_path)
    assert lexicon.pieces(lexicon.encode("Ice_cream.")) == ["ice_cream", "."]
    (tmp_path / "words.json").write_text('{"lowercase": true, "segment": false, "words": ["ice", "_", "cream"]}')
    assert Lexicon.load(tmp_path).encode("ice_cream") == [1, 2, 3]


@pytest.mark.parametrize("depth", [101, 100_000])
@pytest.mark.parametrize("read", [PairsTable, read_squad, lambda path: list(Documents(path))])
def test_json_that_is_nested_too_deeply_gets_one_line(write, read, depth):
    with pytest.raises(UserError, match="nested more than 100 deep"):
        read(write("a.jsonl", ['{"text": ' * depth + '"a"' + "}" * depth]))


def test_records_with_too_many_fields_are_refused(write):
    with pytest.raises(UserError, match="over 2,000 fields"):
        PairsTable(write("a.jsonl", [{str(n): "a"} for n in range(MOST_FIELDS + 1)]))


def test_a_text_past_the_limit_is_refused_before_it_is_tokenised(command, translator):
    long = "a " * (LONGEST_INPUT // 2) + "b"
    status, _, err = command("translate", translator.folder, stdin=f"cat.\n{long}\n")
    assert (status, "line 2, has over 1,000,000 characters" in err) == (1, True)
    for read in lambda: translator.translate([long]), lambda: examples_of("classify", [(long, "a"), ("b", "b")]):
        with pytest.raises(UserError, match="1,000,000 are the most"):
            read()


def test_many_classes_get_their_commonest_confusions():
    names = [str(n) for n in range(5000)]
    scores = class_scores([*names, "7", "7"], [*names[1:], "0", "9", "9"], names)
    assert scores["confusion"]["commonest"][0] == {"true": "7", "predicted": "9", "count": 2}
    assert len(json.dumps(scores["confusion"])) < 10_000


def labelled(data, *columns, **options):
    return [(*example.texts, example.label) for example in examples_of("classify", data, *columns, **options)[0]]


def test_nested_fields_hide_no_column_and_move_none(write):
    records = [
        {"meta": {"a": 1, "b": {"The": 1, "the": 2}} if n else None, "text": f"row {n}", "label": n, "label.conf": 0.5}
        for n in range(3)
    ]
    right = [(f"row {n}", str(n)) for n in range(3)]
    assert labelled(write("a.jsonl", records), ["text"], "label") == labelled(records, [1], 2) == right


@pytest.mark.parametrize(
    "records",
    [
        [{"no": "Jeg går.", "en": "I walk."}],
        [{"id": "Saya pergi.", "en": "I go."}],
        [{"question": "Why?", "reply": "Because.", "meta": {"site": "a", "votes": 3}}],
    ],
)
def test_the_first_two_fields_are_the_pair_when_they_hold_sentences(write, records):
    assert list(PairsTable(write("a.jsonl", records))) == [tuple(records[0].values())[:2]]


def test_a_target_may_be_json_unless_an_id_is_its_source(write):
    assert list(PairsTable(write("a.tsv", ['Call Al.\t{"call": 1}'] * 2)))[0] == ("Call Al.", '{"call": 1}')
    with pytest.raises(UserError, match="does not hold sentences"):
        PairsTable(write("b.tsv", ["id\ttranslation", "1\t{'de': 'Ja', 'en': 'Yes'}"]))


def test_bare_roles_are_not_kinds_of_entity():
    examples, metadata = examples_of("tag", [(list("abcdefgh"), list("BIEOOSOO"))])
    assert examples[0].label == ("B-entity", "I-entity", "I-entity", "O", "O", "B-entity", "O", "O")
    problem = problem_named("tag")(metadata, problem_named("tag").Options(), None, 32)
    assert problem.examples([(list("abc"), list("BBO"))], Columns())[0].label == ("B-entity", "B-entity", "O")


def test_lists_of_words_and_tags_may_be_the_cells_of_a_text_file(write):
    right = [(("Al", "isn't"), ("B-PER", "O"))]
    as_json, as_python = '["Al", "isn\'t"]\t["B-PER", "O"]', "['Al', \"isn't\"]\t['B-PER', 'O']"
    for lines in ["tokens\ttags", as_json], ["tokens\ttags", as_python], [as_python]:
        assert [example[:2] for example in examples_of("tag", write("a.tsv", lines))[0]] == right
    for line in "['Al' 'is']\t['B-PER' 'O']", '["Al", "is"]\t["B-PER", null]':
        with pytest.raises(UserError, match="line 2, has no list of words"):
            examples_of("tag", write("b.tsv", ["tokens\ttags", line]))


@pytest.mark.parametrize(
    "answer",
    [{"answer": 1932.0}, {"answer": ["1932"]}, {"answer": "1932", "answer_start": 3.0}, {"answers": {"text": "1932"}}],
)
def test_an_answer_has_many_forms(write, answer):
    (example,) = read_squad(write("from.csv.json", [{"question": "When?", "context": "In 1932.", **answer}]))
    assert example.label == (("1932", 3),)


@pytest.mark.parametrize("ignored", [["-1", ""], {-1, None}, np.array([-1, np.nan])])
def test_an_ignored_label_is_matched_by_its_value(ignored):
    table = {"text": ["a", "b", "c", "d"], "label": ["-1.00", None, "yes", "no"]}
    assert labelled(table, ["text"], ignored=ignored) == [("c", "yes"), ("d", "no")]


def test_a_table_that_is_read_as_prose_says_so_once(write, capsys):
    documents = Documents(write("a.csv", ["id,body", '1,"One', "2,Two"]))
    assert list(documents) == list(documents) == [(0, "id,body"), (0, '1,"One'), (0, "2,Two")]
    assert capsys.readouterr().err.count("--text-columns") == 1


def test_prose_may_mention_a_tag(write):
    assert list(Documents(write("a.txt", ["It ends in </doc>", "", "Next."]))) == [
        (0, "It ends in </doc>"),
        (1, "Next."),
    ]


def test_arrows_nulls_are_empty_and_bytes_must_be_text(capsys):
    columns = {"text": pyarrow.array(["a", None, "b"])}
    for data in columns, pyarrow.table(columns), iter([{"text": "a"}, {"text": b"b"}]):
        assert list(Documents(data)) == [(0, "a"), (1, "b")]
    with pytest.raises(UserError, match="line 1, has bytes"):
        list(Documents([{"text": "好".encode("gbk")}]))
    PairsTable([{"en": "Good", "zh": "好".encode("gbk")}])
    assert "bytes in 'zh' that are not UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize("data", [3, [None, None], [1, 2]])
def test_what_is_no_data_gets_a_message(data):
    for read in lambda: open_pairs(None, None, data, None), lambda: labelled(data, ignored=-1), lambda: Documents(data):
        with pytest.raises(UserError):
            read()


def test_keys_that_differ_by_a_space_at_an_end_are_one_column(write):
    records = [{"text": "One.", "label": "a"}, {" text": "Two.", "label ": "b"}]
    path = write("a.jsonl", [*records, {"text": "Three.", "label": "a", "label ": None}])
    assert [tuple(row.cells) for row in Table(path)] == [
        ("text", "label"),
        ("One.", "a"),
        ("Two.", "b"),
        ("Three.", "a"),
    ]
    assert [text for _, text in Documents(path)] == ["One.", "Two.", "Three."]
    with pytest.raises(UserError, match="line 1, has two fields that are named 'label'"):
        list(Table([{"label": "a", "label ": "b"}]))
