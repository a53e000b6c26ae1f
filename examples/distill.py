"""Teaches a small classifier a larger one's probabilities: python distill.py TEACHER STUDENT TEXTS OUT.

Both are fine-tuned BERTs with the same labels. The texts, one a line, need no labels.
"""

import sys

import jax
import optax

import tfm

TEMPERATURE, LENGTH = 2, 64  # both models read only the start of a longer text
teacher, student = map(tfm.load, sys.argv[1:3])
assert teacher.labels == student.labels


def row(model, text):
    tokenizer = model.tokenizer
    length = min(LENGTH, model.module.config.max_length)
    ids = tokenizer.add_special_tokens(tokenizer.encode(text)[: length - 2]).ids
    return jax.tree.map(lambda x: x[0], tfm.Tokens.pad([ids], length))


def loss(params, batch, seeds):
    wanted = jax.nn.softmax(teacher.logits(teacher.params, batch["teacher"]) / TEMPERATURE)
    found = jax.nn.log_softmax(student.logits(params, batch["student"], seeds=seeds) / TEMPERATURE)
    agrees = found.argmax(axis=-1) == wanted.argmax(axis=-1)
    ones = jax.numpy.ones(len(agrees))
    return {"loss": (TEMPERATURE**2 * optax.kl_divergence(found, wanted), ones), "agreement": (100 * agrees, ones)}


with open(sys.argv[3], encoding="utf-8") as texts:
    examples = [{"teacher": row(teacher, text), "student": row(student, text)} for text in texts if text.strip()]
held_out = len(examples) // 20 + 1
params = tfm.fit(loss, student.params, examples[held_out:], examples[:held_out], epochs=3, learning_rate=3e-4)
student.with_params(params).save(sys.argv[4])
