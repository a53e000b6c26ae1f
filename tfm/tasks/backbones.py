"""Opens a pretrained model: from a run folder, from Hugging Face's layout, or from a file of word vectors."""

import jax

from tfm.data.readers.text import read_json
from tfm.errors import UserError
from tfm.interop import bert, gpt2, huggingface
from tfm.interop.heads import PublishedHead, read_head
from tfm.runtime.hardware import Precision, default_precision
from tfm.runtime.paths import PathLike, as_path, for_users, on_disk
from tfm.tasks.encoder import Encoder
from tfm.tasks.language_model.models import Bidirectional, Generator
from tfm.tasks.parts import Parts, run_tokenizer
from tfm.tasks.pretrained import Pretrained
from tfm.tasks.word_vectors.vectors import WordVectors
from tfm.training.run import Checkpoint, Run, require_parts

# By the task that pretrains each. A fine-tuning run records one of these as its `backbone`.
KINDS: dict[str, type[Pretrained]] = {
    "masked_lm": Encoder,
    "gpt": Generator,
    "elmo": Bidirectional,
    "word2vec": WordVectors,
    "glove": WordVectors,
}


def name_of(model: Pretrained) -> str:
    return next(name for name, kind in KINDS.items() if issubclass(model._kind, kind))


def open_run(run: Run, parts: Parts, checkpoint: Checkpoint = "best", dtype: Precision | None = None) -> Pretrained:
    """A pretraining run."""
    backbone = without_weights(run, parts, dtype)
    backbone.params = jax.device_put(backbone._restore(run, checkpoint))
    return backbone


def without_weights(run: Run, parts: Parts, dtype: Precision | None) -> Pretrained:
    settings = run.settings()
    if not (kind := KINDS.get(settings.get("backbone") or settings["task"])):
        raise UserError(f"{run.folder} holds a {settings['task']} run, and this command needs a pretrained model")
    require_parts(run.folder, settings["parts"], parts)
    module = kind._Module(kind._Config(**settings["model"]), dtype or default_precision(training=False), **parts)
    tokenizer, length = run_tokenizer(kind._Tokenizer, run), settings["limits"]["length"]
    return kind(module, None, tokenizer, length, for_users(run.folder), settings["preset"])


def open_published(model: PathLike, parts: Parts, dtype: Precision | None) -> tuple[Pretrained, PublishedHead | None]:
    if as_path(model).exists() and not as_path(model).is_dir():
        return WordVectors._from_file(model), None
    folder = huggingface.find(model)
    with on_disk(folder, huggingface.FILES) as local:
        kind: type[Pretrained] = Generator if read_json(local / "config.json").get("model_type") == "gpt2" else Encoder
        config, params = gpt2.read(local) if kind is Generator else bert.read(local)
        tokenizer, head = kind._Tokenizer.load(local), read_head(local, config.width) if kind is Encoder else None
    if len(tokenizer) > config.vocab_size:
        raise UserError(
            f"{model} has {len(tokenizer)} pieces in its tokenizer, and only {config.vocab_size} embeddings"
        )
    module = kind._Module(config, dtype or default_precision(training=False), **parts)
    return kind(module, params, tokenizer, config.max_length, for_users(folder), "published"), head
