"""Shows which tokens a classifier's answer depends on most: python saliency.py RUN TEXT."""

import sys

import jax
import numpy as np

import tfm

run, text = sys.argv[1:]
model = tfm.load(run)
tokenizer = model.tokenizer
ids = tokenizer.add_special_tokens(tokenizer.encode(text)).ids
tokens = tfm.Tokens.pad([ids])
best = int(model.logits(model.params, tokens)[0].argmax())


def log_probability(vectors):
    logits = model.logits(model.params, tokens.with_vectors(vectors))
    return jax.nn.log_softmax(logits)[0, best]


vectors = model.params["params"]["embedding"]["table"][tokens.ids]
saliency = np.linalg.norm(jax.grad(log_probability)(vectors)[0], axis=-1)
print(model.labels[best])
for piece, value in zip(tokenizer.pieces(ids), saliency / saliency.max(), strict=True):
    print(f"{piece:>12} {value:.2f} {'#' * round(30 * value)}")
