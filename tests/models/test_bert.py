import math

import jax
import numpy as np
import pytest

import tfm
from tests.toy import assert_close, random_encoder
from tfm.models.bert import init_bert


def count(preset, heads):
    shapes = jax.eval_shape(lambda: init_bert(tfm.Bert(tfm.BertConfig.preset(preset)), jax.random.key(0), heads))
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes))


def test_parameter_counts_are_the_published_ones():
    assert count("base", ("pooler",)) == 109_482_240
    assert count("large", ("pooler",)) == 335_141_888
    assert count("tiny", ("pooler", "masked_lm", "next_sentence")) <= 4_400_000  # BERT-Tiny has so many


@pytest.mark.parametrize("positions", ["learned", "rope"])
def test_packed_equals_unpacked_and_attention_goes_both_ways(tmp_path, positions):
    encoder = random_encoder(tmp_path, positions=positions)
    apply = jax.jit(lambda tokens: encoder.module.apply(encoder.params, tokens, 1 * (tokens.positions > 1)))
    sequences = [[2, 9, 3, 11, 3], [2, 12, 3], [2, 9, 3, 20, 3]]
    packed, padded = tfm.Tokens.pack([sequences], 16), tfm.Tokens.pad(sequences)
    states = np.asarray(apply(padded))
    assert_close(np.asarray(apply(packed))[packed.segment_ids > 0], states[padded.segment_ids > 0])
    assert np.abs(states[0, 0] - states[2, 0]).max() > 1e-3
