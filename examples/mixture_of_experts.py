"""Pretrains a BERT with a Switch feed-forward (Fedus et al. 2022): python mixture_of_experts.py TEXT STEPS OUT."""

import sys

import flax.linen as nn
import jax.numpy as jnp

import tfm

EXPERTS, BALANCE = 4, 0.01


class Switch(tfm.Block):
    def feed_forward_sublayer(self, x, context):
        """A token takes the output of its likeliest expert. To keep this short, every expert computes every token."""
        probabilities = nn.softmax(nn.Dense(EXPERTS, name="router")(x))
        chosen = nn.one_hot(probabilities.argmax(axis=-1), EXPERTS)

        real = context.mask.query_segments[..., None] > 0
        load = (chosen * real).sum(axis=1, keepdims=True) / jnp.maximum(real.sum(axis=1, keepdims=True), 1)
        self.sow("losses", "balance", BALANCE * EXPERTS * (load * probabilities).sum(axis=-1))

        y = 0
        for n in range(EXPERTS):
            hidden = nn.relu(nn.Dense(self.config.ffn_width, name=f"expand_{n}")(x))
            output = nn.Dense(self.config.width, name=f"contract_{n}")(hidden)
            y += (chosen * probabilities)[..., n, None] * output
        return y


text, steps, out = sys.argv[1:]
bert = tfm.pretrain("bert", text, block=Switch, steps=int(steps), out=out)
