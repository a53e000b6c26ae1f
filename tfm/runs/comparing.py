"""What differs between runs, and how well each did: for each name, a cell for each run."""

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import Any

from tfm.runs.folder import Run
from tfm.runs.spec import ModelSpec, RunSpec
from tfm.runs.spec_file import INPUT_NAMES
from tfm.runtime.paths import PathLike
from tfm.training.progress import Progress
from tfm.training.records import METRICS, format_score, read_metrics

Table = dict[str, list[str]]
NOTHING = "-"
DIGEST_SHOWN = 8  # characters


def short_names(folders: Sequence[PathLike]) -> list[str]:
    """Without the folders that all of them are in."""
    paths = [os.fspath(folder).rstrip("/").split("/") for folder in folders]
    shared = len(os.path.commonprefix([path[:-1] for path in paths]))
    return ["/".join(path[shared:]) for path in paths]


def differing_settings(runs: Sequence[Run], specs: Sequence[ModelSpec]) -> Table:
    table = _table(list(map(_settings, runs, specs)))
    return {name: cells for name, cells in table.items() if len(set(cells)) > 1}


def best_scores(runs: Sequence[Run], specs: Sequence[ModelSpec]) -> Table:
    """Those of each run's best checkpoint; or its last training loss, if it has not validated."""
    return _table(list(map(_scores, runs, specs)))


def _table(columns: list[dict[str, str]]) -> Table:
    names = dict.fromkeys(name for column in columns for name in column)
    return {name: [column.get(name, NOTHING) for column in columns] for name in names}


def _settings(run: Run, spec: ModelSpec) -> dict[str, str]:
    named: dict[str, Any] = {"task": spec.task, "preset": spec.preset, **spec.parts}
    named |= dataclasses.asdict(spec.options) | dataclasses.asdict(spec.model)
    digests: dict[Any, str | None] = {"tokenizer": spec.tokenizer}
    if isinstance(spec, RunSpec):
        named |= {"weights": spec.weights, **dataclasses.asdict(spec.training), **spec.hooks, **_origin(spec)}
        digests.update(zip(INPUT_NAMES, spec.inputs, strict=True))
        digests.update(spec.digests)
        digests["optimizer"] = run.history().update
    shortened = {f"{name.lstrip('-')} digest": digest and digest[:DIGEST_SHOWN] for name, digest in digests.items()}
    return {name: _shown(value) for name, value in (named | shortened).items()}


def _origin(spec: RunSpec) -> dict[str, Any]:
    if not spec.origin:
        return {}
    named = {name: value for name, value in spec.origin.data.items() if value != "auto"}
    if start := spec.origin.start:
        named |= {"init": start.model, "revision": start.revision}
    return named | {f"{name} version": version for name, version in spec.origin.versions.items()}


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_shown, value))
    if isinstance(value, float):
        return f"{value:.12g}"
    return NOTHING if value is None else value if isinstance(value, str) else json.dumps(value)


def _scores(run: Run, spec: ModelSpec) -> dict[str, str]:
    progress = run.progress(spec) if isinstance(spec, RunSpec) else Progress()
    records = read_metrics(run.folder / METRICS)
    scores = {"steps done": str(progress.step), "best step": _shown(progress.best_step)}
    for record in records:
        if record["step"] == progress.best_step:
            scores |= {name: format_score(name, value) for name, value in record.items() if name.startswith("valid_")}
        elif progress.best_step is None and "loss" in record:
            scores["last loss"] = format_score("loss", record["loss"])
    return scores
