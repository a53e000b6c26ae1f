"""Fine-tunes only adapters (Houlsby et al. 2019) and a head: python adapters.py MODEL TRAIN.csv OUT."""

import sys

import flax.linen as nn

import tfm


class Adapter(nn.Module):
    bottleneck: int = 16

    @nn.compact
    def __call__(self, x):
        """Its second layer starts at zero, so the model starts as it was."""
        hidden = nn.gelu(nn.Dense(self.bottleneck)(x))
        return x + nn.Dense(x.shape[-1], kernel_init=nn.initializers.zeros)(hidden)


class Adapted(tfm.Block):
    def self_attention_sublayer(self, x, context, cache):
        y, keys_and_values = super().self_attention_sublayer(x, context, cache)
        return Adapter(name="attention_adapter")(y), keys_and_values

    def feed_forward_sublayer(self, x, context):
        return Adapter(name="feed_forward_adapter")(super().feed_forward_sublayer(x, context))


model, train, out = sys.argv[1:]
tuned = tfm.finetune("classify", model, train, block=Adapted, trainable="adapter|^head/", learning_rate=2e-3, out=out)
