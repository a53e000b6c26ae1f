from collections import Counter

import numpy as np
import pytest

from tests.toy import toy_documents
from tfm import UserError
from tfm.data.datasets import cooccurrence
from tfm.data.datasets.batches import evaluation_batches
from tfm.data.datasets.cooccurrence import CellRows, ContextRows
from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.passages import survey
from tfm.data.datasets.streams import NO_TOKEN, StreamRows
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.data.tokenizers.lexicon import CharacterEncoder, Lexicon, needs_segmenter, split_words

DOCUMENTS = ["One. Two  too.\nA new line <|endoftext|> 🐈", "猫看鱼。狗看猫！\n第二段。", "x" * 90]
PARAGRAPHS = [(n, line) for n, text in enumerate(DOCUMENTS) for line in text.split("\n")]
LINES = [" ".join(sentences).replace(".", " .") + f" once{n}" for n, sentences in enumerate(toy_documents(60))]


def word_corpus(cache):
    lexicon = Lexicon.train(LINES, True, False, 2, 100)
    return Corpus(survey([(n // 3, line) for n, line in enumerate(LINES)]), lexicon, cache), lexicon


@pytest.mark.parametrize("length", [4, 7, 64])
def test_the_stream_spells_every_document_exactly_and_its_labels_cross_rows(tmp_path, length):
    tokenizer = BytePairs.train(DOCUMENTS, 300)
    rows = StreamRows(Corpus(survey(PARAGRAPHS), tokenizer, tmp_path), "documents", [tokenizer.end_id] * 2, length)
    (batch,) = evaluation_batches(rows, len(rows), 4)
    valid = batch.tokens.segment_ids > 0
    ids, following, preceding = batch.tokens.ids[valid], batch.following[valid], batch.preceding[valid]
    ends = np.flatnonzero(following == NO_TOKEN)
    assert [tokenizer.decode(part[1:-1]) for part in np.split(ids, ends + 1)[:-1]] == DOCUMENTS
    assert (ids == tokenizer.end_id).sum() == 2 * len(DOCUMENTS)
    assert np.delete(following, ends).tolist() == np.delete(np.roll(ids, -1), ends).tolist()
    assert np.delete(np.roll(preceding, -1), ends).tolist() == np.delete(ids, ends).tolist()
    assert (batch.following != NO_TOKEN).sum() == (batch.preceding != NO_TOKEN).sum() == rows.tokens
    opens = np.diff(batch.tokens.segment_ids, prepend=0) > 0
    assert ((batch.tokens.positions == 0) & valid == opens).all()


def test_text_that_differs_only_in_its_line_breaks_has_its_own_store():
    one, other = survey([(0, "One. Two.")]), survey([(0, "One."), (0, "Two.")])
    assert (one.digest, one.key != other.key) == (other.digest, True)


def test_byte_pairs_are_the_same_twice_and_survive_saving(tmp_path):
    tokenizer = BytePairs.train(LINES, 320).with_task_tokens()
    tokenizer.save(tmp_path)
    assert BytePairs.load(tmp_path).digest == BytePairs.train(LINES, 320).with_task_tokens().digest
    assert tokenizer.pieces(tokenizer.add_special_tokens(*tokenizer.encode_all(["é", " oak"])).ids) == [
        *("<|start|>", "<0xC3>", "<0xA9>", "<|delimiter|>", " oak", "<|extract|>")
    ]
    (tmp_path / "tokenizer.json").write_text('{"model": {}}')
    with pytest.raises(UserError, match="not GPT-2's kind"):
        BytePairs.load(tmp_path)


@pytest.mark.parametrize("at_once", [7, 2**20])
def test_glove_counts_equal_a_loop_over_each_line(tmp_path, monkeypatch, at_once):
    monkeypatch.setattr(cooccurrence, "COUNTED_AT_ONCE", at_once)
    corpus, lexicon = word_corpus(tmp_path)
    wanted = np.zeros((len(lexicon), len(lexicon)))
    for line in LINES:
        ids = [lexicon.words.index(word) + 1 for word in line.split() if word in lexicon.words]
        for i, j in np.ndindex(len(ids), len(ids)):
            if 0 < abs(i - j) <= 4:
                wanted[ids[i], ids[j]] += 1 / abs(i - j)
    found = np.zeros_like(wanted)
    for batch in evaluation_batches(CellRows(corpus, 4), 1, 2):
        np.add.at(found, (batch.words, batch.contexts), batch.counts)
    np.testing.assert_allclose(found, wanted, rtol=1e-6)


def test_word2vec_draws_follow_the_papers_rates(tmp_path):
    corpus, _ = word_corpus(tmp_path)
    rows, kept, noise, reach = ContextRows(corpus, corpus.counts, 3, 0.005), Counter(), Counter(), Counter()
    for seed in range(200):
        batch = rows.batch(np.arange(len(rows)), np.arange(len(rows), dtype=np.uint32) + 1000 * seed)
        for counter, values in ((kept, batch.ids[batch.lines > 0]), (noise, batch.noise), (reach, batch.reach)):
            counter.update(values.ravel().tolist())
    counts, ids = corpus.counts[1:], range(1, len(corpus.counts))
    rarity = 0.005 * counts.sum() / counts
    np.testing.assert_allclose([kept[id] / 200 for id in ids], counts * (rarity**0.5 + rarity), rtol=0.05)
    np.testing.assert_allclose([noise[id] / noise.total() for id in ids], counts**0.75 / np.sum(counts**0.75), 0.05)
    assert (kept[0], noise[0], sorted(reach)) == (0, 0, [1, 2, 3])


def test_chinese_words_come_from_spaces_or_from_jieba():
    spaced, unspaced = "我们 喜欢 北京 大学 。", "我们都很喜欢自然语言。"
    assert (needs_segmenter(spaced), needs_segmenter(unspaced), needs_segmenter("No Han.")) == (False, True, False)
    assert split_words(spaced + "naïve,हिन्दी", False) == [*spaced.split(), "naïve", ",", "हिन्दी"]
    assert split_words(unspaced, True) == ["我们", "都", "很", "喜欢", "自然语言", "。"]


def test_a_speller_tells_unknown_words_apart():
    speller = CharacterEncoder(["oak"], False, False)
    (found,) = speller.encode_corpus(["oak  Oak 橡树, " + "a" * 30 + "ness"])
    assert [token[0] for token in found.ids] == [3, 0, 0, 0, 0]
    assert speller.pieces(found.ids) == ["oak", "Oak", "橡树", ",", "a" * 18 + "ness"]
    assert found.offsets[:4] == [(0, 3), (5, 8), (9, 11), (11, 12)]
