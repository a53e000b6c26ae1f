from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tfm
from tests.toy import assert_close, random_encoder
from tfm.kernels import cpu_attention
from tfm.kernels.tiled_attention import TiledMask, tiled_attend
from tfm.layers.attention import Mask
from tfm.runs.spec import TextLimits

TILE = 8
# Packed examples that cross tiles, padding, a row of one example, and an empty row. No length is a multiple of a tile.
PACKED = np.repeat([[1, 2, 3, 0], [1, 1, 1, 1], [0, 0, 0, 0]], [3, 14, 9, 11], axis=1)
SOURCES = np.repeat([[1, 2, 3], [1, 1, 0], [0, 0, 0]], [10, 2, 9], axis=1)
MASKS = {
    "packed": Mask(PACKED, PACKED),
    "causal": Mask(PACKED, PACKED, causal=True),
    "local": Mask(PACKED, PACKED, window=3),
    "local and causal": Mask(PACKED, PACKED, causal=True, window=9),
    "cross": Mask(PACKED, SOURCES),
    "cached": Mask(PACKED[:, 13:], PACKED, causal=True, offset=13),
}


def drawn(mask, dtype=np.float32):
    rng = np.random.default_rng(0)
    sides = mask.query_segments, mask.key_segments, mask.key_segments
    return [(3 * rng.normal(size=(*side.shape, 2, 4))).astype(dtype) for side in sides]


def with_gradients(attend, mask, q, k, v):
    is_real = (mask.query_segments > 0)[..., None, None]
    result, pull = jax.vjp(lambda *qkv: attend(*qkv, mask) * is_real, q, k, v)
    return result, pull(jnp.cos(q).astype(jnp.float32))


def tiled(q, k, v, mask):
    return tiled_attend(q, k, v, mask, TILE)


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_tiles_equal_plain_attention_with_its_gradients(mask):
    found, expected = (jax.jit(with_gradients, static_argnums=0)(f, mask, *drawn(mask)) for f in (tiled, tfm.attend))
    assert_close(found, expected)


def test_bfloat16_is_within_its_rounding():
    mask = MASKS["packed"]
    rounded = drawn(mask, jnp.bfloat16)
    found = with_gradients(tiled, mask, *rounded)
    expected = with_gradients(tfm.attend, mask, *map(np.float32, rounded))
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.abs(np.float32(x) - y).max() < 0.03 * np.abs(y).max()


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_exactly_the_tiles_in_which_a_real_query_sees_nothing_are_skipped(mask):
    seen = np.array(mask.dense()[:, 0] & (mask.query_segments > 0)[..., None])
    seen = np.pad(seen, [(0, 0), (0, -seen.shape[1] % TILE), (0, -seen.shape[2] % TILE)])
    needed = seen.reshape(len(seen), -1, TILE, seen.shape[2] // TILE, TILE).any(axis=(2, 4))
    tiles = TiledMask.of(mask, TILE)
    assert np.maximum(tiles.end - tiles.first, 0).tolist() == needed.sum(axis=-1).ravel().tolist()


def test_memory_on_a_cpu_grows_in_step_with_the_length():
    def working_bytes(length):
        x, segments = np.zeros((1, length, 2, 16), np.float32), np.ones((1, length), np.int32)
        step = jax.jit(lambda *arguments: with_gradients(cpu_attention.cpu_attend, *arguments))
        return step.lower(Mask(segments, segments), x, x, x).compile().memory_analysis().temp_size_in_bytes

    assert working_bytes(8192) < 2.2 * working_bytes(4096) < 4096**2


def test_a_loaded_model_takes_long_rows_in_tiles_and_gives_the_same_vectors(tmp_path, monkeypatch):
    short = random_encoder(tmp_path, positions="rope", local_window=20, max_length=1024)
    encoder = short.with_network(replace(short.network, limits=TextLimits(1024)))
    line, tiles = "ant oak rain " * 200, []
    monkeypatch.setattr(cpu_attention, "tiled_attend", lambda *x: tiles.append(x[-1]) or tiled_attend(*x))
    found, _ = encoder.embed([line, "red fog"])
    tokens = tfm.Tokens.pad([encoder.tokenizer.add_special_tokens(encoder.tokenizer.encode(line)).ids])
    assert tiles
    assert_close(found, encoder.module.apply(encoder.params, tokens)[0].mean(axis=0))
