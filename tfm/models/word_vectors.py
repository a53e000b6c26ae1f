"""A vector for each word, whatever stands around it; and the losses that word2vec and GloVe learn them by."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from tfm.config import Config, option
from tfm.layers.dropout import Seeds
from tfm.layers.embedding import look_up
from tfm.layers.linear import einsum
from tfm.layers.operations import PLAIN, Operations
from tfm.layers.pooling import summarised_at
from tfm.tokens import Tokens


@dataclass(frozen=True, kw_only=True)
class VectorsConfig(Config):
    vocab_size: int = option(400_000, "The most words.", least=3)
    width: int = option(100, "Size of a vector.", least=1)
    dropout: float = option(0.0, "Of a head that is fine-tuned on the vectors.", least=0, below=1)

    layers = 0


class Vectors(nn.Module):
    """Id 0, an unknown word, gives zeros."""

    config: VectorsConfig
    dtype: DTypeLike = jnp.float32
    operations: Operations = PLAIN  # for a head on it

    summary_activation = "relu"

    @nn.compact
    def __call__(self, tokens: Tokens) -> Float[Array, "batch length width"]:
        shape = self.config.vocab_size, self.config.width
        table = self.param("embedding", lambda key: {"table": nn.initializers.normal(0.1)(key, shape)})["table"]
        return look_up(table, tokens.ids, "word id") * (tokens.ids > 0)[..., None]

    def features(self, tokens: Tokens, type_ids: Array, seeds: Seeds | None, indices: Array) -> Array:
        return summarised_at(self(tokens), tokens, indices, self.counted(tokens))

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (self.config.width,)

    @nn.nowrap
    def init_body(self, key: Array) -> dict[str, Any]:
        return {"params": self.init(key, Tokens.pad([[0]]))["params"]}

    @nn.nowrap
    def layer_states(self, params: Any, tokens: Tokens) -> list[Any]:
        return [self.apply(params, tokens)]

    @nn.nowrap
    def counted(self, tokens: Tokens) -> Bool[Array, "batch length"]:
        return tokens.ids > 0


def skip_gram_loss(
    words: Float[Array, "batch length width"],
    contexts: Float[Array, "batch length width"],
    noise: Float[Array, "batch samples width"],
    near: Bool[Array, "batch length length"],
    negatives: int,
) -> Float[Array, ""]:
    """Equation 4 of Mikolov et al. 2013, summed over the pairs that are `near`.

    The pairs of a row share its noise words, each of which so counts for a part of a pair's `negatives`.
    """
    seen = nn.softplus(-einsum("bid,bjd->bij", words, contexts))
    return jnp.sum(seen * near) + jnp.sum(near.sum(axis=-1) * _noise_loss(words, noise, negatives))


def cbow_loss(words: Array, contexts: Array, noise: Array, near: Array, negatives: int) -> Float[Array, ""]:
    """The same, with the mean of a word's neighbours predicting it."""
    counts = near.sum(axis=-1)
    means = einsum("bij,bjd->bid", near / jnp.maximum(counts, 1)[..., None], words)
    return jnp.sum(
        (counts > 0) * (nn.softplus(-jnp.sum(means * contexts, axis=-1)) + _noise_loss(means, noise, negatives))
    )


def _noise_loss(x: Array, noise: Array, negatives: int) -> Float[Array, "batch length"]:
    return negatives * nn.softplus(einsum("bid,bkd->bik", x, noise)).mean(axis=-1)


def glove_logs(
    words: Float[Array, "*cells width+1"], contexts: Float[Array, "*cells width+1"]
) -> Float[Array, "*cells"]:
    """The logarithm of a count, as GloVe predicts it. A vector's last number is its bias."""
    return jnp.sum(words[..., :-1] * contexts[..., :-1], axis=-1) + words[..., -1] + contexts[..., -1]


def glove_loss(words: Array, contexts: Array, counts: Float[Array, "*cells"], full_count: float) -> Float[Array, ""]:
    """Equations 8 and 9 of Pennington et al. 2014. A count of 0 weighs nothing."""
    weights = jnp.minimum(counts / full_count, 1) ** 0.75
    return jnp.sum(weights * jnp.square(glove_logs(words, contexts) - jnp.log(jnp.where(counts > 0, counts, 1))))
