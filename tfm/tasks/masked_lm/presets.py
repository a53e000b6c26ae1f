"""The options of a BERT run, and the presets that fill them in."""

import dataclasses

from tfm.config import Config, option
from tfm.data.datasets.masking import PAPER_RATE
from tfm.models.bert import BertConfig
from tfm.tasks.request import Preset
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


def _quick(name: str, steps: int, batch_tokens: int, rate: float) -> Preset[BertConfig, PretrainingConfig]:
    training = TrainingConfig(
        steps=steps,
        batch_tokens=batch_tokens,
        optimizer="muon",
        learning_rate=rate,
        warmup_steps=max(60, steps // 50),
        decay_fraction=0.8,
        weight_decay=0.05,
        eval_every=500,
        best_metric="mlm_loss",
    )
    return Preset(BertConfig.preset(name), training, PretrainingConfig(mask_rate=0.3, head_start=True))


def _paper(name: str) -> Preset[BertConfig, PretrainingConfig]:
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
    return Preset(BertConfig.preset(name), training, PretrainingConfig())


def _modern() -> Preset[BertConfig, PretrainingConfig]:
    """The objective, optimizer and rate of Warner et al. 2024, for as many tokens as BERT had."""
    training = TrainingConfig(
        steps=250_000,
        batch_tokens=512 * 1024,
        learning_rate=8e-4,
        warmup_steps=6000,
        decay_fraction=0.2,
        epsilon=1e-6,
        weight_decay=0.0125,
        log_every=100,
        eval_every=5000,
        checkpoint_every=1000,
        best_metric="mlm_loss",
    )
    return Preset(BertConfig.preset("modern"), training, PretrainingConfig(mask_rate=0.3, nsp=False))


PRESETS = {
    "tiny": _quick("tiny", 2000, 2048, 3e-3),
    "mini": _quick("mini", 10_000, 8192, 2e-3),
    "small": _quick("small", 50_000, 32_768, 1e-3),
    "base": _paper("base"),
    "large": _paper("large"),
    "modern": _modern(),
}
# For --init with a published model, which brings its own sizes and names no preset.
PUBLISHED = Preset(
    BertConfig(),
    TrainingConfig(epochs=1, batch_tokens=4096, learning_rate=2.5e-4, weight_decay=0.01, best_metric="mlm_loss"),
    PretrainingConfig(),
)
