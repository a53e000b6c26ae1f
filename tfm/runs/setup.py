"""What every training command settles around its own data: the configs, the tokenizer and the resume."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, Generic

import jax
import jax.numpy as jnp

from tfm.data.datasets.mixture import Mixture, as_weights
from tfm.data.datasets.store import cached
from tfm.data.tokenizers.protocol import AnyTokenizer, Loader, Tokenizer
from tfm.errors import UserError
from tfm.runs.parameters import completed, describe_paths
from tfm.kernels.choice import for_training, operations_for
from tfm.layers.config import TransformerConfig
from tfm.layers.stack import Stack
from tfm.models.heads import HEAD
from tfm.runtime.console import warn
from tfm.runtime.devices import Params
from tfm.runtime.paths import as_path
from tfm.runtime.process import return_freed_memory
from tfm.runtime.target import Target
from tfm.runs.configs import merged_configs, refuse_unknown_fields, stored_configs
from tfm.runs.origin import origin_of, require_repeated
from tfm.runs.request import AnyConfig, Options, Preset, Repeated, Request
from tfm.tokens import Tokens
from tfm.training.digests import digest_params, digest_program
from tfm.runs.own_parts import name_of, name_overrides, require_overrides
from tfm.runs.folder import Settings
from tfm.training.trainable import is_chosen


class Setup(Generic[AnyConfig, Options]):
    """The configs of a run: the flags that were given, over those of the run that is resumed, or else over a preset.

    The run that --config names takes the place of the one that is resumed, and any flag may differ from it.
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
        self.run = request.run
        self.cache = as_path(request.cache or self.run.cache)
        self.notes: list[str] = []  # for the first lines of the run
        self.attention: str | None = None  # the kernel, once it is chosen
        self.part_digests: dict[str, str] = {}  # of a user's `attend` and `block`, once the rows' length is known
        self.earlier = self.run.earlier_settings()
        if self.earlier:
            self.run.require_task(task)
            self.run.require_known(presets["tiny"].model.names(), presets["tiny"].options.names())
            require_overrides(self.run.folder, self.earlier["parts"], request.overrides)
        basis = request.repeated.settings if request.repeated else self.earlier
        self._require_hooks()
        self.origin = origin_of(request, self.earlier)
        self.weights = as_weights(
            (self.earlier or {}).get("weights") if request.weights is None else request.weights, len(request.corpora)
        )
        if self.start and request.tokenizer is not None:
            raise UserError("--init brings its own vocabulary; leave out --tokenizer")

        if published and (self.start or basis):
            presets = {**presets, "published": published}
        self.preset = request.preset or (basis or {}).get("preset") or (self.start._preset if self.start else "tiny")
        if self.preset not in presets:
            raise UserError(f"--preset must be one of {', '.join(presets)}, not {self.preset!r}")
        if request.repeated:
            refuse_unknown_fields(request.repeated, presets[self.preset])
        stored = stored_configs(basis, presets[self.preset]) if basis and basis["preset"] == self.preset else None
        self.resumed = stored_configs(self.earlier, presets[self.preset]) if self.earlier else None
        self.model, self.training, self.options = merged_configs(
            request, presets[self.preset], stored, self.target, continues
        )
        if self.training.best_metric not in metrics:
            raise UserError(f"--best-metric must be one of {', '.join(metrics)}, not {self.training.best_metric!r}")
        self._asked_size = getattr(self.model, "vocab_size", 0)

    def first_params(self, init: Callable[[Any], Params], spare: Collection[str] = ()) -> Params | None:
        """Those of the model to start from, if any, and fresh ones where `init` has more."""
        if not self.start:
            return None
        params, fresh = completed(self.start.params, init, self.training.seed, spare)
        self.warn_if_untrained(fresh)
        return params

    def warn_if_untrained(self, fresh: Sequence[str]) -> None:
        reason, pattern = "--trainable", self.training.trainable
        if getattr(self.options, "freeze", False):
            reason, pattern = "--freeze", f"^{HEAD}/"
        if untrained := [path for path in fresh if not is_chosen(path, pattern)]:
            warn(f"{reason} leaves out {describe_paths(untrained)}, which will stay as they were drawn")

    def mixture(self, first_rows: Sequence[int]) -> Mixture | None:
        """From the first row of each corpus, and then the count of all rows."""
        if not self.weights:
            return None
        mixture = Mixture(self.request.corpora, first_rows, self.weights)
        self.notes.append(mixture.describe())
        return mixture

    def tokenizer(
        self, kind: Loader[AnyTokenizer], key: list[Any], train: Callable[[int, bool], AnyTokenizer]
    ) -> AnyTokenizer:
        """The one to use, which also sizes the model. `train` takes a size, and whether it may grow."""
        if self.start:
            return self.start.tokenizer
        size, may_grow = self._asked_size, not self.origin["fixed_vocabulary"]
        if self.request.tokenizer is not None:
            tokenizer = kind.load(self.request.tokenizer)
            if "vocab_size" in self.request.options and size != len(tokenizer):
                raise UserError(f"--tokenizer has {len(tokenizer)} pieces, not {size}; leave out --vocab-size")
        elif self.earlier:
            tokenizer = self.run.tokenizer(kind)
        else:
            key = [self.task, *key, size, may_grow]
            tokenizer = kind.load(cached(self.cache, "vocabulary", key, lambda to: train(size, may_grow).save(to)))
            return_freed_memory()
        # A published model may have more embeddings than pieces.
        size = self.earlier["model"]["vocab_size"] if self.earlier else len(tokenizer)
        self.model = dataclasses.replace(self.model, vocab_size=size)
        return tokenizer

    def settings(
        self, tokenizer: Tokenizer | None, training_digest: str, validation_digest: str, **more_digests: str
    ) -> Settings:
        """What `config.json` will hold. Refuses to go on in a run that was made with anything else."""
        sizes = {"vocab_size": self._asked_size} if tokenizer else {}
        hooks = self.request.hooks._asdict()
        settings: Settings = {
            "task": self.task,
            "preset": self.preset,
            "model": dataclasses.asdict(self.model),
            "training": dataclasses.asdict(self.training),
            "options": dataclasses.asdict(self.options) | sizes,
            "parts": name_overrides(self.request.overrides),
            "hooks": {name: name_of(hooks[name]) for name in ("optimizer", "schedule") if hooks[name]},
            "weights": self.weights,
            "inputs": {
                "training data": training_digest,
                "validation data": validation_digest,
                "tokenizer": tokenizer and tokenizer.digest,
                "--init": self.start and digest_params(self.start.params),
                **more_digests,
            },
            "origin": self.origin,
        }
        if self.earlier and self.resumed:
            self._require_resumable(self.earlier, self.resumed, settings)
        if self.request.repeated:
            require_repeated(self.request.repeated, settings)
        return settings

    def _require_resumable(self, earlier: Settings, stored: Preset, settings: Settings) -> None:
        settings["inputs"]["--init"] = settings["inputs"]["--init"] or earlier["inputs"]["--init"]
        whole = {name: dataclasses.asdict(config) for name, config in stored._asdict().items()}
        if "vocab_size" in whole["model"]:
            whole["model"]["vocab_size"] = earlier["model"]["vocab_size"]
            whole["options"]["vocab_size"] = earlier["options"]["vocab_size"]
        self.run.require_same(earlier | whole, settings)

    def _require_hooks(self) -> None:
        """A function that a run had is not replaced by a stock one unless a flag says so."""
        request = self.request
        given = {*request.overrides, *request.options, *(name for name, x in request.hooks._asdict().items() if x)}
        runs = [request.repeated] if request.repeated else []
        if self.earlier:
            runs.append(Repeated(self.run.folder, self.earlier))
        for where, settings in runs:
            had = {**settings["parts"], **settings.get("hooks", {})}
            for kind in "attend", "block", "optimizer", "schedule":
                if kind in had and kind not in given:
                    raise UserError(f"{where} was trained with {kind}={had[kind]}; pass that from Python")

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
        self.part_digests = {kind: _digest_part(self.model, length, {kind: part}) for kind, part in overrides.items()}
        self.attention = choice.attention
        self.notes += choice.notes
        return {
            "config": self.model,
            "dtype": training.dtype,
            "remat": bool(training.remat),
            "operations": choice.operations,
            **overrides,
        }


def _digest_part(config: TransformerConfig, length: int, override: Mapping[str, Any]) -> str:
    """Of what a plain stack computes in training with a user's `attend` or `block`. Two of them may share a name."""

    def run(stack: Stack, tokens: Tokens) -> Any:
        states = jnp.zeros((1, length, config.width))
        memory = stack.memory(states, tokens.segment_ids) if hasattr(config, "decoder_layers") else None
        return stack(states, tokens, jnp.zeros(1, jnp.uint32), memory)

    stack = Stack(config, depth=1, **override)
    trained = partial(stack.init_with_output, method=run)
    return digest_program(trained, jax.random.key(0), Tokens.pad([[1] * length]))
