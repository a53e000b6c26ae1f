"""How long and how to train, for any task."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from tfm.config import Config, flag, option
from tfm.errors import UserError

BUDGETS = ("steps", "epochs", "minutes")


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(Config):
    steps: int | None = option(None, "Train for this many updates in all.", least=0)
    epochs: float | None = option(None, "Train for this many passes over the data in all.", above=0)
    minutes: float | None = option(None, "Train so that the whole command takes about this long.", above=0)
    batch_tokens: int = option(2048, "Tokens in one update over all devices, padding included.", least=1)
    accumulate: int | None = option(
        None, "Parts of a batch, to save memory; the fewest that fit if not set. The update is the same.", least=1
    )
    optimizer: Literal["adamw", "muon"] = option("adamw", "Muon takes the linear layers' matrices, and AdamW the rest.")
    learning_rate: float = option(1e-3, "The peak rate.", above=0)
    embedding_rate: float = option(1.0, "The rate of the tokens' embeddings, as a multiple of the others'.", least=0)
    schedule: Literal["linear", "cosine", "inverse-sqrt"] = option("linear", "How the rate falls after the warm-up.")
    warmup_steps: int = option(200, "A quarter of the run at most, except under inverse-sqrt.", least=0)
    decay_fraction: float = option(0.5, "The last part of the run, over which a linear rate falls.", least=0, most=1)
    momentum: float = option(0.95, "Decay of Muon's moment.", least=0, below=1)
    beta1: float = option(0.9, "Decay of Adam's first moment.", least=0, below=1)
    beta2: float = option(0.98, "Decay of Adam's second moment.", least=0, below=1)
    epsilon: float = option(1e-9, "Added to Adam's denominator.", above=0)
    weight_decay: float = option(0.0, "Decoupled, and never on biases or norm scales.", least=0)
    clip_norm: float = option(1.0, "The largest gradient norm; 0 for no clipping.", least=0)
    average: float = option(0.0, "Use a moving average of the weights with this decay; 0 for none.", least=0, below=1)
    trainable: str | None = option(None, "Train only the parameters in whose a/b/c paths this regex is found.")
    dtype: Literal["float32", "bfloat16"] | None = option(None, "Of matrix products; by the hardware if not set.")
    fsdp: bool = option(False, "Shard the parameters and the optimizer's state over the devices.")
    pmap: bool = option(False, "Run the same data-parallel step under jax.pmap.")
    remat: bool | None = option(
        None, "Compute each block again in the backward pass, to save memory; if not set, when nothing else fits."
    )
    attention: Literal["auto", "plain", "cudnn", "splash"] = option(
        "auto", "The kernel. One that cannot run is an error."
    )
    workers: int | None = option(
        None, "Processes that make batches, or 0 for a thread; by the devices if not set.", least=0, most=64
    )
    profile: bool = option(False, "Trace a few steps into OUT/tensorboard.")
    seed: int = option(0, "Of the first weights, the order of the data and dropout.", least=0, below=2**32)
    log_every: int = option(50, "Steps between lines of metrics.", least=1)
    eval_every: int = option(1000, "Steps between validations. Each also saves a checkpoint.", least=1)
    checkpoint_every: int = option(250, "Steps between checkpoints.", least=1)
    keep: int = option(1, "How many of the latest checkpoints to keep, beside the best.", least=1)
    patience: int | None = option(None, "Stop after this many validations in a row with no better score.", least=1)
    best_metric: str = option("loss", "The validation metric that picks the best checkpoint.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fsdp and self.pmap:
            raise UserError("--pmap keeps the whole state on each device, so it cannot go with --fsdp")
        if not isinstance(self.trainable, str | None):
            raise UserError(f"--trainable must be a regular expression in a string, not {self.trainable!r}")
        try:
            re.compile(self.trainable or "")
        except re.error as error:
            raise UserError(f"--trainable must be a regular expression, not {self.trainable!r}: {error}") from None
        given = [flag(name) for name in BUDGETS if getattr(self, name) is not None]
        if len(given) != 1:
            raise UserError(f"give one of --steps, --epochs and --minutes, not {' and '.join(given) or 'none'}")

    @property
    def best_name(self) -> str:
        return self.best_metric.removeprefix("-")

    @property
    def lower_is_better(self) -> bool:
        return self.best_metric.startswith("-") or self.best_metric.endswith("loss")

    def updated(self, options: Mapping[str, Any]) -> Self:
        """A budget among the options takes the place of this config's, and so does a layout."""
        if options.get("fsdp") or options.get("pmap"):
            options = {"fsdp": False, "pmap": False, **options}
        budgets = {name: options[name] for name in BUDGETS if options.get(name) is not None}
        others = {name: value for name, value in options.items() if name not in BUDGETS}
        return super().updated(others | (dict.fromkeys(BUDGETS) | budgets if budgets else {}))


@dataclass(frozen=True, kw_only=True)
class SparseConfig(TrainingConfig):
    """For tables of which a batch reads a few rows, as word vectors are."""

    optimizer: Literal["adagrad", "sgd"] = option("adagrad", "Both keep one sum of squares for each row.")  # type: ignore[assignment]
    dtype: Literal["float32"] = option("float32", "There are no large products to gain from less.")
