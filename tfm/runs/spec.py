"""A run as one value. `resolver.py` makes it, once, and `config.json` is that value written down."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

from tfm.config import Config
from tfm.training.config import TrainingConfig

DISTILL = "distill"  # the task of a command, whose run has its teacher's
ModelConfig = TypeVar("ModelConfig", bound=Any)
Options = TypeVar("Options", bound=Any)


@dataclass(frozen=True)
class Recipe(Generic[ModelConfig, Options]):
    """The configs of a run, whose fields are its flags. A preset is a recipe with a name."""

    model: ModelConfig
    training: TrainingConfig
    options: Options  # the task's own
    preset: str = ""  # that it was resolved from
    usual_steps: int | None = None  # that it was tuned for, if its defaults follow the budget

    @property
    def configs(self) -> tuple[Config, Config, Config]:
        return self.model, self.training, self.options

    def updated(self, options: Mapping[str, Any]) -> Self:
        model, training = self.model.updated(options), self.training.updated(options)
        return replace(self, model=model, training=training, options=self.options.updated(options))


class TextLimits(NamedTuple):
    """Of a model that reads one text. A translator has limits of its own."""

    length: int  # the most tokens that it takes at once

    @classmethod
    def of_published(cls, length: int, prefix: str | None) -> Self:
        return cls(length)


class Inputs(NamedTuple):
    """Digests of what a run reads. One that is None is not known, or does not apply."""

    training: str | None = None
    validation: str | None = None
    start: str | None = None  # the weights of --init
    examples: str | None = None  # all those of `tfm.fit`, where `training` is of a sample
    teacher: str | None = None  # the weights that it is distilled from


class Start(NamedTuple):
    """Where the model to start from is."""

    model: str
    revision: str | None
    checkpoint: str | int | None


class Origin(NamedTuple):
    """Where a run came from, so that `--config` can make it again."""

    data: Mapping[str, Any]  # the flags that name its files and say how to read them
    in_memory: Sequence[str]  # the flags whose data had no path
    files: Mapping[str, Mapping[str, str]]  # for each flag, the checksum of each file
    start: Start | None
    fixed_vocabulary: bool  # whether --vocab-size was given, so that the vocabulary may not grow
    versions: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Generic[ModelConfig, Options]):
    """All that loading needs. A saved model has no more than this."""

    task: str
    backbone: str | None = None  # of a fine-tuned model, the task that pretrained it
    preset: str
    model: ModelConfig
    options: Options
    tokenizer: str | None  # its digest
    limits: Any
    facts: Mapping[str, Any] = field(default_factory=dict)  # what the data showed, such as its labels
    parts: Mapping[str, str] = field(default_factory=dict)  # the names of a user's `attend` and `block`


@dataclass(frozen=True, kw_only=True)
class RunSpec(ModelSpec[ModelConfig, Options]):
    training: TrainingConfig
    asked_vocabulary: int | None  # the size before the vocabulary was trained
    weights: Sequence[float] | None  # of the corpora
    inputs: Inputs
    hooks: Mapping[str, str]  # the names of a user's optimizer and schedule
    digests: Mapping[str, str]  # of what a user's own parts and loss compute
    origin: Origin | None  # a run of format 1 has none

    @property
    def identity(self) -> dict[str, Any]:
        """All that settles its task, wherever its files are and however it is trained."""
        return {name: value for name, value in vars(self).items() if name not in ("origin", "training")}


class History(NamedTuple):
    """What has happened to a run since its spec was settled."""

    update: str | None = None  # the digest of a user's optimizer, as it was traced on the run's parameters
    changed_at: Sequence[int] = ()  # the steps from which it went on under another schedule or precision
    diverged: bool = False


class Schema(NamedTuple):
    """The types of those parts of a spec that depend on its task."""

    model: type[Config]
    training: type[TrainingConfig]
    options: type[Config]
    limits: Any = None
    facts: Collection[str] = ()  # their names; one inside another is named by its path, with a dot
