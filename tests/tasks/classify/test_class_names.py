"""Numbered classes have the names that `datasets` keeps for them."""

import datasets
import pyarrow.parquet
import pytest

from tests.tasks.finetune.test_problems import TOKENIZER, made
from tfm.data.readers.examples import Columns
from tfm.tasks.classify.problem import Classification
from tfm.tasks.regress.problem import Regression
from tfm.tasks.tag.problem import Tagging

TEXTS = ["a b c", "b c e", "c e i"]


def table(labels, names, texts=TEXTS, column="text"):
    feature = datasets.ClassLabel(names=names)
    feature = datasets.Sequence(feature) if isinstance(labels[0], list) else feature
    return datasets.Dataset.from_dict({column: texts, "Label": labels}).cast_column("Label", feature)


@pytest.fixture(params=["Dataset", "Parquet", "Arrow"])
def saved(request, tmp_path):
    def saved(data):
        data.to_parquet(path := tmp_path / "a.parquet")
        return {"Dataset": data, "Parquet": path, "Arrow": pyarrow.parquet.read_table(path)}[request.param]

    return saved


def labels(problem, data):
    return [example.label for example in problem.examples(data, Columns())]


def test_classes_lists_of_them_and_tags_get_their_names(saved):
    def read(kind, data):
        return [example.label for example in kind.training_examples(saved(data), Columns())[0]]

    assert read(Classification, table([1, 0, 1], ["good", "bad"])) == ["bad", "good", "bad"]
    assert read(Classification, table([1, -1, 0], ["good", "bad"])) == ["bad", "good"]
    assert read(Classification, table([[0, 1], [1, 0], [1, 1]], ["好", "b"])) == [("好", "b"), ("b", "好"), ("b",)]
    assert read(Tagging, table([[1, 2, 0]], ["O", "B-X", "I-X"], [["a", "b", "c"]], "tokens")) == [("B-X", "I-X", "O")]
    assert read(Regression, table([1, 0, 2], ["low", "middle", "high"])) == [1, 0, 2]


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"labels": ["BAD", "GOOD"]}, ["BAD", "GOOD", "BAD"]),
        ({"labels": ["LABEL_0", "LABEL_1"]}, ["LABEL_1", "LABEL_0", "LABEL_1"]),
        ({"labels": ["0", "1"], "texts": 1}, ["1", "0", "1"]),
    ],
    ids=["published, in another order", "published, with other names", "trained on the numbers"],
)
def test_a_model_is_scored_by_the_names_if_it_knows_them(saved, metadata, expected):
    problem = Classification(metadata, Classification.Options(), TOKENIZER, 16)
    assert labels(problem, saved(table([1, 0, 1], ["good", "bad"]))) == expected


def test_a_tagger_that_was_trained_on_the_numbers_is_scored_on_them():
    problem, *_ = made(Tagging, [(["a", "b"], [0, 1])])
    assert labels(problem, table([[1, 0]], ["O", "B-X"], [["a", "b"]], "tokens")) == [("1", "0")]


def test_later_numbers_with_no_names_have_those_of_the_training_file():
    problem, *_ = made(Classification, table([1, 0, 1], ["good", "bad"]))
    assert labels(problem, {"text": TEXTS, "label": [0, 0, 1]}) == ["good", "good", "bad"]


@pytest.mark.parametrize("ignored", ["2", "other"])
def test_a_class_is_ignored_by_its_number_or_its_name(ignored):
    data = table([1, 0, 2], ["good", "bad", "other"])
    assert Classification.training_examples(data, Columns(ignored=[ignored]))[1]["labels"] == ["bad", "good"]
