"""A BERT and its head in ONNX's operators. Each step is that of the same name in `layers/` and `models/`.

jax2onnx 0.20 would spare this second encoder, but it cannot trace a mask of free length. With that worked around, ONNX
Runtime took 15 ms on its graph of all-MiniLM-L6-v2 and 8 ms on this one for a text of 16 tokens, and 178 ms against
152 for 32 texts of 32 tokens, on two cores.
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfm.interop.huggingface.heads import PublishedHead
from tfm.interop.huggingface.mean_head import reads_mean
from tfm.interop.onnx.files import JOINS_TEXTS
from tfm.interop.onnx.graph import Graph, Shape, Value
from tfm.layers.attention import MASKED
from tfm.layers.config import TransformerConfig
from tfm.layers.disentangled import distance_buckets
from tfm.layers.positions import added_sinusoids, alibi, relative_bias, sinusoids
from tfm.models.bert import Bert, BertConfig
from tfm.models.heads import make_head
from tfm.runtime.devices import Params

ROWS = ("batch", "length")
Outputs = dict[str, tuple[Value, Shape]]


def write_model(path: Path, config: BertConfig, params: Params, head: PublishedHead | None, in_int8: bool) -> None:
    """In int8, only the tokens' table and the blocks' matrices are rounded."""
    encoder = _Encoder(config)
    states = encoder.states(params)
    outputs = encoder.logits(states, head) if head and head.kind != "vector" else encoder.vectors(states, head)
    encoder.graph.save(path, outputs, in_int8)


def write_dense(path: Path, width: int, head: PublishedHead) -> None:
    graph = Graph()
    x = _projected(graph, graph.float_input("pooled", ("batch", width)), head)
    graph.save(path, {"embeddings": (x, ("batch", head.metadata["layers"][-1][0]))})


class _Encoder:
    def __init__(self, config: BertConfig) -> None:
        self.config, self.graph = config, Graph()
        graph = self.graph
        self.ids, mask = (graph.integer_input(name, ROWS) for name in ("input_ids", "attention_mask"))
        graph.declare(JOINS_TEXTS)
        self.mask = graph.Min(mask, 1)
        self.starts = graph.Sub(mask, self.mask)
        self.type_ids = graph.integer_input("token_type_ids", ROWS) if config.reads_type_ids else None
        # Only real tokens count, so the padding may be on either side.
        self.counts = graph.Mul(graph.CumSum(self.mask, 1), self.mask)
        self.positions = graph.Sub(self.counts, mask)

    def states(self, params: Params) -> Value:
        config, stack = self.config, params["encoder"]
        x = self._embed(params)
        score_bias = self._score_bias(stack)
        blocks = [config.of_block(n) for n in range(config.layers)]
        self.distances = self._distance_buckets(stack) if config.positions == "disentangled" else None
        # Blocks of one kind share these.
        biases = {size: self._within(size, score_bias) for size in dict.fromkeys(one.local_window for one in blocks)}
        turns = {base: self._turns(base) for base in dict.fromkeys(one.rope_base for one in blocks)}
        for n, block in enumerate(blocks):
            x = self._block(x, stack[f"layer_{n}"], block, biases[block.local_window], turns[block.rope_base])
        return self._norm(x, stack["norm"]) if config.norm == "pre" else x

    def vectors(self, states: Value, head: PublishedHead | None) -> Outputs:
        graph, size = self.graph, self.config.width
        metadata = head.metadata if head else {}
        skipped: Value | int = 0
        if head and not metadata.get("include_prompt", True):
            skipped = graph.integer_input("prompt_length", (), default=head.options["prompt_length"])
        x = self._pool(states, metadata.get("pooling", "mean"), skipped)
        if head and metadata["layers"]:
            x, size = _projected(graph, x, head), metadata["layers"][-1][0]
        if metadata.get("normalize"):
            x = graph.Div(x, graph.Max(graph.ReduceL2(x, axes=[-1]), 1e-12))
        return {"embeddings": (x, ("batch", size)), "last_hidden_state": (states, (*ROWS, self.config.width))}

    def logits(self, states: Value, head: PublishedHead) -> Outputs:
        params, outputs = head.params, len(head.params["output"]["bias"])
        if reads_mean(head):
            ones = np.ones(self.config.width, np.float32)
            x = self.graph.LayerNormalization(self._pool(states, "mean"), ones, 0 * ones, epsilon=1e-12)
            return {"logits": (_linear(self.graph, x, params["output"]), ("batch", outputs))}
        x = self._pool(states, self.config.summary) if head.kind == "text" else states
        if activation := make_head(Bert(self.config), head.kind, outputs).activation:
            x = _activate(self.graph, activation, _linear(self.graph, x, params["hidden"]))
        if "norm" in params:
            x = self._norm(x, params["norm"])
        shape = ("batch", outputs) if head.kind == "text" else (*ROWS, outputs)
        return {"logits": (_linear(self.graph, x, params["output"]), shape)}

    def _embed(self, params: Params) -> Value:
        config, graph = self.config, self.graph
        x = graph.Gather(params["embedding"]["table"], self.ids)
        graph.heavy.append(x)
        if config.learns_positions:
            x = graph.Add(x, graph.Gather(params["embedding"]["positions"], self.positions))
        elif config.positions == "sinusoidal":
            x = graph.Add(x, graph.Gather(added_sinusoids(config), self.positions))
        if config.types:
            x = graph.Add(x, graph.Gather(params["types"], self.type_ids) if self.type_ids else params["types"][0])
        x = self._norm(x, params["embedding_norm"])
        return _linear(self.graph, x, params["widening"]) if config.embedding_width else x

    def _block(self, x: Value, params: Params, config: TransformerConfig, bias: Value, turns: list[Value]) -> Value:
        sublayers: dict[str, Callable[..., Value]] = {
            "self_attention": partial(self._attention, bias=bias, turns=turns),
            "feed_forward": self._feed_forward,
        }
        for name, sublayer in sublayers.items():
            norms_first = config.norm == "pre" and (config.first_norm or name != "self_attention")
            y = self._norm(x, params[f"norm_{name}"]) if norms_first else x
            x = self.graph.Add(x, sublayer(y, params[name]))
            if config.norm == "post":
                x = self._norm(x, params[f"norm_{name}"])
        return x

    def _attention(self, x: Value, params: Params, bias: Value, turns: list[Value]) -> Value:
        config, graph = self.config, self.graph
        by_heads = [0, 0, config.heads, config.head_width]  # 0 keeps an axis
        q, k, v = (graph.Reshape(self._block_linear(x, params[name]), by_heads) for name in ("query", "key", "value"))
        if turns:
            q, k = self._rotate(q, *turns), self._rotate(k, *turns)
        scores = graph.MatMul(graph.Transpose(q, perm=[0, 2, 1, 3]), graph.Transpose(k, perm=[0, 2, 3, 1]))
        if self.distances:
            scores = graph.Div(graph.Add(scores, self._position_terms(q, k, params, *self.distances)), math.sqrt(3))
        if config.scale_scores:
            scores = graph.Div(scores, math.sqrt(config.head_width))
        heads = graph.MatMul(graph.Softmax(graph.Add(scores, bias)), graph.Transpose(v, perm=[0, 2, 1, 3]))
        joined = graph.Reshape(graph.Transpose(heads, perm=[0, 2, 1, 3]), [0, 0, config.heads * config.head_width])
        return self._block_linear(joined, params["output"])

    def _distance_buckets(self, params: Params) -> tuple[Value, Value]:
        """DeBERTa's vectors, and each head's bucket for each query and key."""
        config, graph = self.config, self.graph
        by_distance = distance_buckets(*self._all_distances(), config.buckets, config.bucket_distance)[0, 0]
        buckets = graph.Gather(by_distance, graph.Add(self._distances(), config.max_length - 1))
        vectors = self._norm(graph.constant(params["distance_vectors"]), params["distance_norm"])
        return vectors, graph.Expand(graph.Unsqueeze(buckets, [1]), [1, config.heads, 1, 1])

    def _position_terms(self, q: Value, k: Value, params: Params, vectors: Value, buckets: Value) -> Value:
        graph, by_heads = self.graph, [0, self.config.heads, self.config.head_width]
        queries, keys = (
            graph.Reshape(_linear(self.graph, vectors, params[name]), by_heads) for name in ("query", "key")
        )
        by_query = graph.MatMul(graph.Transpose(q, perm=[0, 2, 1, 3]), graph.Transpose(keys, perm=[1, 2, 0]))
        by_key = graph.MatMul(graph.Transpose(queries, perm=[1, 0, 2]), graph.Transpose(k, perm=[0, 2, 3, 1]))
        return graph.Add(graph.GatherElements(by_query, buckets, axis=3), graph.GatherElements(by_key, buckets, axis=2))

    def _feed_forward(self, x: Value, params: Params) -> Value:
        activate = partial(_activate, self.graph, self.config.nonlinearity)
        hidden = self._block_linear(x, params["expand"])
        if self.config.gated:
            hidden = self.graph.Mul(activate(self._block_linear(x, params["gate"])), hidden)
        else:
            hidden = activate(hidden)
        return self._block_linear(hidden, params["contract"])

    def _score_bias(self, params: Params) -> Value:
        """What is added to every block's scores: it hides padding and other texts, and has any bias by distance."""
        config, graph = self.config, self.graph
        is_same_text = graph.Equal(graph.Unsqueeze(self.starts, [1, 3]), graph.Unsqueeze(self.starts, [1, 2]))
        is_token = graph.Unsqueeze(graph.Greater(self.mask, 0), [1, 2])
        bias = graph.Where(graph.And(is_same_text, is_token), 0.0, MASKED)
        if config.positions not in ("alibi", "relative"):
            return bias
        query, keys = self._all_distances()
        if config.positions == "alibi":
            by_distance = alibi(query, keys, config.heads)
        else:
            by_distance = relative_bias(params["relative_bias"], query, keys, False, config.bucket_distance)
        found = graph.Gather(by_distance[0, :, 0].T, graph.Add(self._distances(), config.max_length - 1))
        return graph.Add(bias, graph.Transpose(found, perm=[0, 3, 1, 2]))

    def _within(self, window: int | None, bias: Value) -> Value:
        if window is None:
            return bias
        graph = self.graph
        return graph.Where(graph.Unsqueeze(graph.Greater(graph.Abs(self._distances()), window), [1]), MASKED, bias)

    def _all_distances(self) -> tuple[Array, Array]:
        """The position of a query, and those of keys at every distance before and after it."""
        return jnp.full((1, 1), self.config.max_length - 1), jnp.arange(2 * self.config.max_length - 1)[None]

    def _distances(self) -> Value:
        """From each query to each key."""
        return self.graph.Sub(self.graph.Unsqueeze(self.positions, [1]), self.graph.Unsqueeze(self.positions, [2]))

    def _turns(self, base: float) -> list[Value]:
        """RoPE's cosines and signed sines, for each feature of each token."""
        config = self.config
        if config.positions != "rope":
            return []
        waves = sinusoids(config.max_length, config.head_width, base)
        sin, cos = waves[:, 0::2], waves[:, 1::2]
        tables = (np.stack(pair, axis=-1 if config.interleaved else -2) for pair in ((cos, cos), (-sin, sin)))
        return [self.graph.Gather(table.reshape(config.max_length, 1, -1), self.positions) for table in tables]

    def _rotate(self, x: Value, cos: Value, sin: Value) -> Value:
        graph, features = self.graph, np.arange(self.config.head_width)
        partners = features ^ 1 if self.config.interleaved else np.roll(features, len(features) // 2)
        swapped = graph.MatMul(x, np.eye(len(features))[partners])  # a Gather would copy one number at a time
        return graph.Add(graph.Mul(x, cos), graph.Mul(swapped, sin))

    def _pool(self, states: Value, pooling: str, skipped: Value | int = 0) -> Value:
        """Of the tokens after the first `skipped`."""
        graph = self.graph
        counts = graph.Sub(self.counts, skipped)
        is_member = graph.Greater(counts, 0) if pooling == "mean" else graph.Equal(counts, 1)
        members = graph.Unsqueeze(graph.as_float(is_member), [1])
        shares = graph.Div(members, graph.Max(graph.ReduceSum(members, [2]), 1.0))
        return graph.Squeeze(graph.MatMul(shares, states), [1])

    def _block_linear(self, x: Value, params: Params) -> Value:
        return _linear(self.graph, x, params, is_heavy=True)

    def _norm(self, x: Value, params: Params) -> Value:
        graph, scale, epsilon = self.graph, params["scale"], self.config.norm_epsilon
        if self.config.norm_kind == "layer":
            return graph.LayerNormalization(x, scale, params.get("bias", np.zeros_like(scale)), epsilon=epsilon)
        mean_square = graph.ReduceMean(graph.Pow(x, 2.0), axes=[-1])
        return graph.Mul(graph.Div(x, graph.Sqrt(graph.Add(mean_square, epsilon))), scale)


def _linear(graph: Graph, x: Value, params: Params, is_heavy: bool = False) -> Value:
    y = graph.MatMul(x, params["kernel"])
    if is_heavy:
        graph.heavy.append(y)
    return graph.Add(y, params["bias"]) if "bias" in params else y


def _projected(graph: Graph, x: Value, head: PublishedHead) -> Value:
    for n, (_, activation, _) in enumerate(head.metadata["layers"]):
        x = _activate(graph, activation, _linear(graph, x, head.params[f"layer_{n}"]))
    return x


def _activate(graph: Graph, name: str | None, x: Value) -> Value:
    if name == "gelu":
        return graph.Mul(graph.Mul(x, graph.Add(graph.Erf(graph.Div(x, math.sqrt(2))), 1.0)), 0.5)
    if name == "gelu_new":
        inner = graph.Mul(graph.Add(x, graph.Mul(graph.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi))
        return graph.Mul(graph.Mul(x, graph.Add(graph.Tanh(inner), 1.0)), 0.5)
    if name == "silu":
        return graph.Mul(x, graph.Sigmoid(x))
    return {"relu": graph.Relu, "tanh": graph.Tanh}[name](x) if name else x
