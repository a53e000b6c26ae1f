"""What the translator, BERT and GPT share."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from tfm.layers.attention import Attend, attend
from tfm.layers.block import Block
from tfm.layers.config import TransformerConfig
from tfm.layers.embedding import Embedding
from tfm.layers.operations import PLAIN, Operations
from tfm.layers.stack import Stack


class Transformer(nn.Module):
    """The fields of a model, and the parts that they make. Dropout is on when `seeds`, one for each row, are given."""

    config: TransformerConfig
    dtype: DTypeLike = jnp.float32
    attend: Attend = attend
    block: type[Block] = Block
    remat: bool = False
    operations: Operations = PLAIN

    @nn.nowrap
    def make_embedding(self, scale: float = 1.0) -> Embedding:
        return Embedding(self.config, self.dtype, self.operations, scale)

    @nn.nowrap
    def make_stack(self, depth: int, causal: bool) -> Stack:
        return Stack(self.config, depth, causal, self.dtype, self.attend, self.block, self.remat, self.operations)
