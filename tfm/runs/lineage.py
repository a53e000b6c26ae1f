"""What a model goes back to: random weights or a published model, and any teacher. It names no local path."""

import os
import re
from typing import Any, NamedTuple

from tfm.interop.huggingface import hub
from tfm.runs.folder import Run
from tfm.runs.origin import start_of
from tfm.runtime.paths import PathLike, as_path, is_remote

MOST_GENERATIONS = 100  # a folder that was replaced may make a circle


class Base(NamedTuple):
    kind: str  # "scratch", "published" or "unknown"
    name: str | None = None  # on the Hub
    licence: str | None = None


class Lineage(NamedTuple):
    base: Base
    teachers: list[Base]


def lineage_of(folder: PathLike) -> Lineage:
    """Follows each run to the model that it started from, as far as those are still there."""
    place, revision, _ = start_of(folder, None)
    return _lineage(place, revision, MOST_GENERATIONS)


def _lineage(place: str, revision: str | None, generations: int) -> Lineage:
    if not os.path.isabs(place) and not is_remote(place):
        return Lineage(Base("published", place, _licence(hub.card_of(place, revision))), [])
    run = Run(place)
    if not generations or not (as_path(place) / "config.json").exists() or run.is_saved_model():
        return Lineage(Base("unknown"), [])
    if not run.exists():
        return Lineage(Base("published", None, _licence(as_path(place) / hub.CARD)), [])

    origin, has_start = run.beginnings()
    if start := origin.get("start"):
        base, teachers = _lineage(start["model"], start["revision"], generations - 1)
    else:
        base, teachers = Base("unknown" if has_start else "scratch"), []
    if teacher := origin.get("data", {}).get("teacher"):
        if not start or teacher != start["model"]:
            own = _lineage(teacher, None, generations - 1)
            return Lineage(base, list(dict.fromkeys([own.base, *own.teachers, *teachers])))
        teachers = list(dict.fromkeys([base, *teachers]))
    return Lineage(base, teachers)


def _licence(card: Any) -> str | None:
    """As the metadata at the top of a model card names it."""
    text = card.read_bytes().decode(errors="replace") if card and card.exists() else ""
    metadata = re.match(r"\s*---\s*\n(.*?)\n---", text, re.DOTALL)
    found = metadata and re.search(r"""^license:\s*(?:-\s+)?["']?([\w.+-]+)""", metadata[1], re.MULTILINE)
    return found[1] if found else None
