"""The public surface is a promise, so it changes only on purpose: here, and in docs/api.md."""

import functools
import inspect
import re
from pathlib import Path

import pytest

import tfm
import tfm.sklearn
from tfm.cli.main import COMMANDS

REFERENCE = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
NAMES = """
    Attention Bert BertConfig Block Encoder Generator Gpt GptConfig LayerScores Mask Predictor Pretrained Seq2Seq
    Seq2SeqConfig Tokens Translation Translator UserError WordVectors attend distill finetune fit load plots pretrain
    probe train
"""
PLOTS = "attention beam_tree curves mask next_tokens positions"
SUBCOMMANDS = """
    attention compare distill embed evaluate export fill-mask finetune generate nearest predict pretrain probe score
    serve
    train translate
"""
# What the package's own files ask of a model. They are no promise to users.
INTERNAL = """
    assemble draw_params evaluate_search evaluate_text for_finetuning from_file needs noun pair_scores predicting
    read_params relevance rows_of scores_pairs spec score_lines search_lines speaking text_options trained_by
    translated_file translating with_network with_parts
    answerer continued filled fills_masks languages mask_guesses sampler steady task translated_pages with_usual_masks
"""
CALLS = re.findall(r"^\| (`.*?`) \| ", REFERENCE, re.MULTILINE)
SIGNATURES = [found for cell in CALLS for found in re.findall(r"`([\w.]+)(\(.*?\))`", cell)]


def test_these_are_all_the_names():
    assert (tfm.__all__, sorted(tfm.plots.__all__), sorted(COMMANDS)) == tuple(
        map(str.split, (NAMES, PLOTS, SUBCOMMANDS))
    )


@pytest.mark.parametrize("name", tfm.__all__)
def test_the_reference_has_each_name_and_each_method_of_a_trained_model(name):
    assert re.search(rf"`{name}\b", REFERENCE)
    thing = getattr(tfm, name)
    if inspect.isclass(thing) and issubclass(thing, tfm.Pretrained | tfm.Translator | tfm.Attention | tfm.LayerScores):
        assert all(
            f"`{name}.{member}" in REFERENCE
            for member in vars(thing)
            if not member.startswith("_") and member not in INTERNAL.split()
        )


@pytest.mark.parametrize(("name", "written"), SIGNATURES, ids=[name for name, _ in SIGNATURES])
def test_each_signature_is_as_the_reference_has_it(name, written):
    parameters = inspect.signature(functools.reduce(getattr, name.split("."), tfm)).parameters.values()
    assert str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])) == written
