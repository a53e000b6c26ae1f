"""The functions that a module computes with. They are the plain ones, unless a caller passes in faster twins."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxtyping import Array

from tfm.layers.attention import Attend, attend
from tfm.layers.convolution import HighestResponses, highest_responses
from tfm.layers.feed_forward import Activate, FeedForward, activate
from tfm.layers.linear import Affine, affine
from tfm.layers.loss import VocabularyLoss, vocabulary_loss
from tfm.layers.norm import AddAndNorm, Normalise, add_and_norm, layer_norm
from tfm.layers.pooling import states_at


@dataclass(frozen=True)
class Operations:
    attend: Attend = attend
    affine: Affine = affine
    layer_norm: Normalise = layer_norm
    add_and_norm: AddAndNorm = add_and_norm
    activate: Activate = activate
    feed_forward: type[FeedForward] = FeedForward
    vocabulary_loss: VocabularyLoss = vocabulary_loss
    states_at: Callable[..., Array] = states_at
    highest_responses: HighestResponses = highest_responses
    low_precision_states: bool = False  # a stack keeps its states in the model's `dtype`, and not in float32


PLAIN = Operations()
