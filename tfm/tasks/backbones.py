"""The kinds of backbone, and how to open one from a run folder or from Hugging Face's layout."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax

from tfm.data.wordpiece import WordPiece
from tfm.errors import UserError
from tfm.hardware import Precision, default_precision
from tfm.interop import huggingface
from tfm.interop.heads import PublishedHead, read_head
from tfm.models.bert import Bert, BertConfig, init_bert, trained_heads
from tfm.paths import PathLike, for_users, on_disk
from tfm.tasks.encoder import Encoder
from tfm.tasks.jobs import Checkpoint, Parts, run_tokenizer
from tfm.training.run import Run, require_parts
from tfm.training.task import Params


class Kind(NamedTuple):
    task: str  # that pretrains it
    module: Any
    config: Any
    tokenizer: Any
    opened: type[Encoder]
    init: Callable[[Any, dict[str, Any], jax.Array], Params]  # given the module and the run's options


KINDS = {
    "bert": Kind(
        "masked_lm",
        Bert,
        BertConfig,
        WordPiece,
        Encoder,
        lambda module, options, key: init_bert(module, key, trained_heads(options["nsp"])),
    ),
}


def kind_of(backbone: Encoder) -> str:
    return next(name for name, kind in KINDS.items() if isinstance(backbone.module, kind.module))


def open_run(run: Run, parts: Parts, checkpoint: Checkpoint = "best", dtype: Precision | None = None) -> Encoder:
    """A pretraining run."""
    backbone = without_weights(run, parts, dtype)
    init = partial(KINDS[kind_of(backbone)].init, backbone.module, run.settings()["options"])
    backbone.params = jax.device_put(run.params(init, checkpoint))
    return backbone


def without_weights(run: Run, parts: Parts, dtype: Precision | None) -> Encoder:
    settings = run.settings()
    pretrained = {kind.task: kind for kind in KINDS.values()}
    kind = KINDS[settings["backbone"]] if "backbone" in settings else pretrained.get(settings["task"])
    if not kind:
        raise UserError(f"{run.folder} holds a {settings['task']} run, and this command needs a pretrained model")
    require_parts(run.folder, settings["parts"], parts)
    module = kind.module(kind.config(**settings["model"]), dtype or default_precision(training=False), **parts)
    tokenizer = run_tokenizer(kind.tokenizer, run)
    return kind.opened(module, None, tokenizer, settings["limits"]["length"], for_users(run.folder), settings["preset"])


def open_published(model: PathLike, parts: Parts, dtype: Precision | None) -> tuple[Encoder, PublishedHead | None]:
    folder = huggingface.find(model)
    with on_disk(folder, huggingface.FILES) as local:
        config, params = huggingface.read(local)
        tokenizer, head = WordPiece.load(local), read_head(local, config.width)
    if len(tokenizer) > config.vocab_size:
        raise UserError(
            f"{model} has {len(tokenizer)} pieces in its tokenizer, and only {config.vocab_size} embeddings"
        )
    module = Bert(config, dtype or default_precision(training=False), **parts)
    return Encoder(module, params, tokenizer, config.max_length, for_users(folder), "published"), head
