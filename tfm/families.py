"""The kinds of model. A new kind is its own files and one row here.

A row names what it needs, and `resolve` imports that when it is used, so that a command loads only its own kind.
"""

import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple


class Family(NamedTuple):
    task: str  # as a run's config.json has it
    summary: str
    module: str
    config: str
    tokenizer: str
    model: str  # what `tfm.load` returns. It also exports
    presets: str
    prepare: str  # from data and a `Request` to a `Job`
    published: bool = False  # whether it has a recipe of that name, to go on from a published model
    classic: str | None = None  # what --classic sets
    unused: tuple[str, ...] = ()  # the shared options that do not apply
    finetuning: Mapping[str, Any] = {}  # the options that fine-tuning it has by default


_NO_BLOCKS = ("remat", "attention")
_SPARSE = (*_NO_BLOCKS, "beta1", "beta2", "epsilon", "weight_decay", "clip_norm", "average", "accumulate", "trainable")
_WORD2VEC = Family(
    task="word2vec",
    summary="word vectors by skip-gram or CBOW",
    module="models.word_vectors:Vectors",
    config="models.word_vectors:VectorsConfig",
    tokenizer="data.tokenizers.lexicon:Lexicon",
    model="tasks.word_vectors.model:WordVectors",
    presets="tasks.word_vectors.prepare:WORD2VEC_PRESETS",
    prepare="tasks.word_vectors.prepare:prepare_word2vec",
    unused=(*_SPARSE, "best_metric", "dropout"),
    finetuning={"freeze": True},
)
TRANSLATOR = Family(
    task="translate",
    summary="an encoder and a decoder",
    module="models.seq2seq:Seq2Seq",
    config="models.seq2seq:Seq2SeqConfig",
    tokenizer="data.tokenizers.kinds:ForTranslators",
    model="tasks.translate.model:Translator",
    presets="tasks.translate.presets:PRESETS",
    prepare="tasks.translate.prepare:prepare",
    published=True,
)
# By the name that `tfm pretrain` takes.
BACKBONES = {
    "bert": Family(
        task="masked_lm",
        summary="masked LM and next-sentence prediction",
        module="models.bert:Bert",
        config="models.bert:BertConfig",
        tokenizer="data.tokenizers.kinds:ForEncoders",
        model="tasks.masked_lm.model:Encoder",
        presets="tasks.masked_lm.presets:PRESETS",
        prepare="tasks.masked_lm.prepare:prepare",
        published=True,
        classic="models.bert:CLASSIC",
    ),
    "gpt": Family(
        task="gpt",
        summary="a decoder that predicts the next token",
        module="models.gpt:Gpt",
        config="models.gpt:GptConfig",
        tokenizer="data.tokenizers.byte_pairs:BytePairs",
        model="tasks.language_model.model:Generator",
        presets="tasks.language_model.presets:GPT_PRESETS",
        prepare="tasks.language_model.prepare:prepare_gpt",
        published=True,
        finetuning={"lm_weight": 0.5, "both_orders": True},
    ),
    "elmo": Family(
        task="elmo",
        summary="LSTMs that predict words both ways",
        module="models.elmo:Elmo",
        config="models.elmo:ElmoConfig",
        tokenizer="data.tokenizers.lexicon:CharacterEncoder",
        model="tasks.language_model.model:Bidirectional",
        presets="tasks.language_model.presets:ELMO_PRESETS",
        prepare="tasks.language_model.prepare:prepare_elmo",
        unused=_NO_BLOCKS,
        finetuning={"freeze": True},
    ),
    "word2vec": _WORD2VEC,
    "glove": _WORD2VEC._replace(
        task="glove",
        summary="word vectors from counts of neighbours",
        unused=(*_WORD2VEC.unused, "weights"),  # its counts are of all the text together
        presets="tasks.word_vectors.prepare:GLOVE_PRESETS",
        prepare="tasks.word_vectors.prepare:prepare_glove",
    ),
}
BY_TASK = {family.task: family for family in (TRANSLATOR, *BACKBONES.values())}


def resolve(name: str) -> Any:
    return pkgutil.resolve_name(f"tfm.{name}")


def family_of(backbone: object) -> Family:
    return next(family for family in BACKBONES.values() if isinstance(backbone, resolve(family.model)))
