import subprocess
import sys

import pytest

from tests.toy import random_encoder
from tfm.catalogue import BY_TASK, imported, schema_of


@pytest.mark.parametrize("entry", BY_TASK.values(), ids=BY_TASK)
def test_each_row_names_things_that_exist_and_belong_together(entry):
    assert all(imported(name) for name in (entry.module, entry.tokenizer, entry.model, entry.prepare))
    assert not entry.classic or imported(entry.classic)
    presets = imported(entry.presets)
    assert {tuple(map(type, preset.configs)) for preset in presets.values()} == {schema_of(entry.task)[:3]}
    assert imported(entry.model).trained_by in (entry.task, "word2vec")
    assert set(entry.unused) - {"weights"} <= {name for config in presets["tiny"].configs for name in config.names()}


@pytest.mark.slow
def test_loading_a_model_changes_no_setting_and_imports_no_training(tmp_path):
    random_encoder(tmp_path).export(tmp_path)
    script = f"""
import os, sys, jax
jax.devices()
before = dict(jax.config.values), dict(os.environ)
import tfm
tfm.load({str(tmp_path)!r})
assert (dict(jax.config.values), dict(os.environ)) == before
training = [name for name in sys.modules if name.endswith((".prepare", ".task", "training.loop", "training.step"))]
assert not [name for name in training if name.startswith("tfm.")]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
