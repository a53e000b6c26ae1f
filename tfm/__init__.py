"""The Transformer and BERT in JAX and Flax. The names in `__all__` are public, and nothing else is."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfm import plots
    from tfm.errors import UserError
    from tfm.layers.attention import Mask, attend
    from tfm.layers.block import Block
    from tfm.models.bert import Bert, BertConfig
    from tfm.models.gpt import Gpt, GptConfig
    from tfm.models.seq2seq import Seq2Seq, Seq2SeqConfig
    from tfm.tasks.encoder import Encoder
    from tfm.tasks.finetune.predictor import Predictor
    from tfm.tasks.finetune.probe import LayerScores, probe
    from tfm.tasks.finetune.runs import finetune
    from tfm.tasks.language_model.models import Generator
    from tfm.tasks.loading import load
    from tfm.tasks.pretrained import Pretrained
    from tfm.tasks.pretraining import pretrain
    from tfm.tasks.translate.runs import train
    from tfm.tasks.translate.translator import Translation, Translator
    from tfm.tasks.word_vectors.vectors import WordVectors
    from tfm.tokens import Tokens
    from tfm.viz.attention import Attention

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
    "load",
    "plots",
    "pretrain",
    "probe",
    "train",
]

# Imported on first use, because JAX takes seconds to import and `tfm --help` does not need it.
_HOMES = {
    "errors": ("UserError",),
    "tokens": ("Tokens",),
    "layers.attention": ("Mask", "attend"),
    "layers.block": ("Block",),
    "models.seq2seq": ("Seq2Seq", "Seq2SeqConfig"),
    "models.bert": ("Bert", "BertConfig"),
    "models.gpt": ("Gpt", "GptConfig"),
    "tasks.loading": ("load",),
    "tasks.encoder": ("Encoder",),
    "tasks.finetune.predictor": ("Predictor",),
    "tasks.finetune.probe": ("LayerScores", "probe"),
    "tasks.finetune.runs": ("finetune",),
    "tasks.pretraining": ("pretrain",),
    "tasks.pretrained": ("Pretrained",),
    "tasks.language_model.models": ("Generator",),
    "tasks.word_vectors.vectors": ("WordVectors",),
    "tasks.translate.runs": ("train",),
    "tasks.translate.translator": ("Translation", "Translator"),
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
