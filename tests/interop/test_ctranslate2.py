from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax

import tfm
from tests.toy import QUICK, flags, random_model, toy_pairs
from tfm.data.datasets.shortlist import NONE, Shortlist
from tfm.inference.model import Provenance
from tfm.tasks.translate.inspecting import source_ids
from tfm.tasks.translate.limits import Limits
from tfm.tasks.translate.presets import PRESETS

LAYOUT = ("positions", "norm", "activation", "norm_epsilon")


def untrained(translator, **options):
    model, params = random_model(vocab_size=len(translator.tokenizer), max_length=32, **options)
    return tfm.Translator.assemble(translator.tokenizer, model, params, Limits(32, 1.0), Provenance("untrained"))


def served(model, out):
    import ctranslate2
    import sentencepiece

    model.export(out, format="ctranslate2")
    return ctranslate2.Translator(str(out)), sentencepiece.SentencePieceProcessor(str(out / "tokenizer.model"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        *({name: getattr(preset.model, name) for name in LAYOUT} for preset in PRESETS.values()),
        {"positions": "learned", "activation": "gelu", "decoder_layers": 1},
        {"positions": "rope", "norm": "post", "activation": "gelu_new", "norm_epsilon": 0.1},
    ],
)
def test_it_takes_the_same_greedy_steps_with_the_same_odds(translator, options, tmp_path):
    model = untrained(translator, **options)
    peer, pieces = served(model, tmp_path / "out")
    lines = [source for source, _ in toy_pairs(4)]
    for line, (ours,) in zip(lines, model.search(lines, beam=1), strict=True):
        source, tokens = pieces.encode(line, out_type=str), [token for token in ours.tokens if token != "</s>"]
        (theirs,) = peer.translate_batch([source], beam_size=1, max_decoding_length=len(ours.tokens))
        assert theirs.hypotheses[0] == tokens
        # Its softmax leaves out the pieces that are never written, so the odds are taken from our logits likewise.
        ids = [pieces.bos_id(), *pieces.piece_to_id(tokens[:-1])]
        logits = model.module.apply(
            model.params, tfm.Tokens.pad([source_ids(model.segmenter, line)]), tfm.Tokens.pad([ids])
        )
        log_probs = log_softmax(np.where(model.tokenizer.never_written(), -np.inf, logits[0]), axis=-1)
        (scored,) = peer.score_batch([source], [tokens])
        expected = log_probs[np.arange(len(tokens)), pieces.piece_to_id(tokens)]
        np.testing.assert_allclose(scored.log_probs[: len(tokens)], expected, atol=2e-4)


@pytest.mark.slow
def test_a_trained_model_translates_the_same_from_text_to_text(translator, tmp_path):
    peer, pieces = served(translator, tmp_path / "out")
    lines = [source for source, _ in toy_pairs(50, seed=4)]
    found = peer.translate_batch(pieces.encode(lines, out_type=str), beam_size=1)
    assert [pieces.decode(result.hypotheses[0]) for result in found] == translator.translate(lines, beam=1)


def test_what_it_cannot_express_is_refused_by_name_and_leaves_nothing(translator, tmp_path):
    with pytest.raises(tfm.UserError, match="cannot express a model with --positions alibi"):
        untrained(translator, positions="alibi").export(tmp_path / "out")
    with pytest.raises(tfm.UserError, match="--format ctranslate2, not huggingface"):
        translator.export(tmp_path / "out", format="huggingface")
    assert not (tmp_path / "out").exists()


def test_training_warns_of_it_before_the_first_step(command, tmp_path):
    (tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in toy_pairs(300)), encoding="utf-8")
    options = flags(QUICK | {"pairs": tmp_path / "pairs.tsv", "out": tmp_path / "run", "positions": "alibi"})
    status, _, err = command("train", *options, "--prepare-only")
    assert status == 0
    assert "--positions alibi cannot be exported to CTranslate2" in err


@pytest.mark.slow
def test_with_the_same_stop_rule_and_shortlist_it_finds_the_same_beams(translator, tmp_path):
    """It takes the candidates of a whole batch together, so it gets a sentence at a time."""
    model, end, size = untrained(translator), translator.tokenizer.end_id, len(translator.tokenizer)
    shortlist = Shortlist(np.int32([end]), np.random.default_rng(0).integers(0, size, (size, 1)))
    shortlist.likely[end] = NONE  # which is no piece of a source there
    model = model.with_network(replace(model.network, shortlist=shortlist))
    peer, pieces = served(model, tmp_path / "out")
    lines, compared = [source for source, _ in toy_pairs(30)], 0
    for line, (ours,) in zip(lines, model.search(lines, stop="first", shortlist=True), strict=True):
        source = pieces.encode(line, out_type=str)
        options = {"max_decoding_length": model.network.searcher._limit(len(source) + 1), "min_decoding_length": 0}
        (theirs,) = peer.translate_batch([source], beam_size=4, use_vmap=True, return_end_token=True, **options)
        if theirs.hypotheses[0][-1] == "</s>":
            assert theirs.hypotheses[0] == ours.tokens
            compared += 1
    assert compared >= 5
