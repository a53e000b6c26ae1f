"""Runs a search over a translator's token ids, compiled for a few shapes only."""

import contextlib
import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from tfm.data.chunks import chunked
from tfm.data.datasets.shortlist import NONE, Shortlist
from tfm.data.tokenizers.multilingual import openings
from tfm.data.tokenizers.protocol import TranslatorTokenizer, never_written
from tfm.decoding.cache import HeadsFirst, empty_cache, following, side_by_side, so_far
from tfm.decoding.hypotheses import Hypotheses
from tfm.decoding.likeliest import Candidates, Likeliest, likeliest, likeliest_listed
from tfm.decoding.pool import StepInput, pooled_search
from tfm.decoding.search import CUT, Search, beam_search
from tfm.inference.batching import ByRows
from tfm.inference.buckets import SMALL_BATCH, Buckets
from tfm.inference.own_block import can_cache
from tfm.kernels.choice import for_inference
from tfm.kernels.int8 import int8_products
from tfm.layers.attention import MASKED
from tfm.layers.stack import Memory
from tfm.models.seq2seq import Seq2Seq
from tfm.runs.own_parts import overrides_of
from tfm.runtime.devices import Params, replicated
from tfm.runtime.target import Target
from tfm.tasks.translate.limits import Limits
from tfm.tasks.translate.network import SearchConfig
from tfm.tokens import Tokens

QUEUE = 1024  # sentences for each device in one call
SHORT_QUEUE = 32  # so few would leave a whole pool idle while the last of them ends, and get a small one
ALONE = 64  # a few sources are padded to this, so that a line from a pipe seldom waits for the compiler
ENCODED_TOKENS = 256  # of a long queue at once: in a product of fewer rows, a CPU mostly copies the weights
SPARE_STEPS = 10
WIDEST_POOLED_BEAM = 16  # in a pool, attention costs the square of the beam
SLOTS = 32
# On a CPU, a step of a model with so many weights costs much the same for a few hypotheses as for dozens. Its pools are
# made larger and fewer, and its encoder is compiled for several shares of a bucket's length.
LARGE, LARGE_POOL = 2**25, 128
ENCODED_SHARES = (4 / 8, 5 / 8, 6 / 8, 1)
# With so few weights and a shortlist, a CPU's step waits for the pool's cache, which fewer slots keep closer to hand.
SMALL, SMALL_POOL_SLOTS = 2**22, 8


class Queue(NamedTuple):
    """The sentences of one call."""

    source: Tokens
    limits: Int[Any, " queue"]  # of each translation's length; 0 where there is no sentence
    candidates: Int[Any, "queue candidates"] | None = None  # of a shortlist, beside its common ones
    openings: Int[Any, " queue"] | None = None  # the token of the language to write, which is the same for all


class Shape(NamedTuple):
    """What a search is compiled for."""

    length: int  # of the sources
    steps: int  # that the cache has places for
    slots: int  # sentences that each device searches at once
    queue: int  # sentences that each device gets in one call


class Searcher:
    def __init__(
        self,
        module: Seq2Seq,
        tokenizer: TranslatorTokenizer,
        limits: Limits,
        shortlist: Shortlist | None = None,
        is_steady: bool = False,
    ) -> None:
        self.buckets = Buckets.of(module.config.max_length, is_steady)
        # A step has too few queries to gain from fused attention.
        self.module = for_inference(module, Target.here())
        self.tokenizer, self.limits, self.shortlist = tokenizer, limits, shortlist
        self._never = never_written(tokenizer, module.config.vocab_size)
        # A window takes a key's place in the cache for its position, as a user's own parts may. A pool's ring does not.
        self.pooled = not overrides_of(module) and not module.config.local_window
        self._can_cache = can_cache(module)
        common = shortlist.common.tolist() if shortlist else None
        self.compiled = ByRows(self._search_rows, fixed=3, closed_over=(module, tokenizer.digest, limits, common))

    def __call__(self, params: Params, sources: list[list[int]], config: SearchConfig) -> list[Hypotheses]:
        """Each source's hypotheses, without the batch axis."""
        found: dict[int, Hypotheses] = {}
        devices, buckets = jax.local_device_count(), self.buckets
        params, large = replicated(params), self._is_large(params, config)
        most_slots = self._most_slots(params, config)
        if len(sources) <= SMALL_BATCH and not large and not buckets.is_steady:
            buckets = buckets._replace(shortest=ALONE)
        waiting = buckets.by_length(sources)
        while waiting:
            length = min(waiting)
            indices, longer = waiting.pop(length), buckets.fitting(length + 1)
            would_not_fill_a_pool = len(indices) < devices * most_slots
            if large and would_not_fill_a_pool and len(indices) < len(waiting.get(longer, ())):
                waiting[longer][:0] = indices
                continue
            shape = self._shape(len(indices), length, most_slots, config, large)
            queued = self._queued(params, [sources[index] for index in indices], config, shape)
            for index, hypotheses in zip(indices, queued, strict=True):
                found[index] = hypotheses
                if hypotheses.lengths[0] == CUT:
                    waiting[longer].append(index)
        return [found[index] for index in range(len(sources))]

    def warm(self, params: Params, config: SearchConfig) -> None:
        """Compiles all the shapes of a steady searcher."""
        large, slots = self._is_large(params, config), self._most_slots(params, config)
        counts = 1, QUEUE * jax.local_device_count()
        for shape in {self._shape(n, length, slots, config, large) for length in self.buckets.lengths for n in counts}:
            self._queued(replicated(params), [[self.tokenizer.end_id]], config, shape)

    def speaking(self, tokenizer: TranslatorTokenizer) -> Self:
        """For the same pieces with other languages. It shares the compiled programs."""
        other = copy.copy(self)
        other.tokenizer = tokenizer
        return other

    def watched(self, params: Params, source: list[int], config: SearchConfig) -> list[Hypotheses]:
        """The hypotheses of each step of one source's search, and then its result."""
        seen: list[Hypotheses] = []
        queue = self._queue([source], self.buckets.fitting(len(source)), config)
        found = jax.jit(partial(self._plain, config=config, watch=seen.append))(params, queue)
        jax.effects_barrier()
        return [Hypotheses(*(np.asarray(x)[0] for x in batch)) for batch in (*seen, found)]

    def _shape(self, count: int, length: int, slots: int, config: SearchConfig, large: bool) -> Shape:
        """For `count` sources of at most this `length`, in at most so many `slots`."""
        devices, pools = jax.local_device_count(), self._pools(config)
        few = self.buckets.is_steady or count <= devices * (SHORT_QUEUE if pools else SMALL_BATCH)
        if few:
            # A server's long sources are rare, and a large pool of them would take gigabytes.
            are_rare = self.buckets.is_steady and length > self.buckets.shortest
            are_several = count > devices * SMALL_BATCH and not are_rare
            idle_slots_are_cheap = Target.here().platform != "cpu" or (large and are_several)
            slots = min(slots, SHORT_QUEUE if pools and idle_slots_are_cheap else SMALL_BATCH)
        # Each step reads the whole cache, so it is kept short. A search that outlasts it joins the longer sources.
        steps = self._limit(length)
        if pools and (large or not few) and length < self.module.config.max_length:
            steps = min(steps, math.ceil(max(1.0, self.limits.length_ratio) * length) + SPARE_STEPS)
        queue = max(slots, SHORT_QUEUE if few else QUEUE) if pools else slots
        return Shape(length, steps, slots, queue)

    def _most_slots(self, params: Params, config: SearchConfig) -> int:
        if config.batch_size:
            return config.batch_size
        if self._is_large(params, config):
            return max(SLOTS, LARGE_POOL // config.beam)
        if config.shortlist and self._pools_on_a_cpu(config) and _count_weights(params) < SMALL:
            return max(SMALL_POOL_SLOTS, SLOTS // config.beam)
        return SLOTS

    def _queued(self, params: Params, sources: list[list[int]], config: SearchConfig, shape: Shape) -> list[Hypotheses]:
        devices, found = jax.local_device_count(), list[Hypotheses]()
        length, steps, slots, queue = shape
        # The longest go first, so that the pool empties at once. They are dealt to the devices in turn.
        for members in chunked(sources[::-1], devices * queue):
            indices = [n % devices * queue + n // devices for n in range(len(members))]
            rows: list[list[int]] = [[]] * (devices * queue)
            for place, source in zip(indices, members, strict=True):
                rows[place] = source
            batch = self.compiled(config, slots, steps, params, self._queue(rows, length, config))
            found += map(Hypotheses, *(x[indices] for x in batch))
        return found[::-1]

    def _queue(self, sources: list[list[int]], length: int, config: SearchConfig) -> Queue:
        tokens = Tokens.pad(sources, length)
        limits = np.array([len(source) and self._limit(len(source)) for source in sources], np.int32)
        _, opening = openings(self.tokenizer)
        queue = Queue(tokens, limits, openings=np.full_like(limits, opening[0]) if opening else None)
        if not config.shortlist:
            return queue
        assert self.shortlist
        candidates = self.shortlist.own_candidates(np.where(tokens.segment_ids > 0, tokens.ids, NONE))
        return queue._replace(candidates=self._writable(candidates))

    def _writable(self, tokens: np.ndarray) -> np.ndarray:
        return np.where(self._never[tokens], NONE, tokens)

    @property
    def _common(self) -> Int[Array, " common"]:
        assert self.shortlist
        return jnp.asarray(self._writable(self.shortlist.common))

    def _search_rows(self, config: SearchConfig, slots: int, steps: int, params: Params, queue: Queue) -> Hypotheses:
        with int8_products(params) if config.quantize else contextlib.nullcontext():
            if self._pools(config):
                is_long_queue = len(queue.limits) > SHORT_QUEUE
                shares = ENCODED_SHARES if is_long_queue and self._is_large(params, config) else (1,)
                return self._pooled(params, queue, self._rules(queue, steps, config), slots, shares)
            return self._plain(params, queue, config)

    def _is_large(self, params: Params, config: SearchConfig) -> bool:
        return self._pools_on_a_cpu(config) and _count_weights(params) >= LARGE

    def _pools_on_a_cpu(self, config: SearchConfig) -> bool:
        return self._pools(config) and Target.here().platform == "cpu"

    def _pools(self, config: SearchConfig) -> bool:
        return self.pooled and config.beam <= WIDEST_POOLED_BEAM

    def _limit(self, source_length: int) -> int:
        return self.limits.longest_translation(source_length, self.module.config.max_length)

    def _rules(self, queue: Queue, steps: int, config: SearchConfig) -> Search:
        return Search(
            length=steps,
            start_id=self.tokenizer.start_id,
            end_id=self.tokenizer.end_id,
            beam=config.beam,
            n_best=config.n_best,
            length_penalty=config.length_penalty,
            stop=config.stop or "exact",
            first_id=None if queue.openings is None else queue.openings[0],
        )

    def _plain(self, params: Params, queue: Queue, config: SearchConfig, watch: Any = None) -> Hypotheses:
        source, limits, candidates, _ = queue
        search = self._rules(queue, self._limit(source.ids.shape[1]), config)
        memory = self.module.bind(params).encode(source)
        memory = jax.tree.map(lambda x: jnp.repeat(x, search.beam, axis=0), memory)
        listed: Any = True
        if candidates is not None:
            candidates = jnp.hstack([jnp.tile(self._common, (len(limits), 1)), candidates])
            listed = jnp.zeros((len(limits), len(self._never)), bool)
            listed = listed.at[jnp.arange(len(limits))[:, None], candidates].set(True, wrap_negative_indices=False)
            listed = jnp.repeat(listed, search.beam, axis=0)

        def read(ids: Array, position: Array, layers: Any) -> tuple[Array, Any]:
            logits, layers = self.module.bind(params).read(*following(layers, ids[:, None], position), memory)
            return logits[:, 0], layers

        def reread(ids: Array, position: Array, written: Array) -> tuple[Array, Array]:
            model, tokens = self.module.bind(params), so_far(written, ids, position)
            states = model.decode(tokens, memory)
            return model.logits(states[:, position]), tokens.ids

        def step(ids: Array, position: Array, cache: Any) -> tuple[Array, Any]:
            logits, cache = read(ids, position, cache) if self._can_cache else reread(ids, position, cache)
            logits = jnp.where(listed, logits, MASKED)
            return jnp.where(listed & ~self._never, jax.nn.log_softmax(logits), -jnp.inf), cache

        shape = len(limits) * search.beam, search.length
        cache = self._empty_cache(*shape) if self._can_cache else jnp.zeros(shape, jnp.int32)
        return beam_search(search, step, cache, limits, watch)

    def _pooled(self, params: Params, queue: Queue, search: Search, slots: int, shares: Sequence[float]) -> Hypotheses:
        source, limits = queue.source, queue.limits
        whole = source.ids.shape[1]
        lengths = [math.ceil(share * whole) for share in shares]
        common = None if queue.candidates is None else self._candidates(params, self._common)

        def encode_first(length: int, rows: Tokens) -> Memory:
            memory = self.module.bind(params).encode(jax.tree.map(lambda x: x[:, :length], rows))
            return jax.tree.map(lambda x: jnp.pad(x, [(0, 0), (0, whole - length)] + [(0, 0)] * (x.ndim - 2)), memory)

        def encode(numbers: Array) -> Any:
            rows, _, candidates, _ = jax.tree.map(lambda x: x.at[numbers].get(mode="clip"), queue)
            shortest_that_fits = jnp.searchsorted(jnp.array(lengths), rows.positions.max() + 1, method="compare_all")
            memory = jax.lax.switch(shortest_that_fits, [partial(encode_first, length) for length in lengths], rows)
            layers: Any = list(map(HeadsFirst.of, memory.layers))
            own = None if candidates is None else self._candidates(params, candidates)
            return Memory(layers, memory.segment_ids), own

        def step(reading: StepInput, layers: Any, context: Any) -> tuple[Likeliest, Any]:
            model, (memory, own) = self.module.bind(params), context
            # A slot that has stopped at the longest limit stands one past the last position.
            positions = jnp.minimum(reading.positions, search.length - 1)
            tokens, cache = side_by_side(layers, reading.ids, positions, reading.visible, reading.offset)
            states, layers = model.read_states(tokens, cache, memory)
            if common:
                return likeliest_listed(states, common, own, search.beam + 1), layers
            return likeliest(model.logits(states), search.beam + 1, self._never), layers

        layers = self._empty_cache(slots, search.length * search.beam)
        together = math.ceil(ENCODED_TOKENS / whole) if len(limits) > SHORT_QUEUE else 1
        return pooled_search(search, encode, step, layers, limits, slots, together)

    def _candidates(self, params: Params, tokens: Int[Array, "*batch candidates"]) -> Candidates:
        vectors, bias = self.module.bind(params).output_layer(tokens)
        return Candidates.of(tokens, vectors.astype(self.module.dtype), bias)

    def _empty_cache(self, batch: int, capacity: int) -> list[HeadsFirst]:
        config = self.module.config
        return empty_cache(config, config.decoder_depth, batch, capacity, self.module.dtype)


def _count_weights(params: Params) -> int:
    return sum(x.size for x in jax.tree.leaves(params))
