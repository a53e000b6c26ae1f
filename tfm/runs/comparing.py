"""What differs between runs, and how well each did: for each name, a cell for each run."""

import dataclasses
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

from tfm.runtime.paths import PathLike
from tfm.training.config import TrainingConfig
from tfm.training.records import METRICS, read_metrics
from tfm.training.reporting import format_score
from tfm.runs.folder import Run, Settings

Table = dict[str, list[str]]
NOTHING = "-"
DIGEST_SHOWN = 8  # characters


def short_names(folders: Sequence[PathLike]) -> list[str]:
    """Without the folders that all of them are in."""
    paths = [os.fspath(folder).rstrip("/").split("/") for folder in folders]
    shared = len(os.path.commonprefix([path[:-1] for path in paths]))
    return ["/".join(path[shared:]) for path in paths]


def differing_settings(runs: Sequence[Run], defaults: Callable[[Settings], dict[str, Any]]) -> Table:
    """`defaults` gives those of the model and the options that a run of these settings has."""
    stored = [run.settings() for run in runs]
    table = _table([_named_settings(settings, defaults(settings)) for settings in stored])
    return {name: cells for name, cells in table.items() if len(set(cells)) > 1}


def best_scores(runs: Sequence[Run]) -> Table:
    """Those of each run's best checkpoint; or its last training loss, if it has not validated."""
    return _table(list(map(_scores, runs)))


def _table(columns: list[dict[str, str]]) -> Table:
    names = dict.fromkeys(name for column in columns for name in column)
    return {name: [column.get(name, NOTHING) for column in columns] for name in names}


def _named_settings(settings: Settings, defaults: dict[str, Any]) -> dict[str, str]:
    named: dict[str, Any] = {name: settings.get(name) for name in ("task", "preset", "weights")}
    # An older run lacks the newer fields, and had their defaults.
    named |= defaults
    if "training" in settings:
        named |= dataclasses.asdict(TrainingConfig.from_stored({"steps": 1})) | settings["training"]
    named |= settings["options"] | settings["model"] | settings["parts"]
    named |= {name: value for name, value in settings.get("hooks", {}).items() if name != "update"}
    origin = settings.get("origin", {})
    named |= {name: value for name, value in origin.get("data", {}).items() if value != "auto"}
    if start := origin.get("start"):
        named |= {"init": start["model"], "revision": start["revision"]}
    named |= {f"{name} version": version for name, version in origin.get("versions", {}).items()}
    digests = settings["inputs"] | settings.get("digests", {}) | {"optimizer": settings.get("hooks", {}).get("update")}
    named |= {f"{name.lstrip('-')} digest": digest and digest[:DIGEST_SHOWN] for name, digest in digests.items()}
    return {name: _shown(value) for name, value in named.items()}


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_shown, value))
    if isinstance(value, float):
        return f"{value:.12g}"
    return NOTHING if value is None else value if isinstance(value, str) else json.dumps(value)


def _scores(run: Run) -> dict[str, str]:
    progress, records = run.progress(), read_metrics(run.folder / METRICS)
    scores = {"steps done": str(progress.step), "best step": _shown(progress.best_step)}
    for record in records:
        if record["step"] == progress.best_step:
            scores |= {name: format_score(name, value) for name, value in record.items() if name.startswith("valid_")}
        elif progress.best_step is None and "loss" in record:
            scores["last loss"] = format_score("loss", record["loss"])
    return scores
