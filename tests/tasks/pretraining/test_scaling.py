import pytest

from tfm.tasks.masked_lm.presets import PRESETS


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("tiny", (2000, 2048, 3e-3, 60)),
        ("mini", (10_000, 8192, 2.5e-3, 300)),
        ("small", (50_000, 32_768, 2.1e-3, 1500)),
        ("modern", (500_000, 262_144, 9.4e-4, 15_000)),
    ],
)
def test_the_rule_gives_the_recipes_in_the_docs(name, recipe):
    training = PRESETS[name].training
    assert (training.steps, training.batch_tokens, training.learning_rate, training.warmup_steps) == recipe
