"""How a run knows a user's own functions and classes again. It records their names, and never their code."""

from collections.abc import Mapping
from typing import Any

from tfm.errors import UserError
from tfm.runtime.console import warn
from tfm.runtime.paths import PathLike
from tfm.runs.folder import Settings


def name_overrides(overrides: Mapping[str, Any]) -> dict[str, str]:
    """The names of a user's own attention function and block, by which a run knows them again."""
    return {kind: name_of(part) for kind, part in overrides.items()}


def require_overrides(folder: PathLike, recorded: Mapping[str, str], overrides: Mapping[str, Any]) -> None:
    given = name_overrides(overrides)
    for kind in sorted({*recorded, *given}):
        if recorded.get(kind) != given.get(kind):
            was = f"{kind}={recorded[kind]}; pass that from Python" if kind in recorded else f"the stock {kind}"
            raise UserError(f"{folder} was trained with {was}, not with {given.get(kind, 'the stock one')}")


def name_of(part: Any) -> str:
    if hasattr(part, "func"):  # a functools.partial
        return name_of(part.func)
    return getattr(part, "__name__", type(part).__name__)


def require_optimizer(folder: PathLike, earlier: Settings, settings: Settings) -> None:
    """A user's own optimizer is known by a digest of its update, since a lambda's name says nothing."""
    old, new = (run.get("hooks", {}) for run in (earlier, settings))
    if old.get("update") == new.get("update"):
        return
    was, now = (f"optimizer={run['optimizer']}" if "optimizer" in run else "a stock optimizer" for run in (old, new))
    if was == now and not have_same_libraries(earlier, settings, "jax", "optax"):
        warn(f"JAX or Optax has changed since {folder} was trained, so {now} is taken to be the same by its name")
        return
    raise UserError(
        f"{folder} was trained with {was}, and this call has {'one that updates otherwise' if was == now else now}. "
        "To resume, pass the same one from Python; or give a new --out"
    )


def have_same_libraries(earlier: Settings, settings: Settings, *names: str) -> bool:
    old, new = (run.get("origin", {}).get("versions", {}) for run in (earlier, settings))
    return all(old.get(name) == new.get(name) for name in names)
