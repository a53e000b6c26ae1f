"""From the flags of a training call to its `Command`. The shell and Python both come through here."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tfm.catalogue import BY_TASK, PROBLEMS, SEARCHING, TRANSLATOR, imported, problem_named, schema_of
from tfm.config import as_boolean, flag, refuse_unknown_names
from tfm.data.readers.beir import Collection
from tfm.data.readers.documents import as_texts
from tfm.data.readers.examples import Columns
from tfm.data.readers.files import Format
from tfm.data.readers.sources import PairSources, TextSources
from tfm.errors import UserError
from tfm.layers.config import TransformerConfig
from tfm.runs.command import Command
from tfm.runs.config_file import with_config
from tfm.runs.folder import as_checkpoint
from tfm.runs.own_parts import as_overrides, overrides_of
from tfm.runs.spec import DISTILL
from tfm.runtime.cluster import ClusterConfig
from tfm.training.config import TrainingConfig
from tfm.training.hooks import Hooks, split_hooks

Flags = dict[str, Any]  # by their names in Python. Each function below takes out those that it reads
SHELL_FLAGS = ("prepare_only", "dry_run", "on")
RUN_FLAGS = ("out", "cache", "preset", "checkpoint", "add_tokens", *SHELL_FLAGS)
PAIR_FLAGS = tuple(name for name in PairSources._fields if name != "format")
TEXT_FLAGS = ("text", "texts", "valid_text", "valid_texts", "documents", "tfds", "text_columns", "classic")
COLUMN_FLAGS = ("text_columns", "label_column", "header", "ignore_label")
DISTILLING_FLAGS = (
    *("teacher", "student", "text", "texts", "valid_text", "valid_texts", "text_columns", "header", "documents"),
    *("layers", "decoder_layers", "dropout", "length", "batch_size", "valid_size"),
    *("prefix", "source_language", "target_language", "out", "cache", *SHELL_FLAGS),
)


def command_for(task: str, given: Mapping[str, Any]) -> Command:
    """`given` holds the flags that the user gave. Those of its --config fill in the rest."""
    flags, repeats = dict(given), None
    if (file := flags.pop("config", None)) is not None:
        flags = {name: value for name, value in flags.items() if value is not None}
        flags, repeats = with_config(file, task, flags, _known_flags(task), schema_of)
    overrides = as_overrides(flags.pop("attend", None), flags.pop("block", None))

    data: Any
    if task in PROBLEMS:
        if "beir" in flags and (task not in SEARCHING or "train" in flags):
            raise UserError(f"--beir takes the place of --train, for finetune {' and '.join(SEARCHING)}")
        if lacking := [flag(name) for name in ("model", "beir" if "beir" in flags else "train") if name not in flags]:
            raise UserError(f"fine-tuning needs {' and '.join(lacking)}; see tfm finetune {task} --help")
        start = {"init": flags.pop("model")}
        overrides = overrides_of(getattr(start["init"], "module", None)) | overrides
        data = labelled_sources(flags)
    elif task == DISTILL:
        refuse_unknown_names(flags, [*_known_flags(task), *Hooks._fields], "tfm distill has no option")
        start = {"init": flags.pop("student", None)}
        data = _distilling_sources(flags)
        overrides = overrides_of(getattr(start["init"] or data.teacher, "module", None))
    else:
        _apply_architecture(task, flags)
        start = _taken(flags, ("init", "tokenizer", "weights"))
        data = _pair_sources(flags) if task == TRANSLATOR.task else _text_sources(flags)

    run = _taken(flags, RUN_FLAGS)
    if run.get("checkpoint") is not None:
        run["checkpoint"] = as_checkpoint(run["checkpoint"])
    return command_of(task, data, flags, overrides=overrides, repeats=repeats, **start, **run)


def command_of(task: str, data: Any, flags: Flags, **fields: Any) -> Command:
    """The `flags` that are left name the hosts, a user's functions, or the fields of the configs."""
    hosts = ClusterConfig(**_taken(flags, ClusterConfig.names()))
    hooks, options = split_hooks(flags)
    return Command(task=task, data=data, options=options, hooks=hooks, hosts=hosts, **fields)


def labelled_sources(flags: Flags) -> Any:
    from tfm.tasks.finetune.sources import LabelledSources  # slow to import

    text, label, header, ignored = (flags.pop(name, None) for name in COLUMN_FLAGS)
    columns = Columns.of(text, label, header, ignored, _format(flags))
    train = Collection(flags.pop("beir"), columns.format) if "beir" in flags else flags.pop("train")
    return LabelledSources(train, flags.pop("valid", None), columns)


def _pair_sources(flags: Flags) -> PairSources:
    return PairSources(**{name: flags.pop(name, None) for name in PAIR_FLAGS}, format=_format(flags))


def _text_sources(flags: Flags) -> TextSources:
    documents, tfds, columns = (flags.pop(name, None) for name in ("documents", "tfds", "text_columns"))
    return TextSources(_either(flags, "text"), _either(flags, "valid_text"), documents, tfds, columns, _format(flags))


def _distilling_sources(flags: Flags) -> Any:
    from tfm.tasks.distill.sources import DistillingSources, as_inputs  # slow to import

    teacher = flags.pop("teacher", None)
    text, valid = (_either(flags, name, as_inputs) for name in ("text", "valid_text"))
    if teacher is None or text is None:
        raise UserError("distilling needs a teacher and --text; see tfm distill --help")
    columns = Columns.of(flags.pop("text_columns", None), None, flags.pop("header", None), format=_format(flags))
    return DistillingSources(teacher, text, valid, flags.pop("documents", None), columns)


def _either(flags: Flags, name: str, as_given: Callable[[Any], Any] = as_texts) -> Any:
    """Files under this name, or the texts themselves under its plural."""
    paths, texts = flags.pop(name, None), flags.pop(f"{name}s", None)
    if paths is not None and texts is not None:
        raise UserError(f"give either {name} or {name}s")
    return paths if texts is None else as_given(texts)


def _format(flags: Flags) -> Format:
    return Format(**_taken(flags, Format.names()))


def _apply_architecture(task: str, flags: Flags) -> None:
    """Spells out --classic, and refuses the flags that this kind of model has no use for."""
    entry = BY_TASK[task]
    unused = [name for name in flags if name in entry.unused]
    if as_boolean("classic", flags.pop("classic", False)):
        if flags.get("preset") == "modern":
            raise UserError("--classic and --preset modern are two architectures; give one of them")
        if entry.classic:
            flags.update(imported(entry.classic) | flags)
        else:
            unused.append("classic")
    if unused:
        raise UserError(f"{flag(unused[0])} does not apply to {task}")


def _known_flags(task: str) -> list[str]:
    """That a file may set."""
    if task == DISTILL:
        return [*DISTILLING_FLAGS, *TrainingConfig.names(), *Format.names(), *ClusterConfig.names()]
    if task in PROBLEMS:
        names = ["model", "train", "beir", "valid", *COLUMN_FLAGS]
        configs = TransformerConfig, TrainingConfig, problem_named(task).Options
    else:
        names = ["init", "tokenizer", "weights", *(PAIR_FLAGS if task == TRANSLATOR.task else TEXT_FLAGS)]
        configs = imported(BY_TASK[task].presets)["tiny"].configs
    return [*names, *RUN_FLAGS, *(name for config in (*configs, Format, ClusterConfig) for name in config.names())]


def _taken(flags: Flags, names: Iterable[str]) -> Flags:
    return {name: flags.pop(name) for name in names if name in flags}
