"""The head that fine-tuning puts on a backbone, and all that it knows of one."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfm.layers.config import TransformerConfig
from tfm.layers.dropout import Seeds, dropout
from tfm.layers.feed_forward import activate
from tfm.layers.linear import Linear, einsum
from tfm.layers.norm import make_norm
from tfm.layers.operations import PLAIN, Operations
from tfm.tokens import Tokens

HEAD = "head"  # its key among the backbone's parameters
TABLE = ("embedding", "table")  # where a backbone keeps its `vocab_size` token embeddings
Kind = Literal["text", "token", "span", "vector"]  # what a head gives its outputs for; the last is a text's embedding


class Backbone(Protocol):
    """A Linen module that turns tokens into states. Its config has `vocab_size`, `width`, `layers` and `dropout`.

    It may also have `counted(tokens)`, the tokens that make a text's mean, and `features_and_loss`, as GPT has.
    """

    config: Any
    dtype: DTypeLike
    operations: Operations

    @property
    def summary_activation(self) -> str | None:
        """Of the hidden layer in a head for whole texts, or None if such a head has none."""

    @property
    def feature_shape(self) -> tuple[int, ...]:
        """Of one token."""

    def features(
        self,
        tokens: Tokens,
        type_ids: Int[Array, "batch length"],
        seeds: Seeds | None,
        indices: Int[Array, "batch indices"],
    ) -> Float[Array, "batch indices ..."]:
        """What a head reads."""

    def init_body(self, key: Array) -> dict[str, Any]:
        """The parameters that `features` uses."""

    def layer_states(self, params: Any, tokens: Tokens) -> Sequence[Float[Array, "batch length width"]]:
        """The embeddings, and then each layer's output."""

    def apply(self, *arguments: Any, **options: Any) -> Any: ...

    def bind(self, *arguments: Any, **options: Any) -> Any: ...

    def clone(self, *, config: Any = ..., operations: Operations = ...) -> "Backbone": ...


class Head(nn.Module):
    """A linear layer; with an `activation`, a hidden layer before it. Given several layers, it learns their weights."""

    outputs: int
    activation: str | None = None
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32
    operations: Operations = PLAIN
    transform: TransformerConfig | None = None  # the hidden layer has this model's biases, and its norm after it

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch indices *layers width"], seeds: Seeds | None = None
    ) -> Float[Array, "batch indices outputs"]:
        if x.ndim == 4:  # equation 1 of Peters et al. 2018, with each layer normalised
            weights = nn.softmax(self.param("layer_weights", nn.initializers.zeros, (x.shape[2],)))
            x = self.param("scale", nn.initializers.ones, ()) * einsum("l,bplw->bpw", weights, nn.standardize(x))
        if self.activation:
            use_bias = not self.transform or self.transform.biases
            x = Linear(x.shape[-1], self.dtype, self.operations, use_bias=use_bias, name="hidden")(x)
            x = activate(self.activation, x)
        if self.transform:
            x = make_norm(self.transform, name="norm")(x)
        x = dropout(x, self.dropout, seeds, (HEAD,))
        return Linear(self.outputs, jnp.float32, self.operations, stddev=0.02, name="output")(x)


def make_head(backbone: Backbone, kind: Kind, outputs: int) -> Head:
    config = backbone.config
    transform = config if getattr(config, "transform_in_heads", False) else None
    activation = backbone.summary_activation if kind == "text" or transform else None
    return Head(outputs, activation, config.dropout, backbone.dtype, backbone.operations, transform)


class MeanHead(nn.Module):
    """A linear layer on the mean of a text's states, standardised."""

    outputs: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch indices width"], seeds: Seeds | None = None
    ) -> Float[Array, "batch indices outputs"]:
        x = nn.standardize(x.astype(jnp.float32), epsilon=1e-12)
        return Linear(self.outputs, stddev=0.02, name="output")(x)


class Projection(nn.Module):
    """The layers that may follow a sentence's pooled vector: the size of each, its activation and if it has a bias."""

    layers: tuple[tuple[int, str | None, bool], ...]

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"], seeds: Seeds | None = None) -> Float[Array, "*batch features"]:
        for n, (features, activation, use_bias) in enumerate(self.layers):
            x = Linear(features, use_bias=use_bias, name=f"layer_{n}")(x)
            if activation:
                x = activate(activation, x)
        return x
