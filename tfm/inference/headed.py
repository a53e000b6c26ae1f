"""A backbone with a head on it, as a pure function."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfm.data.datasets.windows import WindowBatch
from tfm.errors import UserError
from tfm.inference.network import HeadShape
from tfm.layers.dropout import Seeds
from tfm.layers.pooling import gather, segment_means
from tfm.models.heads import HEAD, Backbone, Head, MeanHead, Projection, make_head
from tfm.runtime.devices import Params
from tfm.tokens import Tokens

Logits = Float[Array, "batch indices outputs"]


class Headed(NamedTuple):
    backbone: Backbone
    head: Head | MeanHead | Projection
    pools: bool  # the head reads the mean of a segment's states, in place of the state at an index

    @classmethod
    def of(cls, backbone: Backbone, shape: HeadShape) -> "Headed":
        if shape.kind == "vector":
            return cls(backbone, Projection(shape.layers), pools=shape.pooling == "mean")
        if shape.pooling == "mean":
            return cls(backbone, MeanHead(shape.outputs), pools=True)
        pools = shape.kind == "text" and getattr(backbone.config, "summary", None) == "mean"
        return cls(backbone, make_head(backbone, shape.kind, shape.outputs), pools)

    def __call__(self, params: Params, batch: WindowBatch) -> Logits:
        return self.at(params, batch.tokens, batch.type_ids, None, batch.indices)

    def at(self, params: Params, tokens: Tokens, type_ids: Any, seeds: Seeds | None, indices: Any) -> Logits:
        x = self.features(self.backbone.bind(params), tokens, type_ids, seeds, indices)
        return self.logits(params, x, seeds)

    def of_rows(
        self, params: Params, tokens: Tokens, type_ids: Any, seeds: Seeds | None, summary: str | None
    ) -> Float[Array, "batch *length outputs"]:
        """Of rows that each hold one text: at each token, or else at the "first" or the "last" as its `summary`."""
        if not isinstance(tokens.segment_ids, jax.core.Tracer) and np.max(tokens.segment_ids) > 1:
            raise UserError("logits takes one text in each row, as Tokens.pad lays them out")
        valid = jnp.asarray(tokens.segment_ids) > 0
        indices = jnp.broadcast_to(jnp.arange(valid.shape[1]), valid.shape)
        if summary:
            last = valid.sum(axis=1, keepdims=True) - 1
            indices = jnp.zeros_like(last) if summary == "first" else last
        type_ids = jnp.zeros(valid.shape, jnp.int32) if type_ids is None else type_ids
        logits = self.at(params, tokens, type_ids, seeds, indices)
        return logits[:, 0] if summary else logits

    def features(self, bound: Backbone, tokens: Tokens, type_ids: Any, seeds: Seeds | None, indices: Any) -> Array:
        """What the head reads of the backbone, which is `bound` to its weights."""
        if not self.pools:
            return bound.features(tokens, type_ids, seeds, indices)
        segments = jnp.asarray(tokens.segment_ids)
        everywhere = jnp.broadcast_to(jnp.arange(segments.shape[1]), segments.shape)
        states = bound.features(tokens, type_ids, seeds, everywhere)
        return segment_means(states, segments, gather(segments, indices))

    def logits(self, params: Params, features: Array, seeds: Seeds | None = None) -> Logits:
        return jnp.asarray(self.head.apply({"params": head_of(params)}, features, seeds))

    def init(self, key: Array) -> Params:
        body, head = jax.random.split(key)
        return with_head(self.backbone.init_body(body), self.init_head(head))

    def init_head(self, key: Array) -> Params:
        return self.head.init(key, jnp.zeros((1, 1, *self.backbone.feature_shape))).get("params", {})


def head_of(params: Params) -> Params:
    """A head that only pools has no parameters."""
    return params["params"].get(HEAD, {})


def with_head(params: Params, head: Params) -> Params:
    """In place of any that they have."""
    body = {name: part for name, part in params["params"].items() if name != HEAD}
    return {"params": body | ({HEAD: head} if head else {})}
