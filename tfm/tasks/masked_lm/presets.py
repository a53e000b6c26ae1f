"""The options of a BERT run, and the presets that fill them in."""

import dataclasses

from tfm.config import Config, option
from tfm.data.datasets.masking import PAPER_RATE
from tfm.models.bert import BertConfig
from tfm.runs.spec import Recipe
from tfm.tasks.pretraining.scaling import WARMUP_SHARE, batch_for, carried_rate
from tfm.training.config import TrainingConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainingConfig(Config):
    length: int | None = option(None, "Tokens in a training row; --max-length if not set.", least=8)
    mask_rate: float = option(PAPER_RATE, "The share of tokens to predict.", above=0, below=1)
    whole_word: bool = option(False, "Mask all the pieces of a word together.")
    nsp: bool = option(True, "Also predict whether text B follows text A.")
    head_start: bool = option(False, "Start each token's embedding from counts of its neighbours in the text.")
    lowercase: bool = option(True, "Train a vocabulary without letter case and accents.")
    valid_size: int = option(256, "The most rows to validate on.", least=1)


TINY_TOKENS, TINY_RATE = 4_096_000, 3e-3


def _scaled(name: str, tokens: int) -> TrainingConfig:
    """The steps, batch, rate and warm-up that follow from `tiny`'s, for a run of so many tokens."""
    batch, tiny_batch = batch_for(tokens), batch_for(TINY_TOKENS)
    steps, tiny_steps = tokens // batch, TINY_TOKENS // tiny_batch
    models = BertConfig.preset("tiny"), BertConfig.preset(name)
    return TrainingConfig(
        steps=steps,
        batch_tokens=batch,
        learning_rate=carried_rate(TINY_RATE, *models, batch / tiny_batch, steps / tiny_steps),
        warmup_steps=round(WARMUP_SHARE * steps),
        best_metric="mlm_loss",
    )


def _quick(name: str, tokens: int) -> Recipe[BertConfig, PretrainingConfig]:
    training = dataclasses.replace(
        _scaled(name, tokens), optimizer="muon", decay_fraction=0.8, weight_decay=0.05, eval_every=500
    )
    return Recipe(
        BertConfig.preset(name), training, PretrainingConfig(mask_rate=0.3, head_start=True), usual_steps=training.steps
    )


def _paper(name: str) -> Recipe[BertConfig, PretrainingConfig]:
    """Appendix A.2."""
    training = TrainingConfig(
        steps=1_000_000,
        batch_tokens=256 * 512,
        learning_rate=1e-4,
        warmup_steps=10_000,
        decay_fraction=1.0,
        beta2=0.999,
        epsilon=1e-6,
        weight_decay=0.01,
        log_every=100,
        eval_every=5000,
        checkpoint_every=1000,
        best_metric="mlm_loss",
    )
    return Recipe(BertConfig.preset(name), training, PretrainingConfig())


def _modern() -> Recipe[BertConfig, PretrainingConfig]:
    """The objective and optimizer of Warner et al. 2024, for as many tokens as BERT had."""
    training = dataclasses.replace(
        _scaled("modern", 1_000_000 * 256 * 512),
        decay_fraction=0.2,
        epsilon=1e-6,
        weight_decay=0.0125,
        log_every=100,
        eval_every=5000,
        checkpoint_every=1000,
    )
    return Recipe(BertConfig.preset("modern"), training, PretrainingConfig(mask_rate=0.3, nsp=False))


PRESETS = {
    "tiny": _quick("tiny", TINY_TOKENS),
    "mini": _quick("mini", 20 * TINY_TOKENS),
    "small": _quick("small", 400 * TINY_TOKENS),
    "base": _paper("base"),
    "large": _paper("large"),
    "modern": _modern(),
}
# For --init with a published model, which brings its own sizes and names no preset.
PUBLISHED = Recipe(
    BertConfig(),
    TrainingConfig(epochs=1, batch_tokens=4096, learning_rate=2.5e-4, weight_decay=0.01, best_metric="mlm_loss"),
    PretrainingConfig(),
)
