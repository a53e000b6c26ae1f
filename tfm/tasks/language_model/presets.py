"""The options of a GPT or an ELMo run, and the presets that fill them in."""

from dataclasses import dataclass

from tfm.config import Config, option
from tfm.models.elmo import ElmoConfig
from tfm.models.gpt import GptConfig
from tfm.runs.spec import Recipe
from tfm.tasks.word_vectors.presets import WordsConfig
from tfm.training.config import TrainingConfig


@dataclass(frozen=True, kw_only=True)
class NextTokenConfig(Config):
    length: int | None = option(None, "Tokens in a training row; --max-length if not set.", least=4)
    valid_size: int = option(256, "The most rows to validate on.", least=1)


@dataclass(frozen=True, kw_only=True)
class BidirectionalConfig(WordsConfig):
    length: int = option(64, "Words in a training row.", least=4, most=8192)
    lowercase: bool = option(False, "Fold letter case.")
    min_count: int = option(2, "A word that is rarer than this is not predicted.", least=1)


def _muon(steps: int, batch_tokens: int, rate: float) -> TrainingConfig:
    return TrainingConfig(
        steps=steps,
        batch_tokens=batch_tokens,
        optimizer="muon",
        learning_rate=rate,
        warmup_steps=max(40, steps // 50),
        decay_fraction=0.8,
        weight_decay=0.05,
        eval_every=500,
    )


GPT_PRESETS = {
    "tiny": Recipe(GptConfig.preset("tiny"), _muon(1000, 4096, 8e-3), NextTokenConfig(), usual_steps=1000),
    "mini": Recipe(GptConfig.preset("mini"), _muon(10_000, 8192, 3e-3), NextTokenConfig(), usual_steps=10_000),
    # Section 4.1 of Radford et al. 2018.
    "base": Recipe(
        GptConfig.preset("base"),
        TrainingConfig(
            epochs=100,
            batch_tokens=64 * 512,
            learning_rate=2.5e-4,
            warmup_steps=2000,
            decay_fraction=1.0,
            weight_decay=0.01,
            eval_every=5000,
            checkpoint_every=1000,
        ),
        NextTokenConfig(),
    ),
}
# For --init with a published model, which brings its own sizes and names no preset.
PUBLISHED = Recipe(
    GptConfig(), TrainingConfig(epochs=1, batch_tokens=4096, learning_rate=2.5e-4, weight_decay=0.01), NextTokenConfig()
)
ELMO_PRESETS = {
    "tiny": Recipe(ElmoConfig(), _muon(1250, 4096, 1e-2), BidirectionalConfig(), usual_steps=1250),
    # The sizes in section 3.4 of Peters et al. 2018, with a vocabulary that a full softmax can afford.
    "base": Recipe(
        ElmoConfig(vocab_size=100_000, width=1024, cells=4096, filters=2048, dropout=0.1),
        _muon(100_000, 32_768, 1e-3),
        BidirectionalConfig(),
    ),
}
