"""The quick ways to prepare text, each against the obvious one."""

import os
import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.toy import toy_documents
from tfm import UserError
from tfm.data.datasets import passages
from tfm.data.datasets.corpus import Corpus, WordCache
from tfm.data.datasets.packing import pack
from tfm.data.datasets.passages import survey
from tfm.data.sentences import HAN
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.data.tokenizers.lexicon import Lexicon
from tfm.data.tokenizers.wordpiece import WordPiece
from tfm.runtime import workers
from tfm.runtime.paths import as_path

PARTS = [*"ab É猫狗，. \t\x1c\x85\xa0\u0301\u0327\u200b\u3000≠İΣ한🐈", "[MASK]", "x" * 101]
TOKENIZERS = [WordPiece.train(["abab baba É猫狗，Σ한"], lowercase, 200) for lowercase in (True, False)]
PARAGRAPHS = [(n // 7, " ".join(sentences)) for n, sentences in enumerate(toy_documents(150))]
quickly = settings(max_examples=150, derandomize=True, deadline=None)


@quickly
@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=30).map("".join), min_size=1), st.sampled_from(TOKENIZERS))
def test_looking_words_up_gives_the_tokens_of_the_running_text(texts, tokenizer):
    encodings, joined = tokenizer.encode_corpus(texts), []
    for encoding in encodings:
        last_han_end = None
        for piece, (start, end) in zip(encoding.tokens, encoding.offsets, strict=True):
            han = bool(HAN.fullmatch(piece))
            joined.append(piece.startswith("##") or (han and start == last_han_end))
            last_han_end = end if han else None
    cache = WordCache(tokenizer)
    cache(texts[::2])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfm.data.datasets.corpus.WORDS_AT_ONCE", 3)
        found = [array.tolist() for array in cache(texts)]
    assert found == [[id for e in encodings for id in e.ids], [len(e) for e in encodings], joined]


@quickly
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 12)), min_size=1))
def test_each_example_is_the_best_choice_of_those_left(examples):
    lengths, capacity = np.array(examples), np.array([9, 12])
    short = np.percentile(lengths, 25, axis=0).astype(int)
    waiting = sorted(range(len(lengths)), key=lambda n: -(lengths[n] / capacity).sum())

    def rank(left):
        return 0 if left[-1] == 0 else 1 if (left >= short).all() else 2

    for row in pack(lengths, capacity.tolist()):
        assert row[0] == waiting.pop(0)
        for place in range(1, len(row) + 1):
            left = capacity - lengths[row[:place]].sum(axis=0)
            fitting = [n for n in waiting if (lengths[n] <= left).all()]
            best = sorted(fitting, key=lambda n, left=left: rank(left - lengths[n]))[:1]
            assert row[place : place + 1] == best
            waiting = [n for n in waiting if n not in best]
    assert not waiting


def test_the_text_is_read_once(tmp_path):
    text, valid = survey(iter(PARAGRAPHS), as_path(tmp_path)).split()
    assert len(list(text)) + len(list(valid)) == text.passages > 20
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "train",
    [
        lambda lines: WordPiece.train(lines, True, 300),
        pytest.param(lambda lines: BytePairs.train(lines, 300), marks=pytest.mark.slow),
        pytest.param(lambda lines: Lexicon.train(lines, True, False, 2, 100), marks=pytest.mark.slow),
    ],
)
def test_workers_and_small_chunks_make_the_same_store(tmp_path, monkeypatch, train):
    tokenizer = train([text for _, text in PARAGRAPHS])
    monkeypatch.setattr(passages, "PASSAGE", 300)

    def store(name):
        Corpus(survey(PARAGRAPHS), tokenizer, as_path(tmp_path / name))
        return {(path.parent.name, path.name): path.read_bytes() for path in (tmp_path / name).glob("corpus-*/*")}

    expected = store("alone")
    monkeypatch.setattr(passages, "CHUNK_CHARACTERS", 500)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    assert store("workers") == expected


def test_a_workers_error_or_death_reaches_the_caller():
    with pytest.raises(ValueError, match="'x'"):
        list(workers.on_workers(int, ["1", "x"], 1))
    with pytest.raises(UserError, match="was killed"):
        list(workers.on_workers(signal.raise_signal, [signal.SIGKILL], 1))


def test_a_mapped_array_reaches_a_worker_as_its_file(tmp_path):
    np.arange(12, dtype=np.int32).tofile(tmp_path / "numbers")
    view = np.asarray(np.memmap(tmp_path / "numbers", np.int32, "r", offset=8))[1:].reshape(3, 3).T
    assert [x.tolist() for x in workers.on_workers(np.negative, [view], 1)] == [(-view).tolist()]
    os.remove(tmp_path / "numbers")
    with pytest.raises(FileNotFoundError):
        list(workers.on_workers(np.negative, [view], 1))
