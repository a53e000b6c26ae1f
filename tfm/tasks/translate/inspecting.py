"""Looks inside a translator, on one text: at its attention, and at the steps of its search."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tfm.data.tokenizers.protocol import TranslatorTokenizer
from tfm.inference.attention import encode, padded, require_length, stack_weights
from tfm.tasks.translate.network import SearchConfig, SearchNetwork
from tfm.tasks.translate.segmenting import Segmenter
from tfm.tasks.translate.translations import best_ids
from tfm.viz.attention import Attention, require_showable

if TYPE_CHECKING:
    from tfm.models.seq2seq import Seq2Seq
    from tfm.runtime.devices import Params


def source_ids(segmenter: Segmenter, text: str, prefix: str | None = None) -> list[int]:
    """Of a text that is read whole."""
    tokenizer = segmenter.tokenizer
    ids = [*segmenter.opening(prefix), *encode(tokenizer.encode_all, text), tokenizer.end_id]
    require_length(ids, segmenter.limits.longest_source)
    return ids


def target_ids(network: SearchNetwork, source: list[int], target: str | None) -> list[int]:
    """With no `target`, the very ids that the search chose: its text, encoded again, might be split otherwise."""
    if target is None:
        (found,) = network.search([source], SearchConfig())
        return list(best_ids(found))
    ids = [*encode(network.tokenizer.encode_targets, target, "target"), network.tokenizer.end_id]
    require_length(ids, network.config.max_length, "target")
    return ids


def explore(
    network: SearchNetwork, source: list[int], config: SearchConfig
) -> tuple[dict[tuple[int, ...], float], tuple[int, ...]]:
    """The log-probability of each hypothesis that the search keeps at any step, and the one that it returns."""
    compiled = network.in_jax("show the steps of its search")
    steps = compiled.searcher.watched(compiled.params, source, config)
    log_probs = {
        tuple(ids[:length].tolist()): float(each[:length].sum())
        for hypotheses in steps
        for ids, each, longest, score, _ in zip(*hypotheses, strict=True)
        for length in range(1, longest + 1)
        if np.isfinite(score)
    }
    return log_probs, best_ids(steps[-1])


def translation_attention(
    module: Seq2Seq, params: Params, tokenizer: TranslatorTokenizer, source: list[int], target: list[int]
) -> Attention:
    """Of the decoder as it writes the ids of `target`, each after reading those before it.

    A query of cross attention is named for the token that it writes, which is what it searches the source for.
    """
    config, read = module.config, [tokenizer.start_id, *target[:-1]]
    depth = config.decoder_depth
    kinds = {
        "encoder": ("encoder", "self_attention", config.layers, source, source),
        "decoder": ("decoder", "self_attention", depth, read, read),
        "cross": ("decoder", "cross_attention", depth, target, source),
    }
    require_showable([(layers, config.heads, len(q), len(k)) for *_, layers, q, k in kinds.values()])
    inputs = padded(source, config.max_length), padded(read, config.max_length)
    _, sown = module.apply(params, *inputs, mutable="intermediates")
    weights, queries, keys = {}, {}, {}
    for kind, (stack, sublayer, layers, q, k) in kinds.items():
        weights[kind] = stack_weights(sown["intermediates"][stack], sublayer, layers, len(q), len(k))
        queries[kind], keys[kind] = tokenizer.pieces(q), tokenizer.pieces(k)
    return Attention(weights, queries, keys)
