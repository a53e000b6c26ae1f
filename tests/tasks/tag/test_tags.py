"""How tags are spelled, and how raw text is split for a tagger."""

import json

import numpy as np
import pytest

from tests.tasks.finetune.test_problems import TOKENIZER, made
from tfm.data.readers.examples import Columns
from tfm.tasks.tag.problem import Tagging

WORDS = ["a", "b", "c", "e", "i"]
IOB2 = ("B-PER", "I-PER", "O", "B-LOC", "B-LOC")


def tagger(metadata):
    return Tagging(json.loads(json.dumps(metadata)), Tagging.Options(), TOKENIZER, 16)


def answer(problem, tags):
    """Its prediction for the `WORDS`, if its head gives these tags."""
    example = problem.parse(" ".join(WORDS), "line 1")
    logits = 9.0 * np.eye(problem.outputs)[[problem.labels.numbers[tag] for tag in tags]]
    return problem.decide(example, problem.encode([example])[0], [logits])


@pytest.mark.parametrize(
    "tags",
    [
        "PER-B PER-I O LOC-B LOC-B",
        "PER_B PER_I - LOC_B LOC_B",
        "PER-B PER-E O LOC-S LOC-S",
        "B-PER I-PER - B-LOC B-LOC",
    ],
)
def test_marks_may_follow_the_kind_and_a_dash_may_stand_outside(tags):
    problem, (example,), _ = made(Tagging, [(WORDS, tags.split())])
    assert example.label == IOB2
    assert problem.examples([(WORDS, tags.split())], Columns())[0].label == IOB2
    published = tagger({"labels": sorted(set(tags.split()))})
    assert [entity["text"] for entity in answer(published, tags.split())["entities"]] == ["a b", "e", "i"]


def test_parts_of_speech_with_endings_stay_plain():
    tags = ("NN-S", "VB", "-", "NN", "JJ-B")
    assert made(Tagging, [(WORDS, tags)])[1][0].label == tags


@pytest.mark.parametrize(
    ("labels", "tags", "read"),
    [
        (["O", "B-PER-B", "I-PER-B", "B-PER-I", "I-PER-I"], ["PER-B", "PER-I", "O"], ("B-PER-B", "B-PER-I", "O")),
        (["-", "PER_B", "PER_I"], ["PER_B", "PER_I", "-"], ("PER_B", "PER_I", "-")),
    ],
)
def test_a_tagger_that_learned_suffixes_as_they_were_spelled_still_reads_them(labels, tags, read):
    problem = tagger({"labels": labels, "columns": [None] * 3})
    assert problem.examples([(WORDS[:3], tags)], Columns())[0].label == read


def test_each_run_of_a_published_bare_label_is_an_entity():
    problem, tags = tagger({"labels": ["O", "PER", "LOC"]}), ["PER", "PER", "O", "LOC", "PER"]
    found = answer(problem, tags)
    assert found["tags"] == tags
    assert [(e["text"], e["label"]) for e in found["entities"]] == [("a b", "PER"), ("e", "LOC"), ("i", "PER")]
    for expected in tags, ["B-PER", "I-PER", "O", "B-LOC", "B-PER"]:
        scores = problem.score(problem.examples([(WORDS, expected)], Columns()), [found])
        assert (scores["f1"], scores["accuracy"], scores["classes"]["PER"]["support"]) == (100, 100, 2)


def test_published_parts_of_speech_are_no_entities():
    assert answer(tagger({"labels": ["NOUN", "VERB"]}), ["NOUN"] * 5)["entities"] == []


@pytest.mark.parametrize(
    ("taught", "raw", "words"),
    [
        ("ケ|ン|は|ロ|ー|マ|に|い|た|。", "アリスはパリに2024年", "ア|リ|ス|は|パ|リ|に|2024|年"),
        ("민|수|는|서|울|에|갔|다|.", "지아는 파리에 TV", "지|아|는|파|리|에|TV"),
        ("민|수|는| |서|울|에| |갔|다|.", "지아는 파리에", "지|아|는| |파|리|에"),
        ("민수|는|서울|에|갔다|.", "지아는 서울에 갔다.", "지아|는|서울|에|갔다|."),
        ("민수는|서울에|갔다|.", "지아는 서울에서", "지아는|서울에서"),
        ("在|1|9|9|8|年|I|B|M", "于2024年NASA", "于|2|0|2|4|年|N|A|S|A"),
        ("ケン|は|ローマ|に|いき|まし|た|。", "アリスはパリにいきました。", "アリス|は|パリ|に|いき|まし|た|。"),
        ("ケン|は|ローマ|に|いき|まし|た|。", "ケン は はるか に いき", "ケン|は|はるか|に|いき"),
        ("ฉัน|ไป|เที่ยว", "ฉันไปปารีส", "ฉัน|ไป|ปารีส"),
        ("ฉ|ั|น|ไ|ป", "ปารีส", "ป|า|ร|ี|ส"),
        ("I|paid|a|5|$|fee|in|Rome", "Ann paid 25$ in Oslo", "Ann|paid|25|$|in|Oslo"),
    ],
)
def test_raw_text_is_split_as_the_training_file_was(taught, raw, words):
    taught = taught.split("|")
    _, metadata = Tagging.training_examples([(taught, ["B-PER"] + ["O"] * (len(taught) - 1))], Columns())
    found = tagger(metadata).parse(raw, "line 1").texts
    assert "|".join(found) == words
    assert all(raw[word.start :].startswith(word) for word in found)
