"""The other tests turn XLA's optimisations off, to compile sooner. Users have them on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tfm
from tests.toy import random_params, toy_pairs
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.inference.model import Provenance
from tfm.runs.spec import TextLimits
from tfm.runtime.process import use_each_core
from tfm.tasks.translate.searcher import WIDEST_POOLED_BEAM

SEARCHES = {
    "greedy": {"beam": 1},
    "pooled": {"beam": 4},
    "plain": {"beam": WIDEST_POOLED_BEAM + 1},
    "shortlist": {"shortlist": True, "stop": "first"},
}


def answers(translator, gpt):
    translator, gpt = tfm.load(translator), tfm.load(gpt)
    lines = [source for source, _ in toy_pairs(80, seed=5)]
    found = {name: [best for (best,) in translator.search(lines, **options)] for name, options in SEARCHES.items()}
    texts = {name: [best.text for best in some] for name, some in found.items()}
    texts["sampled"] = gpt.generate(lines[:4], max_tokens=8, top_k=5, top_p=0.9)
    return texts, [best.score for some in found.values() for best in some]


@pytest.mark.slow
def test_each_kind_of_search_finds_the_same_with_them(translator, tmp_path):
    tokenizer = BytePairs.train([source for source, _ in toy_pairs(50)], 300)
    module = tfm.Gpt(tfm.GptConfig(vocab_size=len(tokenizer), width=16, layers=1, heads=2, ffn_width=8, max_length=32))
    tfm.Generator.assemble(
        tokenizer, module, random_params(module.init_body), TextLimits(32), Provenance(tmp_path)
    ).save(tmp_path / "gpt")
    folders = [translator.folder, tmp_path / "gpt"]
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    command = [sys.executable, "-m", "tests.decoding.test_optimised", *folders]
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (texts, scores), (expected_texts, expected_scores) = json.loads(done.stdout), answers(*folders)
    assert texts == expected_texts
    assert scores == pytest.approx(expected_scores, abs=1e-4)


if __name__ == "__main__":
    use_each_core()
    print(json.dumps(answers(*sys.argv[1:])))
