"""Reads the attention weights out of a model, for one text."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from tfm.errors import UserError
from tfm.inference.buckets import Buckets
from tfm.tokens import Tokens
from tfm.viz.attention import Attention, require_showable

if TYPE_CHECKING:
    from tfm.runtime.devices import Params


def stack_attention(
    module: Any, params: Params, tokenizer: Any, length: int, text: str, second: str | None = None
) -> Attention:
    """Of a model with one stack, on a text or a pair. `length` is the most tokens that it takes."""
    config, texts = module.config, [encode(tokenizer.encode_all, text)]
    if second is not None:
        texts.append(encode(tokenizer.encode_all, second, "second text"))
    segment = tokenizer.add_special_tokens(*texts)
    size, pieces = len(segment.ids), tokenizer.pieces(segment.ids)
    require_showable([(config.layers, config.heads, size, size)])
    require_length(segment.ids, length)
    tokens = padded(segment.ids, length)
    inputs = tokens, padded(segment.type_ids, length).ids, None, tokens.positions
    _, collections = module.apply(params, *inputs, method="features", mutable="intermediates")
    ((kind, sown),) = collections["intermediates"].items()
    return Attention(
        {kind: stack_weights(sown, "self_attention", config.layers, size, size)}, {kind: pieces}, {kind: pieces}
    )


def stack_weights(
    sown: Mapping[str, Any], sublayer: str, layers: int, queries: int, keys: int
) -> Float[np.ndarray, "layers heads queries keys"]:
    """From the intermediates of a stack that ran on one row, less its padding."""
    calls = [sown.get(f"layer_{layer}", {}).get(sublayer, {}).get("weights", ()) for layer in range(layers)]
    if any(len(weights) != 1 for weights in calls):
        raise UserError(
            f"this model's block does not call its {sublayer} exactly once; "
            "read its weights with module.apply(..., mutable='intermediates')"
        )
    return np.stack([np.asarray(weights)[0, :, :queries, :keys] for (weights,) in calls])


def encode(encode_all: Callable[[list[str]], list[list[int]]], text: str, name: str = "text") -> list[int]:
    if not isinstance(text, str):
        raise UserError(f"the {name} must be one string, not a {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"the {name} is not valid Unicode; give it as UTF-8") from None
    if not (ids := encode_all([text.strip()])[0]):
        raise UserError(f"the {name} is empty; give a few words")
    return ids


def require_length(ids: Sequence[int], length: int, name: str = "text") -> None:
    if len(ids) > length:
        raise UserError(f"the {name} has {len(ids):,} tokens, and this model takes {length} at once; shorten it")


def padded(ids: Sequence[int], length: int) -> Tokens:
    """One row, in one of the few lengths that inference compiles for."""
    return Tokens.pad([ids], Buckets(length).fitting(len(ids)))
