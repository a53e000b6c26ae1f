"""A file that changes between two passes over it is refused, and leaves nothing wrong in the cache."""

import pytest

from tests.toy import toy_pairs
from tfm import UserError
from tfm.data.datasets.bitext import PairRows, survey_pairs
from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.noise import Noise
from tfm.data.datasets.passages import survey
from tfm.data.readers.documents import Documents
from tfm.data.readers.pairs import AlignedFiles, PairsTable
from tfm.data.tokenizers.lexicon import Lexicon
from tfm.data.tokenizers.sentence_piece import SentencePiece
from tfm.runtime.paths import as_path

PAIRS = toy_pairs(60)
CHANGED = "data.txt changed while it was being read"


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "data.txt", PAIRS)


@pytest.fixture
def cache(tmp_path):
    return as_path(tmp_path / "cache")


def write(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), encoding="utf-8")
    return path


@pytest.mark.parametrize("reader", [PairsTable, lambda path: AlignedFiles(path, path)])
def test_pairs_that_are_cut_after_their_survey_are_not_stored(path, cache, reader):
    tokenizer = SentencePiece.train([text for pair in PAIRS for text in pair], 300, True)
    corpus = survey_pairs(reader(path), 5, cache=cache)
    write(path, PAIRS[:20])
    with pytest.raises(UserError, match=CHANGED):
        PairRows(corpus, tokenizer, 99, cache)
    corpus = survey_pairs(reader(write(path, PAIRS)), 5, cache=cache)
    assert len(PairRows(corpus, tokenizer, 99, cache).sources) == len(PAIRS)


def test_text_that_is_cut_after_its_survey_was_found_in_the_cache_is_not_stored(path, cache):
    lexicon = Lexicon(["cat"], True, False)
    survey(Documents(path), cache)
    text = survey(Documents(path), cache)
    write(path, PAIRS[:20])
    with pytest.raises(UserError, match=CHANGED):
        Corpus(text, lexicon, cache)
    whole = Corpus(survey(Documents(write(path, PAIRS)), cache), lexicon, cache)
    assert whole.statistics["lines"] == len(PAIRS)


def test_a_survey_is_not_stored_under_the_fingerprint_of_what_the_file_was(path, cache, monkeypatch):
    pairs, fingerprint = PairsTable(path), PairsTable(path).fingerprint()
    monkeypatch.setattr(pairs, "fingerprint", lambda: write(path, PAIRS[:20]) and fingerprint)
    with pytest.raises(UserError, match=CHANGED):
        survey_pairs(pairs, 5, cache=cache)
    assert survey_pairs(PairsTable(write(path, PAIRS)), 5, cache=cache).sizes == [len(PAIRS)]


def test_a_file_that_grows_during_a_pass_is_refused_at_its_end(path, cache, monkeypatch):
    corpus = survey_pairs(PairsTable(path), 5)
    rows = corpus.pairs.table._rows
    monkeypatch.setattr(corpus.pairs.table, "_rows", lambda: write(path, PAIRS * 2) and rows())
    with pytest.raises(UserError, match=CHANGED):
        Noise(corpus, cache).report(False)
