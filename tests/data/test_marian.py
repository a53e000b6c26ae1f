import os
import subprocess
import sys

import pytest

from tests.published import FOLDER
from tfm.data.tokenizers.kinds import ForTranslators
from tfm.runs.older import digest_of

# What older runs stored for this tokenizer, in one process or another.
STORED = ("8e2aad891e16ff07fc61", "93f71518112da56510f7")


def test_the_digest_is_the_same_in_every_process():
    program = "import sys; from tfm.data.tokenizers import kinds; print(kinds.ForTranslators.load(sys.argv[1]).digest)"
    command = [sys.executable, "-c", program, FOLDER / "marian"]
    environments = (os.environ | {"PYTHONHASHSEED": seed} for seed in "012")
    digests = {subprocess.check_output(command, env=env, text=True) for env in environments}
    assert len(digests) == 1


@pytest.mark.parametrize("stored", [*STORED, "0" * 20])
def test_an_older_runs_digest_is_kept_if_it_is_this_tokenizers(stored):
    tokenizer = ForTranslators.load(FOLDER / "marian")
    assert (digest_of(tokenizer, stored) == stored) == (stored in STORED)
