"""What a user asks of a training call, from the shell or from Python. Nothing here has been opened or resolved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfm.runs.folder import Checkpoint
from tfm.runs.spec import RunSpec
from tfm.runtime.cluster import ClusterConfig
from tfm.runtime.paths import PathLike
from tfm.training.hooks import Hooks


class Repeated(NamedTuple):
    """The run that --config names. The origin of its spec lacks whatever the flags have replaced."""

    path: PathLike
    spec: RunSpec
    update: str | None  # the digest of a user's optimizer


@dataclass(frozen=True, kw_only=True)
class Command:
    task: str
    data: Any  # the task's own kind of sources. Their `flags()` name the data, and say how to read it
    options: Mapping[str, Any] = field(default_factory=dict)  # the fields of the configs that were given
    out: PathLike | None = None
    cache: PathLike | None = None
    preset: str | None = None
    init: Any = None  # the model to start from or to fine-tune: a path, or one that is loaded
    checkpoint: Checkpoint | None = None  # of that model
    add_tokens: PathLike | None = None  # to that model
    tokenizer: PathLike | None = None
    weights: Sequence[float] | None = None  # of the corpora
    overrides: Mapping[str, Any] = field(default_factory=dict)  # a user's own `attend` and `block`
    hooks: Hooks = Hooks()
    repeats: Repeated | None = None
    hosts: ClusterConfig = ClusterConfig()
    prepare_only: bool = False
    dry_run: bool = False
    on: str | None = None  # the GPUs that a dry run plans for
