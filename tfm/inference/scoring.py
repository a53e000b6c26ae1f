"""The log-probability that a model gives to each token of a text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tfm.data.chunks import chunked_by_size
from tfm.data.datasets.buckets import length_buckets
from tfm.data.datasets.windows import Window, WindowBatch, sliding
from tfm.data.tokenizers.protocol import Segment
from tfm.errors import UserError
from tfm.inference.batching import ByRows, Start, require_batch_size, run_windows
from tfm.layers.pooling import gather
from tfm.models.bert import Bert
from tfm.models.gpt import Gpt
from tfm.models.seq2seq import Seq2Seq
from tfm.runtime.devices import Params, replicated
from tfm.tokens import Tokens

Score = dict[str, Any]  # "log_probability" and "tokens"
LOGITS_AT_ONCE = 256  # positions, on each device
TOKENS_AT_ONCE = 2**20  # of windows. BERT reads a text once for each of its tokens
FEW_WINDOWS = 64  # go one row at a time, or a line from a pipe would often wait for a new shape to compile


def as_score(log_probability: float, tokens: int) -> Score:
    if np.isnan(log_probability):
        raise UserError("the model gives no finite probabilities; its weights are broken")
    return {"log_probability": float(log_probability), "tokens": int(tokens)}


def score_windows(function: Start, params: Params, texts: Sequence[Iterable[Window]], batch_size: int) -> list[Score]:
    """`function` gives a log-probability at each index of a window, and a text has the sum over its windows."""
    require_batch_size(batch_size)
    sums, counts = np.zeros(len(texts)), np.zeros(len(texts), int)
    numbered = ((number, window) for number, windows in enumerate(texts) for window in windows)
    for chunk in chunked_by_size(numbered, lambda item: len(item[1].segments[0].ids), TOKENS_AT_ONCE):
        numbers, windows = zip(*chunk, strict=True)
        size = 1 if len(windows) <= FEW_WINDOWS else batch_size
        for number, found in zip(numbers, run_windows(function, params, windows, size), strict=True):
            sums[number] += found.sum(dtype=np.float64)
            counts[number] += len(found)
    return list(map(as_score, sums, counts))


@partial(ByRows, fixed=2)
def masked_log_probabilities(
    module: Bert, mask_id: int, params: Params, batch: WindowBatch
) -> Float[Array, "batch indices"]:
    """Of the tokens at the indices, with those tokens masked."""
    ids = batch.tokens.ids
    is_chosen = (batch.indices[..., None] == jnp.arange(ids.shape[1])) & batch.valid[..., None]
    masked = batch.tokens._replace(ids=jnp.where(is_chosen.any(axis=1), mask_id, ids))
    states = module.bind(params).features(masked, jnp.asarray(batch.type_ids), None, batch.indices)
    return _of_labels(partial(module.apply, params, method="token_logits"), states, gather(ids, batch.indices))


def causal_windows(ids: list[int], start_id: int, length: int) -> Iterator[Window]:
    """Each token is predicted once. After the first window, it has half a window or more before it."""
    ids, done = [start_id, *ids], 1
    for span in sliding(len(ids), length, length // 2):
        if done < span.stop:
            segment = Segment(ids[span.start : span.stop], [0] * len(span), [0], summary=0)
            yield Window([segment], np.arange(done, span.stop) - span.start)
        done = span.stop


@partial(ByRows, fixed=1)
def causal_log_probabilities(module: Gpt, params: Params, batch: WindowBatch) -> Float[Array, "batch indices"]:
    """Of the tokens at the indices, each from the state before it."""
    states = gather(module.bind(params).decode(batch.tokens), batch.indices - 1)
    logits = partial(module.apply, params, method=lambda model, x: model.embedding.logits(x))
    return _of_labels(logits, states, gather(batch.tokens.ids, batch.indices))


def score_translations(
    module: Seq2Seq, params: Params, pairs: Sequence[tuple[list[int], list[int]]], start_id: int, batch_size: int
) -> list[Score]:
    """Each pair is the ids of a source and of its target, with their end tokens."""
    require_batch_size(batch_size)
    params, sums = replicated(params), np.zeros(len(pairs))
    longer = [max(pair, key=len) for pair in pairs]
    for members, like in length_buckets(longer, batch_size * jax.local_device_count(), module.config.max_length):
        rows, length = like.ids.shape
        chosen = [pairs[member] for member in members] + [([], [])] * (rows - len(members))
        source, labels = (Tokens.pad(side, length) for side in zip(*chosen, strict=True))
        found = _target_log_probabilities(module, start_id, params, (source, labels))
        sums[members] = np.where(labels.segment_ids > 0, found, 0)[: len(members)].sum(axis=1, dtype=np.float64)
    return [as_score(total, len(target)) for total, (_, target) in zip(sums, pairs, strict=True)]


@partial(ByRows, fixed=2)
def _target_log_probabilities(
    module: Seq2Seq, start_id: int, params: Params, rows: tuple[Tokens, Tokens]
) -> Float[Array, "batch length"]:
    source, labels = rows
    model = module.bind(params)
    shifted = jnp.pad(labels.ids[:, :-1], ((0, 0), (1, 0)), constant_values=start_id)
    states = model.decode(labels._replace(ids=shifted), model.encode(source))
    return _of_labels(partial(module.apply, params, method="logits"), states, labels.ids)


def _of_labels(
    logits: Callable[[Array], Any], states: Float[Array, "batch length width"], labels: Int[Array, "batch length"]
) -> Float[Array, "batch length"]:
    def of_one(position: tuple[Array, Array]) -> Array:
        state, label = position
        return jax.nn.log_softmax(logits(state))[label]

    positions = states.reshape(labels.size, -1), labels.ravel()
    return jax.lax.map(of_one, positions, batch_size=LOGITS_AT_ONCE).reshape(labels.shape)
