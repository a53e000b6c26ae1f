"""The Transformer and BERT in JAX and Flax. The names in `__all__` are public, and nothing else is."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfm import plots
    from tfm.api import finetune, fit, pretrain, probe, train
    from tfm.errors import UserError
    from tfm.layers.attention import Mask, attend
    from tfm.layers.block import Block
    from tfm.loading import load
    from tfm.models.bert import Bert, BertConfig
    from tfm.models.gpt import Gpt, GptConfig
    from tfm.models.seq2seq import Seq2Seq, Seq2SeqConfig
    from tfm.tasks.finetune.model import Predictor
    from tfm.tasks.language_model.model import Generator
    from tfm.tasks.masked_lm.model import Encoder
    from tfm.tasks.pretraining.model import Pretrained
    from tfm.tasks.probe.layers import LayerScores
    from tfm.tasks.translate.model import Translator
    from tfm.tasks.translate.translations import Translation
    from tfm.tasks.word_vectors.model import WordVectors
    from tfm.tokens import Tokens
    from tfm.viz.attention import Attention

__version__ = "0.2.0"
__all__ = [
    "Attention",
    "Bert",
    "BertConfig",
    "Block",
    "Encoder",
    "Generator",
    "Gpt",
    "GptConfig",
    "LayerScores",
    "Mask",
    "Predictor",
    "Pretrained",
    "Seq2Seq",
    "Seq2SeqConfig",
    "Tokens",
    "Translation",
    "Translator",
    "UserError",
    "WordVectors",
    "attend",
    "finetune",
    "fit",
    "load",
    "plots",
    "pretrain",
    "probe",
    "train",
]

# Imported on first use, because JAX takes seconds to import and `tfm --help` does not need it.
_HOMES = {
    "api": ("finetune", "fit", "pretrain", "probe", "train"),
    "errors": ("UserError",),
    "tasks.masked_lm.model": ("Encoder",),
    "tasks.language_model.model": ("Generator",),
    "tasks.finetune.model": ("Predictor",),
    "tasks.pretraining.model": ("Pretrained",),
    "tasks.translate.translations": ("Translation",),
    "tasks.translate.model": ("Translator",),
    "tasks.word_vectors.model": ("WordVectors",),
    "layers.attention": ("Mask", "attend"),
    "layers.block": ("Block",),
    "loading": ("load",),
    "models.bert": ("Bert", "BertConfig"),
    "models.gpt": ("Gpt", "GptConfig"),
    "models.seq2seq": ("Seq2Seq", "Seq2SeqConfig"),
    "tasks.probe.layers": ("LayerScores",),
    "tokens": ("Tokens",),
    "viz.attention": ("Attention",),
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("tfm.plots")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"tfm.{home}"), name)
    raise AttributeError(f"module 'tfm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
