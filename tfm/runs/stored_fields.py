"""The fields that a `config.json` may hold. Any other is from a later release, and the run would differ without it."""

from collections.abc import Collection, Mapping
from typing import Any

from tfm.config import refuse_later_fields
from tfm.training.config import TrainingConfig

TRAINING_FILES = ("source", "target", "pairs", "text", "train")
FILE_FLAGS = (*TRAINING_FILES, "valid_source", "valid_target", "valid_pairs", "valid_text", "valid", "tokenizer")
READING_FLAGS = (
    *("encoding", "separator", "quoting", "columns", "languages", "tfds", "documents"),
    *("text_columns", "label_column", "header", "ignore_label"),
)
SECTIONS = (
    *("format_version", "task", "preset", "model", "training", "options", "parts", "hooks", "weights", "inputs"),
    *("origin", "limits", "languages", "backbone", "facts", "digests", "changed_at", "diverged", "saved"),
)
# By the path of their section. Those of the model and of the options depend on the task.
FIELDS = {
    "training": TrainingConfig.names(),
    "parts": ("attend", "block"),
    "hooks": ("optimizer", "schedule", "update"),
    "digests": ("loss", "first parameters", "attend", "block"),
    "inputs": ("training data", "validation data", "tokenizer", "--init", "examples"),
    "origin": ("data", "in_memory", "files", "start", "fixed_vocabulary", "versions"),
    "origin.data": (*FILE_FLAGS, *READING_FLAGS),
    "origin.start": ("model", "revision", "checkpoint"),
    "limits": ("length", "longest_source", "length_ratio", "prefix", "sentences", "languages"),
    "facts": (
        *("unwraps", "drops_repeats"),  # of raw text
        *("texts", "layout", "columns", "labels", "ignored", "multi_label", "marks", "counts", "examples"),
        *("mean", "deviation", "splitting", "unanswerable", "first"),
        *("pooling", "layers", "normalize", "length", "lowercase", "similarity", "refusal"),  # of a sentence embedder
        *("prompts", "default_prompt", "search_prompts", "include_prompt"),
    ),
    "facts.splitting": ("characters", "words", "spaces"),
}
# The configs of these are training code, which loading a model does not import.
PRETRAINING_OPTIONS = (
    *("valid_size", "head_start", "length", "lowercase", "label_smoothing", "word_dropout", "clean", "prefix"),
    *("mask_rate", "whole_word", "nsp", "min_count", "segment", "window", "cbow", "negatives", "subsample"),
    "full_count",
)


def require_known(settings: Mapping[str, Any], where: object, model: Collection[str], options: Collection[str]) -> None:
    """`model` and `options` are the fields of the task's own configs."""
    refuse_later_fields(settings, SECTIONS, where)
    for path, known in (FIELDS | {"model": model, "options": [*options, "vocab_size"]}).items():
        section: Any = settings
        for name in path.split("."):
            section = section.get(name) or {}
        refuse_later_fields([f"{path}.{name}" for name in section], [f"{path}.{name}" for name in known], where)
