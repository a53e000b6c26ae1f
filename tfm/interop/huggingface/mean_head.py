"""A classifier of the mean of a text's states, as one of transformers' classes, which read only the first token.

The export has one more block. Its attention is even, so it adds the mean to each state, and so heavily that its norm
leaves only that. The head's hidden layer then passes it on, in a range where its activation is straight.
"""

import math
from typing import Any

import jax
import numpy as np

from tfm.interop.huggingface.heads import PublishedHead
from tfm.interop.huggingface.layout import Published
from tfm.models.bert import Bert
from tfm.runtime.devices import Params

# Powers of two, which lose no digits. The states shrink, so that the mean outweighs them and still fits in float16.
SMALL, LARGE = 2.0**-10, 2.0**9
HUGE = 2.0**15
CLEARANCE = 24  # above this, ReLU, GELU and SiLU change nothing


def reads_mean(head: PublishedHead | None) -> bool:
    return bool(head and head.kind == "text" and head.metadata.get("pooling") == "mean")


def with_pooling_block(model: Published) -> Published:
    assert model.head
    config, params = model.config, jax.device_get(model.params["params"])
    blocks = _scaled_output(params["encoder"], config.layers, SMALL)
    blocks[f"layer_{config.layers}"] = _pooling_block(blocks["layer_0"], config)
    scale, shift = _straight_range(config)
    kernel, bias = (np.asarray(model.head.params["output"][name]) for name in ("kernel", "bias"))
    output = {"kernel": kernel / scale, "bias": np.float32(bias - shift * kernel.sum(axis=0, dtype=np.float64))}
    return model._replace(
        config=config.updated({"layers": config.layers + 1}),
        params={"params": params | {"encoder": blocks}},
        head=model.head._replace(params={"hidden": _passing_layer(config), "output": output}),
    )


def without_pooling_block(model: Published) -> Published:
    """The inverse. If another library has gone on training the export, it stays the stock classifier that it is."""
    assert model.head
    config, params, head = model.config, model.params["params"], model.head
    last = f"layer_{config.layers - 1}"
    found = params["encoder"][last], head.params["hidden"]
    written = _pooling_block(params["encoder"][last], config), _passing_layer(config)
    if not jax.tree.all(jax.tree.map(np.array_equal, found, written)):
        metadata = {name: value for name, value in head.metadata.items() if name != "pooling"}
        return model._replace(head=head._replace(metadata=metadata))
    params = {name: part for name, part in params.items() if name != "pooler"}  # BERT's name for that hidden layer
    blocks = {name: block for name, block in params["encoder"].items() if name != last}
    scale, shift = _straight_range(config)
    kernel = np.asarray(head.params["output"]["kernel"]) * scale
    bias = np.float32(head.params["output"]["bias"] + shift * kernel.sum(axis=0, dtype=np.float64))
    return model._replace(
        config=config.updated({"layers": config.layers - 1}),
        params={"params": params | {"encoder": _scaled_output(blocks, config.layers - 1, 1 / SMALL)}},
        head=head._replace(params={"output": {"kernel": kernel, "bias": bias}}),
    )


def _scaled_output(blocks: Params, layers: int, factor: float) -> Params:
    name = f"layer_{layers - 1}"
    norm = jax.tree.map(lambda x: x * factor, blocks[name]["norm_feed_forward"])
    return blocks | {name: blocks[name] | {"norm_feed_forward": norm}}


def _pooling_block(like: Params, config: Any) -> Params:
    block = jax.tree.map(lambda x: np.zeros(x.shape, np.float32), like)
    identity = np.eye(len(block["norm_feed_forward"]["scale"]), dtype=np.float32)
    block["self_attention"]["value"]["kernel"] = identity / SMALL
    block["self_attention"]["output"]["kernel"] = identity * LARGE
    block["norm_self_attention"]["scale"] += 1
    block["norm_feed_forward"]["scale"] += math.sqrt(1 + config.norm_epsilon)
    if config.positions == "relative":  # all blocks share that bias. Beside scores so large, it is rounded away
        block["self_attention"]["query"]["bias"] += HUGE
        block["self_attention"]["key"]["bias"] += HUGE
    return block


def _straight_range(config: Any) -> tuple[float, float]:
    """The scale and the shift that put standardised features there."""
    activation = Bert(config).summary_activation
    if activation == "tanh":
        return SMALL, 0.0
    largest = math.ceil(math.sqrt(config.width))  # of such features. A larger shift would only cost float16 digits
    return 1.0, float(min(CLEARANCE, largest) if activation == "relu" else CLEARANCE)


def _passing_layer(config: Any) -> Params:
    scale, shift = _straight_range(config)
    return {"kernel": scale * np.eye(config.width, dtype=np.float32), "bias": np.full(config.width, shift, np.float32)}
