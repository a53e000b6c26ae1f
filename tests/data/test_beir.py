"""A corpus with its queries and judgements, and tables that say which pairs match."""

import gzip

import pytest

import tfm
from tests.collection import write_collection
from tfm.data.readers.beir import Collection
from tfm.data.readers.examples import Columns
from tfm.data.readers.matches import read_matches

DOCUMENTS, QUERIES = {"1": "oak", "2": "elm", "3": "ash"}, {"1": "ant", "2": "bee"}
JUDGEMENTS = [("1", "2", 2), ("1", "3", 0), ("2", "1", 1)]


@pytest.fixture
def folder(tmp_path):
    return write_collection(tmp_path, DOCUMENTS, QUERIES, JUDGEMENTS)


@pytest.mark.parametrize(
    "text",
    [
        "1\t2\t2\n1\t3\t0\n2\t1\t1\n",
        "\ufeffMy judgements\r\n\r\nScore;Corpus-ID;Query-ID\r\n2,0;2;1\r\n0;3;1\r\n\r\n1;1;2\r\n1;1;2\r\n",
        "1 0 2 2\n1 Q0 3 0\n2 0 1 1\n",
        "topic,paper,how good\n1,2,2\n1,3,0\n2,1,1\n",
    ],
)
def test_judgements_are_read_as_they_were_meant(folder, text):
    (folder / "qrels/test.tsv").write_bytes(text.encode())
    assert [one[:3] for one in Collection(folder).judged("test").judgements] == JUDGEMENTS


def test_a_compressed_corpus_with_titles_and_numbers_for_ids(folder):
    (folder / "corpus.jsonl").unlink()
    lines = '\ufeff{"ID": 1, "Title": "Trees", "text": "oak"}\r\n\r\n{"_id": "2", "title": null, "text": "elm"}\r\n'
    (folder / "Corpus.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    assert [one[:2] for one in Collection(folder)] == [("1", "Trees oak"), ("2", "elm")]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        (
            "corpus.jsonl",
            '{"_id": 1, "text": "a"}\n{"_id": "1", "text": "b"}\n',
            "line 2, has the id '1' of an earlier",
        ),
        ("queries.jsonl", '{"_id": 1, "question": "a"}\n', "line 1, needs an _id and a text, and has _id, question"),
        ("corpus.json", "[]", "corpus.json and corpus.jsonl; keep one"),
        ("qrels/train.tsv", "1\t2\t1\n1\t2\t0\n", "two scores, in lines 1 and 2"),
        ("qrels/train.tsv", "1\t2\t1\n1\t3\tgood\n", "line 2, is not a query's id"),
        ("qrels/train.tsv", "1\t2\tgood\n1\t3\t1\n", "line 1, is not a query's id"),
        ("qrels/train.tsv", "1\t2\t1\nTotal\t\t1\n", "line 2, is not a query's id"),
        ("qrels/train.tsv", "1\t2\n", "needs the three columns"),
        ("qrels/train.tsv", "q1\t2\t1\n", "no judgement .* names a query"),
        ("qrels/train.tsv", "1\t2\t0\n", "nothing .* is a match"),
    ],
)
def test_a_fault_is_named(folder, file, text, message):
    (folder / file).write_text(text)

    def read():
        return read_matches(Collection(folder), Columns()), Collection(folder).survey

    with pytest.raises(tfm.UserError, match=message):
        read()


def test_a_missing_split_lists_those_that_there_are(folder):
    with pytest.raises(tfm.UserError, match="has no dev.tsv; it has test.tsv, train.tsv"):
        Collection(folder).judged("dev")


def test_a_document_that_is_judged_no_match_is_a_negative(folder):
    assert [e.texts for e in read_matches(Collection(folder), Columns())] == [("ant", "elm", "ash"), ("bee", "oak")]


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("query,passage,label\nant,oak,0\nant,elm,2\nant,ash,0\nbee,oak,1\nfly,oak,0\n", Columns()),
        ("0\tant\toak\n1\tant\telm\n0\tant\tash\n1\tbee\toak\n", Columns()),
        ("a,b,clicked\nant,oak,FALSE\nant,elm,TRUE\nant,ash,FALSE\nbee,oak,TRUE\n", Columns(["a", "b"])),
    ],
)
def test_a_rerankers_table_may_say_which_pairs_match(tmp_path, text, asked):
    (tmp_path / "a.csv").write_text(text)
    found = read_matches(tmp_path / "a.csv", asked, graded=True)
    assert [example.texts for example in found] == [("ant", "elm", "oak", "ash"), ("bee", "oak")]


@pytest.mark.parametrize(
    ("labels", "message"), [((1, 5), "no label .* is 0"), ((0, 0.7), "line 2, .*finetune regress")]
)
def test_ratings_are_not_taken_for_matches(labels, message):
    with pytest.raises(tfm.UserError, match=message):
        read_matches([("ant", "oak", labels[0]), ("ant", "elm", labels[1])], Columns(), graded=True)
