"""A run's configs, from its flags, its preset, the model that it starts from and the run that it resumes or repeats."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfm.config import flag, refuse_unknown, refuse_unknown_names
from tfm.errors import UserError
from tfm.runtime.hardware import default_precision
from tfm.runtime.target import Target
from tfm.runs.request import AnyConfig, Options, Preset, Repeated, Request
from tfm.training.config import TrainingConfig
from tfm.runs.folder import Settings

# With --init, the preset's rate is divided by this: the full rate would undo what the weights have learned.
INIT_RATE_DIVISOR = 5


def merged_configs(
    request: Request,
    preset: Preset[AnyConfig, Options],
    stored: Preset[AnyConfig, Options] | None,
    target: Target,
    continues: bool,
) -> Preset[AnyConfig, Options]:
    """Each of these wins over those before it: the preset, --init, the `stored` run, and the flags."""
    given, start = request.options, request.start
    refuse_unknown(given, type(preset.model), TrainingConfig, type(preset.options))
    model, training, options = preset
    if start and continues:
        training = dataclasses.replace(training, learning_rate=training.learning_rate / INIT_RATE_DIVISOR)
    free: Mapping[str, Any] = {}
    if stored:
        model, training, options = stored
        free = {name: getattr(model, name) for name in ("dropout", "type_ids", "max_length") if name in model.names()}
    if start:
        model = _continued_config(start.module.config, given, free)
    training = training.updated(given)
    if model.names():  # a user's own model has its own precision
        training = training.updated({"dtype": training.dtype or default_precision(training=True, target=target)})
    return Preset(model.updated(given), training, options.updated(given))


def _continued_config(config: AnyConfig, given: Mapping[str, Any], stored: Mapping[str, Any]) -> AnyConfig:
    """That of the model to start from. Its dropout may differ, and it may take longer texts if no table limits them."""
    may_grow = getattr(config, "positions", "learned") != "learned"
    for name in config.names():
        old = getattr(config, name)
        new = given.get(name, old)
        grows = name == "max_length" and may_grow and config.updated({name: new}).max_length > old
        if new != old and name != "dropout" and not grows:
            reason = "; its positions are learned, so" if name == "max_length" and not may_grow else ";"
            raise UserError(f"--init has {flag(name)} {old}, not {new}{reason} leave it out")
    longer = may_grow and stored.get("max_length", 0) > config.max_length
    return config.updated({name: value for name, value in stored.items() if name != "max_length" or longer})


def refuse_unknown_fields(repeated: Repeated, like: Preset) -> None:
    for section, config in like._asdict().items():
        known = [*config.names(), "vocab_size"]
        refuse_unknown_names(repeated.settings[section], known, f"{repeated.path} has an unknown key in {section}:")


def stored_configs(settings: Settings, like: Preset[AnyConfig, Options]) -> Preset[AnyConfig, Options]:
    model = like.model.from_stored(settings["model"] | {"vocab_size": settings["options"].get("vocab_size")})
    training = like.training.from_stored(settings["training"])
    # A trace and the workers are of one command, and saving no memory is what fitting tries first.
    afresh = {"profile": False, "workers": None, "remat": training.remat or None}
    if training.accumulate == 1:
        afresh["accumulate"] = None
    return Preset(model, training.updated(afresh), like.options.from_stored(settings["options"]))
