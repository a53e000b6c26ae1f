"""`--config`: flags from a TOML file, or all the settings of an earlier run from its config.json."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from tfm.config import as_boolean, flag, refuse_unknown_names
from tfm.data.readers.text import read_lines
from tfm.errors import UserError
from tfm.runs.command import Repeated
from tfm.runs.folder import Run
from tfm.runs.origin import TRAINING_FILES, VOCABULARY_FILES
from tfm.runs.spec import RunSpec
from tfm.runs.spec_file import SchemaOf
from tfm.runtime.console import warn
from tfm.runtime.paths import Path, PathLike, as_path

# Each row has several ways to say one thing. A flag of one way replaces the file's flags of the others.
RIVALS = (
    (("steps",), ("epochs",), ("minutes",)),
    (("source", "target"), ("pairs",), ("text",), ("texts",), ("tfds",)),
    (("valid_source", "valid_target"), ("valid_pairs",), ("valid_text",), ("valid_texts",)),
    (("train",), ("beir",)),
    (("columns",), ("languages",)),
    (("fsdp",), ("pmap",)),
)
SWITCHES = ("prepare_only", "dry_run", "classic")
TEXT_FLAGS = (
    "out",
    "cache",
    "preset",
    "init",
    "model",
    "teacher",
    "student",
    "tokenizer",
    "add_tokens",
    "tfds",
    "beir",
    "on",
)


def with_config(
    path: PathLike, task: str, given: Mapping[str, Any], known: Collection[str], schema_of: SchemaOf
) -> tuple[dict[str, Any], Repeated | None]:
    """The flags that were `given`, over the file's; and the run that it is of, if it is a run's."""
    replaced = {*given} | {name for ways in RIVALS for name in _rivals(ways, given)}
    if "init" in given:  # it brings its own
        replaced.add("tokenizer")
    file = as_path(path) / "config.json" if as_path(path).is_dir() else as_path(path)
    if file.suffix.lower() == ".json":
        start_flag = next(name for name in ("model", "student", "init") if name in known)
        flags, repeated = _of_run(file, task, replaced, start_flag, schema_of)
    else:
        flags, repeated = _of_toml(file, known), None
    return {name: value for name, value in flags.items() if name not in replaced} | dict(given), repeated


def _rivals(ways: tuple[tuple[str, ...], ...], given: Collection[str]) -> list[str]:
    others = [way for way in ways if not any(name in given for name in way)]
    return [name for way in others for name in way] if len(others) < len(ways) else []


def _of_toml(path: PathLike, known: Collection[str]) -> dict[str, Any]:
    try:
        table = tomllib.loads("\n".join(read_lines(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None
    flags: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().removeprefix("--").replace("-", "_")
        if name.startswith("no_") and isinstance(value, bool):
            name, value = name.removeprefix("no_"), not value
        name = "model" if name == "init" and "model" in known else name
        if isinstance(value, dict):
            raise UserError(f"{path} has the table [{key}]; write each flag at the top, as name = value")
        refuse_unknown_names([name], known, f"{path} has a key that is no flag of this command:")
        if name in flags:
            raise UserError(f"{path} sets {flag(name)} twice; remove one")
        if name in TEXT_FLAGS and not isinstance(value, str):
            raise UserError(f"{path} has {key} = {value!r}; write it as a string, in quotation marks")
        flags[name] = as_boolean(name, value) if name in SWITCHES else value
    return flags


def _of_run(
    path: Path, task: str, replaced: set[str], start_flag: str, schema_of: SchemaOf
) -> tuple[dict[str, Any], Repeated]:
    """The flags that name its inputs. The rest of its spec takes the place of a preset."""
    run = Run(path.parent, path.name)
    if not run.exists() or run.is_saved_model():
        raise UserError(f"{path} is not the config.json of a training run; give that, or a TOML file of flags")
    spec, history = run.run_spec(task, schema_of), run.history()
    if spec.training.minutes and "minutes" not in replaced:
        warn(f"{path} has a budget of --minutes, so this run will take another number of steps")
    if steps := history.changed_at:
        warn(f"the run of {path} changed its schedule or precision at step {steps[0]}, and this one will not")
    _require_paths(path, spec, replaced, start_flag)

    flags: dict[str, Any] = {"weights": spec.weights} if spec.weights and replaced.isdisjoint(TRAINING_FILES) else {}
    if origin := spec.origin:
        flags |= origin.data
        flags |= {name: flags[name][0] for name in (*VOCABULARY_FILES, "beir") if name in flags}
        is_teacher = origin.start and origin.start.model == origin.data.get("teacher")
        start = None if start_flag in replaced or (is_teacher and "teacher" in replaced) else origin.start
        if start:
            flags |= {start_flag: start.model} | ({} if start.checkpoint is None else {"checkpoint": start.checkpoint})
        files = {name: found for name, found in origin.files.items() if name not in replaced}
        spec = replace(spec, origin=origin._replace(files=files, start=None if "checkpoint" in replaced else start))
    if "teacher" in replaced:
        spec = replace(spec, inputs=spec.inputs._replace(teacher=None))
    return flags, Repeated(path, spec, history.update)


def _require_paths(path: Path, spec: RunSpec, replaced: set[str], start_flag: str) -> None:
    origin = spec.origin
    needed = list(origin.in_memory) if origin else []
    if not origin and replaced.isdisjoint(TRAINING_FILES):
        needed.append("data")
    if spec.inputs.start and not (origin and origin.start):
        needed.append(start_flag)
    if lacking := [name for name in needed if name not in replaced]:
        raise UserError(f"{path} has no path for its {lacking[0]}; give that again beside --config")
