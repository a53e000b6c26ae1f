import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toy import assert_same, toy_pairs
from tfm.data.datasets import packing
from tfm.data.datasets.batches import evaluation_batches, training_batches
from tfm.data.datasets.bitext import PairRows, survey_pairs
from tfm.data.datasets.store import cached
from tfm.data.readers.pairs import PairsTable
from tfm.data.tokenizers.sentence_piece import SentencePiece

PAIRS = toy_pairs(300)
TOKENIZER = SentencePiece.train((text for pair in PAIRS for text in pair), 310)


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "CHUNK", 128)
    return PairRows(survey_pairs(PAIRS, 10), TOKENIZER, 32, tmp_path)


def unpacked(batches):
    pairs = Counter()
    for batch in batches:
        for row, segments in enumerate(batch.target.segment_ids):
            for segment in range(1, segments.max() + 1):
                source = batch.source.ids[row][batch.source.segment_ids[row] == segment]
                read, labels = batch.target.ids[row][segments == segment], batch.labels[row][segments == segment]
                assert [*read, TOKENIZER.end_id] == [TOKENIZER.start_id, *labels]
                pairs[TOKENIZER.decode(source), TOKENIZER.decode(labels)] += 1
    return pairs


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 12)), min_size=1, max_size=60))
def test_packing_places_each_example_once_and_within_both_sides(lengths):
    lengths = np.array(lengths)
    rows = packing.pack(lengths, (20, 12))
    assert sorted(itertools.chain(*rows)) == list(range(len(lengths)))
    assert all((lengths[row].sum(axis=0) <= (20, 12)).all() for row in rows)


def test_rows_are_nearly_full(rows):
    assert rows.tokens / (len(rows) * rows.row_tokens) > 0.8


def test_evaluation_and_each_epoch_give_every_pair_once(rows):
    assert unpacked(evaluation_batches(rows, 7, 4)) == Counter(PAIRS)
    first, second = itertools.islice(training_batches(rows, len(rows), 4, seed=0), 2)
    assert unpacked([first]) == unpacked([second]) == Counter(PAIRS)
    assert (first.labels != second.labels).any()


def test_a_batch_depends_on_the_seed_and_step_alone(rows):
    in_turn = next(itertools.islice(training_batches(rows, 5, 1, seed=3), 17, None))
    assert_same(next(training_batches(rows, 5, 1, seed=3, start=17)), in_turn)
    filled = next(training_batches(rows, 5, 8, seed=3, start=17))
    assert_same((filled.labels[:5], filled.seeds[:5]), (in_turn.labels, in_turn.seeds))
    assert not filled.target.segment_ids[5:].any()
    assert (next(training_batches(rows, 5, 1, seed=4, start=17)).labels != in_turn.labels).any()


def test_a_repeated_source_is_never_on_both_sides():
    pairs = [(form, f"{n} {form}") for n in range(200) for form in (f"Line {n}", f"line  {n}", f"Line {n}")]
    corpus = survey_pairs(pairs, 1000, hold_out=True)
    held, trained = ({source.split()[1] for source, _ in side} for side in (corpus.sample, corpus))
    assert (len(held), len(trained), len(held | trained)) == (10, 190, 200)
    assert len(survey_pairs(pairs, 4, hold_out=True).sample) == 4


def test_empty_and_long_pairs_are_counted(tmp_path, capsys):
    corpus = survey_pairs([*PAIRS, ("", "猫"), ("cat", ""), ("cat " * 40, "猫")], 10)
    PairRows(corpus, TOKENIZER, 32, tmp_path).report("training", corpus.empty)
    report = capsys.readouterr().err
    for part in ("300 pairs", "0.00% unknown", "2 empty pairs", "1 pair too long for --max-length 32"):
        assert part in report


def test_a_store_is_built_once_and_never_kept_half_built(tmp_path):
    def failing(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached(tmp_path, "store", 1, failing)
    folder = cached(tmp_path, "store", 1, lambda folder: (folder / "whole").touch())
    assert cached(tmp_path, "store", 1, failing) == folder
    assert {path.name for path in tmp_path.glob("*/*")} == {"whole", "manifest.json"}


def test_the_first_pair_that_is_skipped_is_shown_with_its_line(tmp_path, capsys):
    (tmp_path / "a.tsv").write_text(f"cat\t猫\ndog\t狗\nfish\t\n{'cat ' * 40}\t鱼\n", encoding="utf-8")
    corpus = survey_pairs(PairsTable(tmp_path / "a.tsv"), 10)
    PairRows(corpus, TOKENIZER, 32, tmp_path).report("training", corpus.empty)
    empty, long = capsys.readouterr().err.splitlines()[-2:]
    assert "a.tsv, line 3: 'fish' -> ''" in empty
    assert "a.tsv, line 4: 'cat cat" in long
