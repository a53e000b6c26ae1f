"""What every training command settles around its own data: the folder, the configs, the tokenizer and the resume."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from tfm.config import Config, flag, refuse_unknown
from tfm.data.datasets.mixture import Mixture, as_weights
from tfm.data.datasets.store import cached
from tfm.data.tokenizers.protocol import AnyTokenizer, Tokenizer
from tfm.errors import UserError
from tfm.inference.overrides import Overrides
from tfm.kernels.choice import for_training, operations_for, require_kernel
from tfm.layers.config import TransformerConfig
from tfm.runtime import cluster
from tfm.runtime.console import say
from tfm.runtime.devices import Params
from tfm.runtime.hardware import default_precision, device_memory
from tfm.runtime.paths import Path, PathLike, as_path
from tfm.runtime.target import Target
from tfm.training.budget import Budget, total_steps
from tfm.training.config import TrainingConfig
from tfm.training.loop import Trainer
from tfm.training.planning import Plan, fitting_plan
from tfm.training.run import Run, Settings, digest_params, name_overrides, require_overrides
from tfm.training.step import steps_per_epoch
from tfm.training.task import Task

# With --init, the preset's rate is divided by this: the full rate would undo what the weights have learned.
INIT_RATE_DIVISOR = 5


AnyConfig = TypeVar("AnyConfig", bound=Any)
Options = TypeVar("Options", bound=Config)
AnyTask = TypeVar("AnyTask", bound=Task)


class Preset(NamedTuple, Generic[AnyConfig, Options]):
    model: AnyConfig
    training: TrainingConfig
    options: Options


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


@dataclasses.dataclass(frozen=True)
class Job(Generic[AnyTask]):
    """A run whose data is ready. Nothing but its cache has been written yet."""

    setup: "Setup"
    task: AnyTask
    settings: Settings
    params: Params | None
    save_files: Callable[[Path], None]
    mixture: Mixture | None = None

    @property
    def training(self) -> TrainingConfig:
        return self.setup.training

    @property
    def steps_per_epoch(self) -> float:
        return steps_per_epoch(self.task.train, self.training.batch_tokens)

    def plan(self) -> Plan:
        """Compiles the step, in the form that fits the devices of every process."""
        setup = self.setup
        cluster.together(
            lambda: require_kernel(self.training.attention, setup.target, setup.model, self.training.dtype)
        )
        memory = min(cluster.gather(device_memory(setup.target)))
        return fitting_plan(self.task, setup.training, setup.target, memory)

    def dry_run(self) -> dict[str, Any]:
        plan = self.plan()
        for note in self.setup.notes:
            say(note)
        steps = total_steps(self.training, self.steps_per_epoch)
        return {"steps": steps, "attention": self.setup.attention} | plan.summary()

    def fit(self, started: float) -> None:
        setup, run = self.setup, self.setup.run
        progress = run.checkpoints.progress()
        if progress.step >= Budget(self.training, self.steps_per_epoch, progress, started).total:
            say(f"{run.folder} is already finished, at step {progress.step}; a larger budget extends it")
            return
        say("compiling the step")
        plan = self.plan()
        plan.require_fit()

        def begin() -> None:
            if cluster.is_leader():
                run.write_settings(self.settings)
                if not setup.earlier:
                    self.save_files(run.folder)

        cluster.together(begin)
        trainer = Trainer(plan.stepper, run, started, self.mixture)
        trainer.fit(self.params, *setup.notes, plan.describe(setup.training))


class Setup(Generic[AnyConfig, Options]):
    """The configs of a run: the flags that were given, over those of the run that is resumed, or else over a preset.

    `published` is the recipe for a model to start from that names no preset. If that model `continues` what it was
    trained for, the rate is lower.
    """

    def __init__(
        self,
        task: str,
        request: Request,
        presets: Mapping[str, Preset[AnyConfig, Options]],
        metrics: tuple[str, ...],
        published: Preset[AnyConfig, Options] | None = None,
        continues: bool = True,
    ) -> None:
        self.task, self.request, self.start = task, request, request.start
        self.target = request.target or Target.everywhere()
        self.run = Run(request.out or "")
        self.cache = as_path(request.cache or self.run.cache)
        self.notes: list[str] = []  # for the first lines of the run
        self.attention: str | None = None  # the kernel, once it is chosen
        self.earlier = self.run.earlier_settings()
        if self.earlier:
            self.run.require_task(task)
            require_overrides(self.run.folder, self.earlier["parts"], request.overrides)
        self.weights = as_weights(
            (self.earlier or {}).get("weights") if request.weights is None else request.weights, len(request.corpora)
        )
        if self.start and request.tokenizer is not None:
            raise UserError("--init brings its own vocabulary; leave out --tokenizer")

        if published and (self.start or self.earlier):
            presets = {**presets, "published": published}
        self.preset = (
            request.preset or (self.earlier or {}).get("preset") or (self.start._preset if self.start else "tiny")
        )
        if self.preset not in presets:
            raise UserError(f"--preset must be one of {', '.join(presets)}, not {self.preset!r}")
        self._stored = self.earlier and _stored_configs(self.earlier, presets[self.preset])
        self.model, self.training, self.options = self._configs(presets[self.preset], continues)
        if self.training.best_metric not in metrics:
            raise UserError(f"--best-metric must be one of {', '.join(metrics)}, not {self.training.best_metric!r}")
        self._asked_size = self.model.vocab_size

    @property
    def first_params(self) -> Params | None:
        return self.start.params if self.start else None

    def mixture(self, first_rows: Sequence[int]) -> Mixture | None:
        """From the first row of each corpus, and then the count of all rows."""
        if not self.weights:
            return None
        mixture = Mixture(self.request.corpora, first_rows, self.weights)
        self.notes.append(mixture.describe())
        return mixture

    def tokenizer(
        self, kind: type[AnyTokenizer], key: list[Any], train: Callable[[int, bool], AnyTokenizer]
    ) -> AnyTokenizer:
        """The one to use, which also sizes the model. `train` takes a size, and whether it may grow."""
        if self.start:
            return self.start.tokenizer
        size, may_grow = self._asked_size, "vocab_size" not in self.request.options
        if self.request.tokenizer is not None:
            tokenizer = kind.load(self.request.tokenizer)
            if not may_grow and size != len(tokenizer):
                raise UserError(f"--tokenizer has {len(tokenizer)} pieces, not {size}; leave out --vocab-size")
        elif self.earlier:
            tokenizer = self.run.tokenizer(kind)
        else:
            key = [kind.__name__, *key, size, may_grow]
            tokenizer = kind.load(cached(self.cache, "vocabulary", key, lambda to: train(size, may_grow).save(to)))
        # A published model may have more embeddings than pieces.
        size = self.earlier["model"]["vocab_size"] if self.earlier else len(tokenizer)
        self.model = dataclasses.replace(self.model, vocab_size=size)
        return tokenizer

    def settings(self, tokenizer: Tokenizer, training_digest: str, validation_digest: str) -> Settings:
        """What `config.json` will hold. Refuses to go on in a run that was made with anything else."""
        settings: Settings = {
            "task": self.task,
            "preset": self.preset,
            "model": dataclasses.asdict(self.model),
            "training": dataclasses.asdict(self.training),
            "options": dataclasses.asdict(self.options) | {"vocab_size": self._asked_size},
            "parts": name_overrides(self.request.overrides),
            "weights": self.weights,
            "inputs": {
                "training data": training_digest,
                "validation data": validation_digest,
                "tokenizer": tokenizer.digest,
                "--init": self.start and digest_params(self.start.params),
            },
        }
        if self.earlier and self._stored:
            settings["inputs"]["--init"] = settings["inputs"]["--init"] or self.earlier["inputs"]["--init"]
            whole = {name: dataclasses.asdict(config) for name, config in self._stored._asdict().items()}
            whole["model"]["vocab_size"] = self.earlier["model"]["vocab_size"]
            whole["options"]["vocab_size"] = self.earlier["options"]["vocab_size"]
            self.run.require_same(self.earlier | whole, settings)
        return settings

    def module_arguments(self, length: int) -> dict[str, Any]:
        """For training on rows of `length` tokens."""
        training, overrides = self.training, self.request.overrides
        if not isinstance(self.model, TransformerConfig):
            if overrides or training.remat or training.attention != "auto":
                raise UserError(
                    "this model has no attention or blocks; leave out --remat, --attention, attend and block"
                )
            return {"config": self.model, "dtype": training.dtype, "operations": operations_for(self.target)}
        if "attend" in overrides and training.attention != "auto":
            raise UserError("--attention picks a stock kernel, and this run has its own attend; leave it out")
        asked = "own" if "attend" in overrides else training.attention
        choice = for_training(asked, self.target, self.model, training.dtype, length)
        self.attention = choice.attention
        self.notes += choice.notes
        return {
            "config": self.model,
            "dtype": training.dtype,
            "remat": bool(training.remat),
            "operations": choice.operations,
            **overrides,
        }

    def _configs(self, preset: Preset[AnyConfig, Options], continues: bool) -> Preset[AnyConfig, Options]:
        """Each of these wins over those before it: the preset, --init, the run that is resumed, and the flags."""
        given = self.request.options
        refuse_unknown(given, type(preset.model), TrainingConfig, type(preset.options))
        model, training, options = preset
        if self.start:
            model = self.start.module.config
            for name in model.names():
                if name != "dropout" and given.get(name, getattr(model, name)) != getattr(model, name):
                    raise UserError(f"--init has {flag(name)} {getattr(model, name)}, not {given[name]}; leave it out")
        if self.start and continues:
            training = dataclasses.replace(training, learning_rate=training.learning_rate / INIT_RATE_DIVISOR)
        if self.earlier and self._stored and self.preset == self.earlier["preset"]:
            model, training, options = self._stored
        training = training.updated(given)
        training = dataclasses.replace(
            training, dtype=training.dtype or default_precision(training=True, target=self.target)
        )
        return Preset(model.updated(given), training, options.updated(given))


def _stored_configs(settings: Settings, like: Preset[AnyConfig, Options]) -> Preset[AnyConfig, Options]:
    model = like.model.from_stored(settings["model"] | {"vocab_size": settings["options"]["vocab_size"]})
    training = like.training.from_stored(settings["training"])
    # A trace and the workers are of one command, and saving no memory is what fitting tries first.
    afresh = {"profile": False, "workers": None, "remat": training.remat or None}
    if training.accumulate == 1:
        afresh["accumulate"] = None
    return Preset(model, training.updated(afresh), like.options.from_stored(settings["options"]))
