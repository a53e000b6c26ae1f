"""Words here name their document and their place in it, so a test can tell where every token came from."""

import itertools
import random
from collections import Counter

import jax
import numpy as np
import pytest
from scipy import stats

from tests.toy import assert_same
from tfm.data.datasets.batches import training_batches
from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.masking import Examples, MaskedRows
from tfm.data.datasets.passages import survey
from tfm.data.tokenizers.wordpiece import SPECIAL, WordPiece

rng = random.Random(0)
DOCUMENTS = [
    [" ".join([f"d{d}p{s}", *["w"] * rng.randint(0, 6), "ww", "."]) for s in range(rng.randint(1, 12))]
    for d in range(300)
]
PIECES = [*SPECIAL, ".", "w", "##w", "猫", "狗", *(f"d{d}" for d in range(300)), *(f"##p{s}" for s in range(12))]
TOKENIZER = WordPiece(PIECES, lowercase=True)


def examples_of(documents, cache, pairs=True):
    text = survey([(number, sentence) for number, sentences in enumerate(documents) for sentence in sentences])
    return Examples(Corpus(text, TOKENIZER, cache), 64, pairs)


def epoch(rows, seed):
    """All rows, and their ids before masking."""
    batch = rows.batch(np.arange(len(rows)), np.arange(len(rows), dtype=np.uint32) + 10_000 * seed)
    ids = batch.tokens.ids.copy()
    ids[np.nonzero(batch.masks.valid)[0], batch.masks.indices[batch.masks.valid]] = batch.masks.labels[
        batch.masks.valid
    ]
    return batch, ids


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    return examples_of(DOCUMENTS, tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def epochs(examples):
    return [epoch(MaskedRows(examples, TOKENIZER), seed) for seed in range(10)]


@pytest.fixture(scope="module")
def pairs(epochs):
    """(A, B, label), each text as pieces."""
    found = []
    for batch, ids in epochs:
        for row, slot in np.argwhere(batch.pairs.valid):
            start = batch.pairs.indices[row, slot]
            inside = batch.tokens.segment_ids[row] == batch.tokens.segment_ids[row, start]
            a, b = (TOKENIZER.pieces(ids[row][inside & (batch.type_ids[row] == kind)]) for kind in (0, 1))
            assert (a[0], a[-1], b[-1], ids[row, start]) == ("[CLS]", "[SEP]", "[SEP]", TOKENIZER.cls_id)
            assert batch.tokens.positions[row][inside].tolist() == list(range(inside.sum()))
            found.append((a[1:-1], b[:-1], batch.pairs.labels[row, slot]))
    return found


def test_fifteen_percent_are_chosen_and_then_80_10_10(epochs):
    ordinary = sum((ids >= len(SPECIAL)).sum() for _, ids in epochs)
    shown = np.concatenate([np.take_along_axis(b.tokens.ids, b.masks.indices, 1)[b.masks.valid] for b, _ in epochs])
    labels = np.concatenate([b.masks.labels[b.masks.valid] for b, _ in epochs])
    assert len(labels) / ordinary == pytest.approx(0.15, abs=0.002)
    assert (shown == TOKENIZER.mask_id).mean() == pytest.approx(0.8, abs=0.01)
    assert (shown == labels).mean() == pytest.approx(0.1, abs=0.008)
    assert labels.min() >= len(SPECIAL)
    assert shown[shown != TOKENIZER.mask_id].min() >= len(SPECIAL)


def test_masks_follow_the_seed_and_the_rate_is_a_flag(examples, epochs):
    np.testing.assert_array_equal(epoch(MaskedRows(examples, TOKENIZER), 0)[0].tokens.ids, epochs[0][0].tokens.ids)
    assert (epochs[0][0].masks.indices != epochs[1][0].masks.indices).mean() > 0.5
    batch, ids = epoch(MaskedRows(examples, TOKENIZER, rate=0.4), 0)
    assert batch.masks.valid.sum() / (ids >= len(SPECIAL)).sum() == pytest.approx(0.4, abs=0.01)


def test_half_of_the_pairs_go_on_and_half_are_from_another_document(pairs):
    assert np.mean([label for *_, label in pairs]) == pytest.approx(0.5, abs=0.025)
    for a, b, label in pairs:
        last = [piece for piece in a if piece.startswith("##p")][-1]
        assert (b[0] != a[0]) if label else (b[:2] == [a[0], f"##p{int(last[3:]) + 1}"])
        assert len({piece for piece in b if piece.startswith("d")}) == 1


def test_neither_length_nor_shape_says_anything_about_the_label(pairs):
    for measure in (lambda a, b: len(a), lambda a, b: len(b), lambda a, b: len(a + b)):
        true, false = ([measure(a, b) for a, b, label in pairs if label == wanted] for wanted in (0, 1))
        assert stats.ks_2samp(true, false).pvalue > 0.01
    assert all(b[0].startswith("d") and b[1] != "##p0" and b[-1] == "." for _, b, _ in pairs)


def test_whole_words_are_masked_together_in_spaced_chinese_too(tmp_path):
    rows = MaskedRows(examples_of([["www 猫狗 w 狗狗狗 猫 ."] * 40], tmp_path, pairs=False), TOKENIZER, 0.3, True)
    batch, ids = epoch(rows, 0)
    words = (batch.tokens.positions - 1) // 11 * 6 + np.array([0, 0, 0, 1, 1, 2, 3, 3, 3, 4, 5])[
        (batch.tokens.positions - 1) % 11
    ]
    assert batch.masks.valid.sum() / (ids >= len(SPECIAL)).sum() == pytest.approx(0.3, abs=0.03)
    for row, valid in enumerate(batch.masks.valid):
        chosen = batch.masks.indices[row][valid]
        whole = np.isin(words[row], words[row][chosen]) & (ids[row] >= len(SPECIAL))
        assert sorted(chosen) == np.flatnonzero(whole).tolist()


def test_an_article_a_line_and_a_huge_line_with_no_full_stop_are_all_trained_on(tmp_path):
    lines = [" ".join(sentences) for sentences in DOCUMENTS[:20]] + ["w ww " * 4000]
    rows = MaskedRows(examples_of([[line] for line in lines], tmp_path, pairs=False), TOKENIZER)
    batch, ids = epoch(rows, 0)
    assert Counter(ids[ids >= len(SPECIAL)].tolist()) == Counter(TOKENIZER.encode(" ".join(lines)))
    assert rows.tokens == (batch.tokens.segment_ids > 0).sum()


def test_held_out_text_is_not_trained_on():
    paragraphs = [(number, sentence) for number, sentences in enumerate(DOCUMENTS) for sentence in sentences]
    trained, held = ({s for passage in part for s in passage.sentences} for part in survey(paragraphs).split())
    assert len(trained) + len(held) == len(trained | held) == len(paragraphs)
    assert len(held) / len(paragraphs) == pytest.approx(0.05, abs=0.025)


def test_any_number_of_workers_gives_the_same_batches(examples):
    rows = MaskedRows(examples, TOKENIZER)

    def batches(workers):
        return jax.tree.leaves(list(itertools.islice(training_batches(rows, 3, 2, 0, 1, workers=workers), 9)))

    assert_same(batches(2), batches(0))
