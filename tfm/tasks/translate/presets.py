"""The options of a translation run, and the presets that fill them in."""

from dataclasses import dataclass

from tfm.config import Config, option
from tfm.models.seq2seq import Seq2SeqConfig
from tfm.runs.spec import Recipe
from tfm.tasks.pretraining.scaling import carried_rate
from tfm.training.config import TrainingConfig

TINY_RATE = 1e-2
COPYING = 0.1
USUAL_STEPS = 2000  # about those of the corpus that it was tuned on


@dataclass(frozen=True, kw_only=True)
class TranslationConfig(Config):
    label_smoothing: float = option(0.1, "The share of each label spread over the vocabulary.", least=0, below=1)
    word_dropout: float = option(0.0, "The share of pieces that training reads as <unk>.", least=0, below=1)
    copying: float = option(0.0, "The share of pairs that teach it to copy placeholders and terms.", least=0, below=1)
    head_start: bool = option(False, "Start each piece's embedding from counts of its neighbours and translations.")
    valid_size: int = option(1000, "The most source sentences to validate on, or to hold out.", least=1)
    clean: bool = option(False, "Drop duplicates, untranslated copies and pairs of very unequal length.")
    prefix: str | None = option(None, "Words to put before each source, which tell a T5 its task. The run keeps them.")
    source_language: str | None = option(None, "With NLLB or M2M100 as --init: a code such as eng_Latn, or a new one.")
    target_language: str | None = option(None, "As --source-language. The run keeps both.")


def _paper(name: str, steps: int) -> Recipe[Seq2SeqConfig, TranslationConfig]:
    """Section 5. The moving average stands for the mean of the last checkpoints."""
    model = Seq2SeqConfig.preset(name)
    training = TrainingConfig(
        steps=steps,
        batch_tokens=25_000,
        schedule="inverse-sqrt",
        warmup_steps=4000,
        learning_rate=(model.width * 4000) ** -0.5,
        clip_norm=0,
        average=0.9998,
        log_every=100,
        eval_every=2000,
        checkpoint_every=1000,
        best_metric="bleu",
    )
    return Recipe(model, training, TranslationConfig(copying=COPYING))


def _quick(name: str, times: int) -> Recipe[Seq2SeqConfig, TranslationConfig]:
    """With so many `times` the epochs and the batch of `tiny`, and so with its number of steps."""
    model = Seq2SeqConfig.preset(name)
    training = TrainingConfig(
        epochs=10 * times,
        batch_tokens=2048 * times,
        optimizer="muon",
        learning_rate=carried_rate(TINY_RATE, Seq2SeqConfig.preset("tiny"), model, batch=times, steps=1),
        warmup_steps=60,
        decay_fraction=0.8,
        weight_decay=0.1,
        best_metric="bleu",
    )
    return Recipe(
        model, training, TranslationConfig(word_dropout=0.1, copying=COPYING, head_start=True), usual_steps=USUAL_STEPS
    )


PRESETS = {
    "tiny": _quick("tiny", 1),
    "small": _quick("small", 2),
    "base": _paper("base", steps=100_000),
    "big": _paper("big", steps=300_000),
}


def published(model: Seq2SeqConfig | None) -> Recipe[Seq2SeqConfig, TranslationConfig]:
    """For --init with a published model, which brings its own sizes. T5's weights are larger, so its rate is."""
    rate = 2.5e-3 if model and model.positions == "relative" else 2.5e-4
    training = TrainingConfig(
        epochs=3,
        batch_tokens=1024,
        learning_rate=rate,
        warmup_steps=100,
        decay_fraction=1.0,
        eval_every=500,
        best_metric="bleu",
    )
    return Recipe(Seq2SeqConfig(), training, TranslationConfig())
