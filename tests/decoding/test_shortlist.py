import shutil

import numpy as np
import pytest
from scipy.special import log_softmax

import tfm
from tests.toy import WORDS, random_model, toy_pairs
from tfm.data.datasets.shortlist import FILE, NONE, Shortlist
from tfm.data.datasets.store import Sequences, SequenceWriter
from tfm.inference.model import Provenance
from tfm.tasks.translate.inspecting import source_ids
from tfm.tasks.translate.jax_network import JaxSearchNetwork
from tfm.tasks.translate.limits import Limits

LINES = [source for source, _ in toy_pairs(6, seed=2)]


def test_a_piece_lists_what_it_is_translated_by_and_the_commonest_are_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("tfm.data.datasets.shortlist.COMMON", 1)
    monkeypatch.setattr("tfm.data.datasets.shortlist.LIKELY", 1)
    sources = np.random.default_rng(0).integers(1, 300, (2000, 4)).tolist()
    for name, side in ("source", sources), ("target", [[0, *(id + 300 for id in ids)] for ids in sources]):
        with SequenceWriter(tmp_path / name) as writer:
            writer.extend(side)
    found = Shortlist.of_pairs(Sequences(tmp_path / "source"), Sequences(tmp_path / "target"), 600)
    assert found.common.tolist() == [0]
    assert found.likely[:, 0].tolist() == [NONE, *range(301, 600), *[NONE] * 300]
    monkeypatch.setattr("tfm.data.datasets.shortlist.COMMON", 9)
    sides = Sequences(tmp_path / "source"), Sequences(tmp_path / "target")
    assert [len(Shortlist.of_pairs(*sides, 600, share).common) for share in (0, 0.5)] == [9, 1]
    (candidates,) = found.own_candidates(np.array([[7, 9, 0, 7, NONE]]))
    assert candidates[candidates != NONE].tolist() == [7, 9, 307, 309]


@pytest.mark.parametrize("pooled", [True, False])
def test_each_sentence_has_a_softmax_over_its_own_candidates(translator, pooled):
    tokenizer, rng = translator.tokenizer, np.random.default_rng(0)
    module, params = random_model(vocab_size=len(tokenizer), max_length=32, output_bias=True, scale_logits=True)
    table = Shortlist(np.int32([tokenizer.end_id, tokenizer.start_id]), rng.integers(0, 300, (len(tokenizer), 2)))
    model = tfm.Translator(
        tokenizer, JaxSearchNetwork(module, params, Limits(32, 1.0), tokenizer, table), Provenance("untrained")
    )
    model.network.searcher.pooled = pooled
    for line, (found,) in zip(LINES[:3], model.search(LINES[:3], beam=2, shortlist=True), strict=True):
        source, by_piece = (
            source_ids(model.segmenter, line),
            dict(zip(tokenizer.pieces(range(310)), range(310), strict=True)),
        )
        allowed = sorted(
            {*table.common, *source, *table.likely[source].flat} - {*np.flatnonzero(tokenizer.never_written())}
        )
        ids = [by_piece[piece] for piece in found.tokens]
        logits = module.apply(
            params, tfm.Tokens.pad([source], 32), tfm.Tokens.pad([[tokenizer.start_id, *ids[:-1]]], 32)
        )
        expected = log_softmax(logits[0][:, allowed], axis=1)[range(len(ids)), list(map(allowed.index, ids))]
        np.testing.assert_allclose(np.log(found.probabilities), expected, atol=1e-4)


def test_a_run_stores_one_that_stays_with_its_model(translator, tmp_path, command):
    (cat,) = translator.tokenizer.encode(WORDS["cat"])[-1:]
    assert cat in translator.network.searcher.shortlist.common
    translator.with_params(translator.params).save(tmp_path / "saved")
    options = "--shortlist", "--stop", "first"
    _, out, _ = command("translate", tmp_path / "saved", *options, stdin="\n".join(LINES))
    assert out.splitlines() == translator.translate(LINES, shortlist=True, stop="first")


def test_a_model_with_none_refuses_the_flag_and_a_damaged_one_is_named(translator, tmp_path, command):
    folder = shutil.copytree(translator.folder, tmp_path / "run")
    data = bytearray((folder / FILE).read_bytes())
    data[100] ^= 1
    (folder / FILE).write_bytes(data)
    with pytest.raises(tfm.UserError, match="shortlist.npz is damaged"):
        tfm.load(folder)
    (folder / FILE).unlink()
    status, _, error = command("translate", folder, "--shortlist")
    assert (status, "has no shortlist" in error) == (1, True)
