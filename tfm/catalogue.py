"""The kinds of model and of fine-tuning. A new kind is its own folder in `tasks` and one row here.

A row names what it needs, and `imported` imports that when it is used, so that a command loads only its own kind.
The families of published models, such as RoBERTa, are listed in `interop/huggingface/families.py`.
"""

import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfm.config import Config
from tfm.errors import UserError
from tfm.runs.spec import Schema, TextLimits
from tfm.training.config import TrainingConfig


class Entry(NamedTuple):
    task: str  # as a run's spec has it
    summary: str
    module: str
    tokenizer: str
    model: str  # what `tfm.load` returns. It also exports
    presets: str
    prepare: str  # from a `Resolver` to a `Job`
    limits: str = "runs.spec:TextLimits"
    published: bool = False  # whether it has a recipe of that name, to go on from a published model
    classic: str | None = None  # what --classic sets
    unused: tuple[str, ...] = ()  # the shared options that do not apply
    finetuning: Mapping[str, Any] = {}  # the options that fine-tuning it has by default


FIT = "fit"  # the task of a user's own loss, which has no model
TEXT_FACTS = ("unwraps", "drops_repeats", "taught_rows")
_NO_BLOCKS = ("remat", "attention")
_MOMENTS = ("momentum", "beta1", "beta2", "epsilon")
_SPARSE = (*_NO_BLOCKS, *_MOMENTS, "embedding_rate", "weight_decay", "clip_norm", "average", "accumulate", "trainable")
_WORD2VEC = Entry(
    task="word2vec",
    summary="word vectors by skip-gram or CBOW",
    module="models.word_vectors:Vectors",
    tokenizer="data.tokenizers.lexicon:Lexicon",
    model="tasks.word_vectors.model:WordVectors",
    presets="tasks.word_vectors.presets:WORD2VEC_PRESETS",
    prepare="tasks.word_vectors.prepare:prepare_word2vec",
    unused=(*_SPARSE, "best_metric", "dropout"),
    finetuning={"freeze": True},
)
TRANSLATOR = Entry(
    task="translate",
    summary="an encoder and a decoder",
    module="models.seq2seq:Seq2Seq",
    tokenizer="data.tokenizers.kinds:ForTranslators",
    model="tasks.translate.model:Translator",
    presets="tasks.translate.presets:PRESETS",
    prepare="tasks.translate.prepare:prepare",
    limits="tasks.translate.limits:Limits",
    published=True,
)
# By the name that `tfm pretrain` takes.
BACKBONES = {
    "bert": Entry(
        task="masked_lm",
        summary="masked LM and next-sentence prediction",
        module="models.bert:Bert",
        tokenizer="data.tokenizers.kinds:ForEncoders",
        model="tasks.masked_lm.model:Encoder",
        presets="tasks.masked_lm.presets:PRESETS",
        prepare="tasks.masked_lm.prepare:prepare",
        published=True,
        classic="models.bert:CLASSIC",
    ),
    "gpt": Entry(
        task="gpt",
        summary="a decoder that predicts the next token",
        module="models.gpt:Gpt",
        tokenizer="data.tokenizers.byte_pairs:BytePairs",
        model="tasks.language_model.model:Generator",
        presets="tasks.language_model.presets:GPT_PRESETS",
        prepare="tasks.language_model.prepare:prepare_gpt",
        published=True,
        finetuning={"lm_weight": 0.5, "both_orders": True},
    ),
    "elmo": Entry(
        task="elmo",
        summary="LSTMs that predict words both ways",
        module="models.elmo:Elmo",
        tokenizer="data.tokenizers.lexicon:CharacterEncoder",
        model="tasks.language_model.model:Bidirectional",
        presets="tasks.language_model.presets:ELMO_PRESETS",
        prepare="tasks.language_model.prepare:prepare_elmo",
        unused=(*_NO_BLOCKS, "embedding_rate"),
        finetuning={"freeze": True},
    ),
    "word2vec": _WORD2VEC,
    "glove": _WORD2VEC._replace(
        task="glove",
        summary="word vectors from counts of neighbours",
        unused=(*_WORD2VEC.unused, "weights"),  # its counts are of all the text together
        presets="tasks.word_vectors.presets:GLOVE_PRESETS",
        prepare="tasks.word_vectors.prepare:prepare_glove",
    ),
}
BY_TASK = {entry.task: entry for entry in (TRANSLATOR, *BACKBONES.values())}
# By the name that `tfm finetune` takes.
PROBLEMS = {
    "classify": "tasks.classify.problem:Classification",
    "regress": "tasks.regress.problem:Regression",
    "tag": "tasks.tag.problem:Tagging",
    "qa": "tasks.qa.problem:Answering",
    "choose": "tasks.choose.problem:Choosing",
    "embed": "tasks.embed.problem:Retrieval",
    "rerank": "tasks.rerank.problem:Reranking",
}
SEARCHING = ("embed", "rerank")  # those that take --beir


def imported(name: str) -> Any:
    return pkgutil.resolve_name(f"tfm.{name}")


def backbone_named(kind: str) -> Entry:
    if kind not in BACKBONES:
        raise UserError(f"the first argument is the kind of model, one of {', '.join(BACKBONES)}; not {kind!r}")
    return BACKBONES[kind]


def problem_named(kind: str) -> Any:
    if kind not in PROBLEMS:
        raise UserError(f"the first argument is the kind of problem, one of {', '.join(PROBLEMS)}; not {kind!r}")
    return imported(PROBLEMS[kind])


def schema_of(task: str, backbone: str | None = None) -> Schema | None:
    """None if this release does not have them."""
    if task == FIT:
        return Schema(Config, TrainingConfig, imported("tasks.fit.presets:FitConfig"))
    entry = BY_TASK.get(backbone or task)
    if not entry or (backbone and task not in PROBLEMS):
        return None
    tiny = imported(entry.presets)["tiny"]
    if not backbone:
        return Schema(type(tiny.model), type(tiny.training), type(tiny.options), imported(entry.limits), TEXT_FACTS)
    problem = problem_named(task)
    return Schema(type(tiny.model), TrainingConfig, problem.Options, TextLimits, (*problem.facts, "ignored"))
