"""What a training command asks for, and the presets that fill in the rest."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from tfm.config import Config
from tfm.runs.overrides import Overrides
from tfm.runtime.paths import PathLike
from tfm.runtime.target import Target
from tfm.training.config import TrainingConfig
from tfm.training.hooks import Hooks
from tfm.runs.locks import Lock
from tfm.runs.folder import Checkpoint, Run, Settings

AnyConfig = TypeVar("AnyConfig", bound=Any)
Options = TypeVar("Options", bound=Config)


class Preset(NamedTuple, Generic[AnyConfig, Options]):
    model: AnyConfig
    training: TrainingConfig
    options: Options


class Repeated(NamedTuple):
    """The run that --config names. Its `origin` lacks whatever the flags have replaced."""

    path: PathLike
    settings: Settings


class Request(NamedTuple):
    """The flags that all training commands have. `options` are the config fields that the user set."""

    out: PathLike | None = None
    preset: str | None = None
    init: PathLike | None = None
    tokenizer: PathLike | None = None
    cache: PathLike | None = None
    options: Mapping[str, Any] = {}
    overrides: Overrides = {}
    start: Any = None  # the model that `init` names, or the one to fine-tune, opened
    target: Target | None = None  # the devices at hand if not set
    corpora: Sequence[str] = ("the data",)  # their names
    weights: Sequence[float] | None = None
    data: Mapping[str, Any] = {}  # the flags that name the data and say how to read it
    checkpoint: Checkpoint | None = None  # of the model to start from
    hooks: Hooks = Hooks()
    repeated: Repeated | None = None
    lock: Lock = Lock()  # on `out`

    @property
    def run(self) -> Run:
        assert self.out is not None, "`launch` gives a request its folder"
        return Run(self.out)

    @property
    def takes_defaults(self) -> bool:
        """It neither resumes nor repeats a run, whose own settings would take their place."""
        return not self.repeated and not self.run.earlier_settings()

    def with_defaults(self, **defaults: Any) -> "Request":
        """These options, under the user's own and over the preset's."""
        return self._replace(options={**defaults, **self.options})
