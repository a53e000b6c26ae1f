"""The block's options against their formulas, and what a subclass can do."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from scipy.special import erf, expit

import tfm
from tests.toy import QUICK, assert_close, random_model, random_params, records, toy_pairs
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.inference.buckets import Buckets
from tfm.inference.model import Provenance
from tfm.inference.own_block import can_cache
from tfm.layers.auxiliary import auxiliary_sums
from tfm.layers.block import Context
from tfm.tasks.language_model.sampler import Sampler, SamplingConfig
from tfm.tasks.translate.limits import Limits

X = np.random.default_rng(1).normal(size=(1, 5, 8)).astype(np.float32)
TOKENS = tfm.Tokens.pad([[1] * 5])
CONTEXT = Context(tfm.Mask(TOKENS.segment_ids, TOKENS.segment_ids), TOKENS.positions, None, None, None)
GATES = {"geglu": lambda x: x * (1 + erf(x / 2**0.5)) / 2, "swiglu": lambda x: x * expit(x)}


class WithoutAttention(tfm.Block):
    def self_attention_sublayer(self, x, context, cache):
        return 0 * x, None


@pytest.mark.parametrize(
    ("activation", "norm_kind", "biases"), [("geglu", "layer", False), ("swiglu", "rms", True), ("geglu", "rms", False)]
)
def test_gates_norms_and_biases_follow_their_formulas(activation, norm_kind, biases):
    config = tfm.GptConfig(width=8, heads=2, ffn_width=6, activation=activation, norm_kind=norm_kind, biases=biases)
    block = WithoutAttention(config)
    params = random_params(lambda key: block.init(key, X, CONTEXT))
    weights = flatten_dict(params["params"], sep="/")
    assert any(path.endswith("bias") for path in weights) == biases

    def linear(name, x):
        return x @ weights[f"feed_forward/{name}/kernel"] + weights.get(f"feed_forward/{name}/bias", 0)

    x = X - X.mean(axis=-1, keepdims=True) if norm_kind == "layer" else X
    x = x / np.sqrt((x**2).mean(axis=-1, keepdims=True) + 1e-5) * weights["norm_feed_forward/scale"]
    expected = X + linear("contract", GATES[activation](linear("gate", x)) * linear("expand", x))
    assert_close(block.apply(params, X, CONTEXT)[0], expected)


class Sowing(tfm.Block):
    """Sows each token's position, times a parameter that nothing else reads."""

    def feed_forward_sublayer(self, x, context):
        self.sow("losses", "position", self.param("cost", nn.initializers.ones, ()) * context.positions)
        return super().feed_forward_sublayer(x, context)


@pytest.mark.slow
def test_a_sown_value_is_trained_as_its_mean_over_real_tokens(tmp_path):
    pairs = [(source, target) for source, target in toy_pairs(3000) if source.count(" ") == 2][:200]
    options = QUICK | {"steps": 1, "decoder_layers": 2, "remat": True, "accumulate": 2, "average": 0.0}
    model = tfm.train(pairs=pairs, block=Sowing, out=tmp_path, **options)
    (length,) = {len(model.tokenizer.encode(target)) + 1 for _, target in pairs}
    assert records(tmp_path)[0]["decoder_auxiliary_loss"] == pytest.approx(2 * (length - 1) / 2)
    assert all(model.params["params"][stack]["layer_0"]["cost"] < 1 for stack in ("encoder", "decoder"))


def test_a_sown_value_of_another_shape_is_refused_with_the_right_one():
    class Mean(tfm.Block):
        def feed_forward_sublayer(self, x, context):
            self.sow("losses", "size", x.mean())
            return x

    model, params = random_model(layers=1)

    def sums(params):
        bound = model.clone(block=Mean).bind(params, mutable="losses")
        bound.encode(TOKENS)
        return auxiliary_sums(bound, TOKENS)

    with pytest.raises(tfm.UserError, match=r"encoder/layer_0/size is sown .* \(batch, length\), which is \(1, 5\)"):
        jax.eval_shape(sums, params)


def test_vectors_stand_for_their_ids():
    model, params = random_model(layers=1)
    source, target = tfm.Tokens.pad([[4, 5, 3], [6, 3]]), tfm.Tokens.pad([[2, 7], [2]])
    vectors = [x.with_vectors(params["params"]["embedding"]["table"][x.ids]) for x in (source, target)]
    assert_close(jax.jit(model.apply)(params, *vectors), jax.jit(model.apply)(params, source, target))


def test_layers_that_two_methods_make_share_no_weights():
    class Two(tfm.Block):
        @nn.compact
        def self_attention_sublayer(self, x, context, cache):
            return nn.Dense(8)(x), None

        @nn.compact
        def feed_forward_sublayer(self, x, context):
            return nn.Dense(8)(x)

    shapes = jax.eval_shape(Two(tfm.GptConfig(width=8)).init, jax.random.key(0), X, CONTEXT)
    assert {"Dense_0", "Dense_1"} <= set(shapes["params"])


class OwnAttention(tfm.Block):
    def self_attention_sublayer(self, x, context, cache):
        q, k, v = (nn.DenseGeneral((self.config.heads, self.config.head_width))(x) for _ in range(3))
        kept = cache.extended((k, v)) if cache else None
        heads = tfm.attend(q, kept.keys, kept.values, context.mask) if cache else tfm.attend(q, k, v, context.mask)
        return heads.reshape(x.shape), kept


class Convolving(OwnAttention):
    def feed_forward_sublayer(self, x, context):
        return nn.Conv(self.config.width, (3,), padding="CAUSAL")(x)


def test_a_block_that_fails_with_a_cache_is_named():
    model, _ = random_model()
    assert can_cache(model.clone(block=OwnAttention))
    with pytest.raises(tfm.UserError, match="WithoutAttention cannot decode.*cache.extended"):
        can_cache(model.clone(block=WithoutAttention))


def test_a_translator_whose_block_mixes_tokens_decodes_as_it_trains(translator):
    module, tokenizer = random_model(vocab_size=len(translator.tokenizer), layers=1)[0], translator.tokenizer
    module, token = module.clone(block=Convolving), tfm.Tokens.pad([[1]])
    params = random_params(lambda key: module.init(key, token, token))
    model = tfm.Translator.assemble(tokenizer, module, params, Limits(16, 1.0), Provenance("untrained"))
    ((found,),) = model.search(["red cat."], beam=2)
    ids = [tokenizer.pieces(range(len(tokenizer))).index(piece) for piece in found.tokens]
    source = tfm.Tokens.pad([[*tokenizer.encode("red cat."), tokenizer.end_id]], 16)
    logits = jax.jit(module.apply)(params, source, tfm.Tokens.pad([[tokenizer.start_id, *ids[:-1]]]))
    assert len(ids) > 2
    assert_close(np.float32(found.probabilities), jax.nn.softmax(logits[0])[np.arange(len(ids)), np.array(ids)], 1e-3)


def test_a_gpt_whose_block_mixes_tokens_decodes_as_it_trains():
    tokenizer = BytePairs.train(["red cat"], 300)
    config = tfm.GptConfig(vocab_size=len(tokenizer), width=16, layers=1, heads=2, ffn_width=8, max_length=16)
    module, prompt = tfm.Gpt(config, block=Convolving), [5, 6, 7]
    params = random_params(module.init_body)
    (ids,) = Sampler(module, params, tokenizer, Buckets(16))([prompt], [0], SamplingConfig(temperature=0, max_tokens=8))
    logits = jax.jit(module.apply)(params, tfm.Tokens.pad([prompt + ids]))
    assert ids == logits[0, 2:10].argmax(axis=-1).tolist()
