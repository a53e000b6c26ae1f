"""Resolves a command into a `RunSpec`: its flags, over `--config`, over the stored run, over the preset.

A task asks for each part when it needs it: the recipe to read its data, and the tokenizer to measure it. Every method
gives a value, and changes nothing.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tfm.config import flag, refuse_unknown
from tfm.data.datasets.batches import Mixture, as_weights
from tfm.data.datasets.store import cached
from tfm.data.tokenizers.protocol import AnyTokenizer, Loader, Tokenizer
from tfm.errors import UserError
from tfm.kernels.choice import Choice, for_training, operations_for
from tfm.layers.config import TransformerConfig
from tfm.runs.budget_rule import Workload, expected_steps, pace, regularisation
from tfm.runs.command import Command
from tfm.runs.folder import Run
from tfm.runs.older import digest_of
from tfm.runs.origin import origin_of, require_unchanged
from tfm.runs.own_parts import digest_part, names_of
from tfm.runs.parameters import completed, warn_if_untrained
from tfm.runs.resuming import Precedents, require_repeated, require_resumable
from tfm.runs.spec import Inputs, ModelConfig, Options, Recipe, RunSpec
from tfm.runtime.allocator import return_freed_memory
from tfm.runtime.console import counted, say
from tfm.runtime.devices import Params
from tfm.runtime.hardware import default_precision
from tfm.runtime.paths import as_path
from tfm.runtime.target import Target
from tfm.training.config import TrainingConfig
from tfm.training.digests import digest_params

Module = TypeVar("Module")
# With --init, the preset's rate is divided by this: the full rate would undo what the weights have learned.
INIT_RATE_DIVISOR = 5


class Resolver:
    def __init__(
        self,
        command: Command,
        run: Run,
        target: Target,
        precedents: Precedents,
        data: Any,
        start: Any,
        teacher: Any = None,
    ) -> None:
        """`data`, `start` and `teacher` are the command's data, its model to start from and any teacher, opened."""
        if start and command.tokenizer is not None:
            raise UserError("--init brings its own vocabulary; leave out --tokenizer")
        self.command, self.run, self.target, self.data, self.start = command, run, target, data, start
        self.resumed, self.repeated, self.earlier, self.basis = precedents
        self.given, self.teacher = command.options, teacher
        self.teacher_digest = teacher and digest_params(teacher.params)
        self.cache = as_path(command.cache or run.cache)
        weights = self.resumed.weights if self.resumed and command.weights is None else command.weights
        self.weights = None if weights is None else as_weights(weights, len(self._corpora))
        first = self.earlier.origin if self.earlier else None
        self._origin = origin_of(
            {**command.data.flags(), "tokenizer": command.tokenizer, "add_tokens": command.add_tokens},
            start and start.folder,
            command.checkpoint,
            "vocab_size" in self.given or bool(first and first.fixed_vocabulary),
            self.resumed.origin if self.resumed else None,
        )
        if self.repeated and not self.resumed:
            require_unchanged(self.repeated.path, first, self._origin)

    def options(self, usual: Options) -> Options:
        """The task's own, for a task that needs them before it can make its presets."""
        return (self.basis.options if self.basis else usual).updated(self.given)

    def recipe(
        self,
        presets: Mapping[str, Recipe[ModelConfig, Options]],
        metrics: Sequence[str],
        *,
        published: Recipe[ModelConfig, Options] | None = None,
        usual: str | None = None,
        defaults: Mapping[str, Any] | None = None,
        continues: bool = True,
        least_steps: int = 1,
    ) -> Recipe[ModelConfig, Options]:
        """From the `usual` preset unless another is named, with the `defaults` that suit this run laid over it.

        `published` is the preset of a published model to start from. If the run `continues` what that model was trained
        for, its rate is lower, unless it is a student.
        """
        if published and (self.start or self.earlier):
            presets = {**presets, "published": published}
        usual = usual or (self.start.provenance.preset if self.start else "tiny")
        name = self.basis.preset if self.basis else self.command.preset or usual
        if name not in presets:
            raise UserError(f"--preset must be one of {', '.join(presets)}, not {name!r}")
        preset = presets[name]
        refuse_unknown(self.given, *map(type, preset.configs))

        if self.basis:
            model, training, options = self._stored_configs(self.basis)
        else:
            model, training, options = self._first_configs(preset, defaults or {}, continues)
        if self.start:
            _require_same_model(self.start.module.config, self.given)
        training = training.updated(self.given)
        if model.names() and not training.dtype:  # a user's own model has its own precision
            training = replace(training, dtype=default_precision(training=True, target=self.target))
        if training.steps is not None and training.steps < least_steps:
            raise UserError(f"--steps must be at least {least_steps}, not {training.steps}")
        if training.best_metric not in metrics:
            raise UserError(f"--best-metric must be one of {', '.join(metrics)}, not {training.best_metric!r}")
        return Recipe(model.updated(self.given), training, options.updated(self.given), name, preset.usual_steps)

    def for_budget(self, recipe: Recipe, measure: Callable[[], Workload]) -> Recipe:
        """With the defaults that follow from the budget, for a new run. It keeps them for good.

        A model to start from keeps its lower rate, and its dropout if it has any.
        """
        if self.basis or not recipe.usual_steps or (self.start and recipe.model.dropout):
            return recipe
        workload = measure()
        steps = expected_steps(recipe, workload, self.target)
        epochs = steps / workload.steps_per_epoch
        chosen = regularisation(recipe, epochs * workload.predicted)
        if recipe.training.optimizer == "muon" and not self.command.hooks.optimizer and not self.start:
            chosen |= pace(recipe, steps)
        usual = {name: value for config in recipe.configs for name, value in vars(config).items()}
        chosen = {name: value for name, value in chosen.items() if name not in self.given and value != usual[name]}
        if chosen:
            flags = " ".join(f"{flag(name)} {value:g}" for name, value in chosen.items())
            say(f"for about {counted(steps, 'step')} ({epochs:.1f} epochs), chose {flags}")
        return recipe.updated(chosen)

    def tokenizer(
        self, recipe: Recipe, kind: Loader[AnyTokenizer], key: list[Any], train: Callable[[int, bool], AnyTokenizer]
    ) -> AnyTokenizer:
        """`train` takes a size, and whether the vocabulary may grow past it. `key` is all else that it depends on."""
        size, may_grow = recipe.model.vocab_size, not self._origin.fixed_vocabulary
        if self.start:
            return self.start.tokenizer
        if self.command.tokenizer is not None:
            tokenizer = kind.load(self.command.tokenizer)
            if "vocab_size" in self.given and size != len(tokenizer):
                raise UserError(f"--tokenizer has {len(tokenizer)} pieces, not {size}; leave out --vocab-size")
            return tokenizer
        if self.resumed:
            return self.run.tokenizer(kind, self.resumed)
        key = [self.command.task, *key, size, may_grow]
        folder = cached(self.cache, "vocabulary", key, lambda to: train(size, may_grow).save(to))
        return_freed_memory()
        return kind.load(folder)

    def spec(
        self,
        recipe: Recipe[ModelConfig, Options],
        inputs: Inputs,
        tokenizer: Tokenizer | None = None,
        *,
        limits: Callable[[], Any] = lambda: None,
        facts: Mapping[str, Any] | None = None,
        backbone: str | None = None,
        digests: Mapping[str, str] | None = None,
    ) -> RunSpec[ModelConfig, Options]:
        """Refuses one that the run to resume, or to repeat, could not have had. Only a new run measures `limits`."""
        command, resumed, model = self.command, self.resumed, recipe.model
        if tokenizer and not self.start:  # a published model may have more embeddings than pieces
            model = replace(model, vocab_size=resumed.model.vocab_size if resumed else len(tokenizer))
        if self.start:
            inputs = inputs._replace(start=digest_params(self.start.params))
        elif resumed:
            inputs = inputs._replace(start=resumed.inputs.start)
        spec = RunSpec(
            task=self.teacher.task if self.teacher else command.task,
            backbone=backbone,
            preset=recipe.preset,
            model=model,
            training=recipe.training,
            options=recipe.options,
            asked_vocabulary=recipe.model.vocab_size if tokenizer else None,
            tokenizer=digest_of(tokenizer, resumed.tokenizer if resumed else None) if tokenizer else None,
            limits=resumed.limits if resumed else limits(),
            facts=facts or {},
            weights=self.weights,
            inputs=inputs._replace(teacher=self.teacher_digest),
            parts=names_of(command.overrides),
            hooks=names_of({"optimizer": command.hooks.optimizer, "schedule": command.hooks.schedule}),
            digests=digests or self._part_digests(recipe),
            origin=self._origin,
        )
        if resumed:
            require_resumable(self.run.folder, resumed, spec)
        if self.repeated:
            require_repeated(self.repeated, spec)
        return spec

    def module(self, kind: Callable[..., Module], spec: RunSpec, length: int) -> tuple[Module, Choice]:
        """The model as it trains on rows of `length` tokens, and the kernels that were chosen for it."""
        training, overrides = spec.training, self.command.overrides
        if not isinstance(spec.model, TransformerConfig):
            if overrides or training.remat or training.attention != "auto":
                raise UserError(
                    "this model has no attention or blocks; leave out --remat, --attention, attend and block"
                )
            choice = Choice(operations_for(self.target), "none", [])
            return kind(spec.model, training.dtype, operations=choice.operations), choice
        if "attend" in overrides and training.attention != "auto":
            raise UserError("--attention picks a stock kernel, and this run has its own attend; leave it out")
        asked = "own" if "attend" in overrides else training.attention
        choice = for_training(asked, self.target, spec.model, training.dtype, length)
        module = kind(spec.model, training.dtype, remat=bool(training.remat), operations=choice.operations, **overrides)
        return module, choice

    def first_params(self, spec: RunSpec, init: Callable[[Any], Params], spare: Collection[str] = ()) -> Params | None:
        """Those of the model to start from, if there is one, and fresh ones where `init` has more."""
        if not self.start:
            return None
        params, fresh = completed(self.start.params, init, spec.training.seed, spare, spec.identity)
        warn_if_untrained(fresh, "--trainable", spec.training.trainable)
        return params

    def mixture(self, first_rows: Sequence[int]) -> Mixture | None:
        """From the first row of each corpus, and then the count of all rows."""
        return Mixture(self._corpora, first_rows, self.weights) if self.weights else None

    @property
    def _corpora(self) -> Sequence[str]:
        training, _ = self.data
        return getattr(training, "names", [str(training)])

    def _first_configs(self, preset: Recipe, defaults: Mapping[str, Any], continues: bool) -> tuple[Any, Any, Any]:
        model = self.start.module.config if self.start else preset.model
        training = preset.training
        if self.start and continues and not self.teacher:
            training = replace(training, learning_rate=training.learning_rate / INIT_RATE_DIVISOR)
        return model.updated(defaults), training.updated(defaults), preset.options.updated(defaults)

    def _stored_configs(self, basis: RunSpec) -> tuple[Any, TrainingConfig, Any]:
        model = basis.model.updated({"vocab_size": basis.asked_vocabulary})
        if self.start:
            own = self.start.module.config
            kept = {name: getattr(model, name) for name in ("dropout", "type_ids") if name in model.names()}
            if _may_grow(own) and model.max_length > own.max_length:
                kept["max_length"] = model.max_length
            model = own.updated(kept)
        # A trace and the workers are of one command, and saving no memory is what fitting tries first.
        training = replace(basis.training, profile=False, workers=None, remat=basis.training.remat or None)
        if training.accumulate == 1:
            training = replace(training, accumulate=None)
        return model, training, basis.options

    def _part_digests(self, recipe: Recipe) -> dict[str, str]:
        if not isinstance(recipe.model, TransformerConfig):
            return {}
        length = getattr(recipe.options, "length", None) or recipe.model.max_length
        return {kind: digest_part(recipe.model, length, {kind: part}) for kind, part in self.command.overrides.items()}


def _may_grow(config: Any) -> bool:
    """Whether it can take longer texts than it was trained on, since no table limits them."""
    return not getattr(config, "learns_positions", True)


def _require_same_model(config: Any, given: Mapping[str, Any]) -> None:
    """Of the model to start from, a flag may change the dropout, and perhaps raise the length."""
    for name in config.names():
        old = getattr(config, name)
        new = given.get(name, old)
        grows = name == "max_length" and _may_grow(config) and config.updated({name: new}).max_length > old
        if new != old and name != "dropout" and not grows:
            reason = "; its positions are learned, so" if name == "max_length" and not _may_grow(config) else ";"
            raise UserError(f"--init has {flag(name)} {old}, not {new}{reason} leave it out")
