"""A spec as the JSON of `config.json`. A field that this release does not know is refused, and never dropped."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tfm.config import refuse_later_fields
from tfm.runs.origin import DATA_FLAGS
from tfm.runs.spec import History, Inputs, ModelSpec, Origin, RunSpec, Schema, Start

Json = dict[str, Any]
SchemaOf = Callable[[str, str | None], Schema | None]  # from a task and its backbone's, if this release has them
SECTIONS = (
    *("format_version", "task", "backbone", "preset", "model", "training", "options", "parts", "hooks", "weights"),
    *("inputs", "origin", "limits", "facts", "digests", "changed_at", "diverged", "saved"),
)
INPUT_NAMES = Inputs("training data", "validation data", "--init", "examples", "teacher")


def to_json(spec: ModelSpec, history: History) -> Json:
    written: Json = {
        "task": spec.task,
        "backbone": spec.backbone,
        "preset": spec.preset,
        "model": dataclasses.asdict(spec.model),
        "options": dataclasses.asdict(spec.options),
        "parts": spec.parts,
        "inputs": {"tokenizer": spec.tokenizer},
        "limits": spec.limits and spec.limits._asdict(),
        "facts": spec.facts,
    }
    if not isinstance(spec, RunSpec):
        return written | {"saved": True}
    if spec.asked_vocabulary:
        written["options"]["vocab_size"] = spec.asked_vocabulary
    written["inputs"] |= zip(INPUT_NAMES, spec.inputs, strict=True)
    origin = spec.origin
    return written | {
        "training": dataclasses.asdict(spec.training),
        "hooks": {**spec.hooks, "update": history.update} if history.update else spec.hooks,
        "weights": spec.weights,
        "digests": spec.digests,
        "origin": origin and origin._asdict() | {"start": origin.start and origin.start._asdict()},
        "changed_at": history.changed_at,
        "diverged": history.diverged,
    }


def spec_of(written: Json, schema: Schema, where: object) -> ModelSpec:
    """A `RunSpec`, unless it is of a saved model."""

    def section(path: str, known: Collection[Any]) -> Mapping[str, Any]:
        found: Any = written
        for name in path.split("."):
            found = found.get(name) or {}
        refuse_later_fields([f"{path}.{name}" for name in found], [f"{path}.{name}" for name in known], where)
        return found

    refuse_later_fields(written, SECTIONS, where)
    options = section("options", [*schema.options.names(), "vocab_size"])
    inputs = section("inputs", [*INPUT_NAMES, "tokenizer"])
    fields: dict[str, Any] = {
        "task": written["task"],
        "backbone": written.get("backbone"),
        "preset": written["preset"],
        "model": schema.model.from_stored(section("model", schema.model.names())),
        "options": schema.options.from_stored(options),
        "tokenizer": inputs["tokenizer"],
        "limits": schema.limits and schema.limits(**section("limits", schema.limits._fields)),
        "facts": section("facts", schema.facts),
        "parts": section("parts", ("attend", "block")),
    }
    for outer in {name.rpartition(".")[0] for name in schema.facts} - {""}:
        section(f"facts.{outer}", [name.removeprefix(f"{outer}.") for name in schema.facts])
    if written.get("saved"):
        return ModelSpec(**fields)

    section("origin.data", DATA_FLAGS)
    origin, start = section("origin", Origin._fields), section("origin.start", Start._fields)
    hooks = section("hooks", ("optimizer", "schedule", "update"))
    return RunSpec(
        **fields,
        training=schema.training.from_stored(section("training", schema.training.names())),
        asked_vocabulary=options.get("vocab_size"),
        weights=written.get("weights"),
        inputs=Inputs(*(inputs.get(str(name)) for name in INPUT_NAMES)),
        hooks={kind: name for kind, name in hooks.items() if kind != "update"},
        digests=section("digests", ("loss", "first parameters", "attend", "block")),
        origin=Origin(**origin)._replace(start=Start(**start) if start else None) if origin else None,
    )


def history_of(written: Json) -> History:
    update = written.get("hooks", {}).get("update")
    return History(update, written.get("changed_at", ()), written.get("diverged", False))
