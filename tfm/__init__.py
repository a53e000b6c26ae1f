"""The Transformer and BERT in JAX and Flax. The names in `__all__` are public, and nothing else is."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfm import plots
    from tfm.api import finetune, fit, pretrain, probe, train
    from tfm.errors import UserError
    from tfm.inference.encoder import Encoder
    from tfm.inference.language_models import Generator
    from tfm.inference.predictor import Predictor
    from tfm.inference.pretrained import Pretrained
    from tfm.inference.translations import Translation
    from tfm.inference.translator import Translator
    from tfm.inference.word_vectors import WordVectors
    from tfm.layers.attention import Mask, attend
    from tfm.layers.block import Block
    from tfm.loading import load
    from tfm.models.bert import Bert, BertConfig
    from tfm.models.gpt import Gpt, GptConfig
    from tfm.models.seq2seq import Seq2Seq, Seq2SeqConfig
    from tfm.tasks.probe import LayerScores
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
    "inference.encoder": ("Encoder",),
    "inference.language_models": ("Generator",),
    "inference.predictor": ("Predictor",),
    "inference.pretrained": ("Pretrained",),
    "inference.translations": ("Translation",),
    "inference.translator": ("Translator",),
    "inference.word_vectors": ("WordVectors",),
    "layers.attention": ("Mask", "attend"),
    "layers.block": ("Block",),
    "loading": ("load",),
    "models.bert": ("Bert", "BertConfig"),
    "models.gpt": ("Gpt", "GptConfig"),
    "models.seq2seq": ("Seq2Seq", "Seq2SeqConfig"),
    "tasks.probe": ("LayerScores",),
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
