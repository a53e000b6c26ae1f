"""Opens a pretrained model: from a run folder, or from Hugging Face's layout."""

from functools import partial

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

# A fine-tuning run records the task that pretrains its kind of backbone.
MASKED_LM = "masked_lm"


def open_run(run: Run, parts: Parts, checkpoint: Checkpoint = "best", dtype: Precision | None = None) -> Encoder:
    """A pretraining run."""
    backbone = without_weights(run, parts, dtype)
    init = partial(init_bert, backbone.module, heads=trained_heads(run.settings()["options"]["nsp"]))
    backbone.params = jax.device_put(run.params(init, checkpoint))
    return backbone


def without_weights(run: Run, parts: Parts, dtype: Precision | None) -> Encoder:
    settings = run.settings()
    if settings.get("backbone", settings["task"]) != MASKED_LM:
        raise UserError(f"{run.folder} holds a {settings['task']} run, and this command needs a pretrained model")
    require_parts(run.folder, settings["parts"], parts)
    module = Bert(BertConfig(**settings["model"]), dtype or default_precision(training=False), **parts)
    tokenizer, length = run_tokenizer(WordPiece, run), settings["limits"]["length"]
    return Encoder(module, None, tokenizer, length, for_users(run.folder), settings["preset"])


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
