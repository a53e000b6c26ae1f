import math

import jax
import numpy as np
import pytest

from tests.toy import assert_close, random_model
from tfm import Tokens, attend
from tfm.kernels.choice import CPU
from tfm.kernels.cpu_attention import cpu_attend
from tfm.layers.operations import PLAIN

pytestmark = pytest.mark.peers


def torch_names(params):
    """Our weights, or gradients, as `torch.nn.Transformer` names and shapes them."""
    flat = {}

    def add(name, part):
        flat[f"{name}.weight"] = part["kernel"].T if "kernel" in part else part["scale"]
        flat[f"{name}.bias"] = part["bias"]

    for side in ("encoder", "decoder"):
        for key, layer in params[side].items():
            if key == "norm":
                add(f"{side}.norm", layer)
                continue
            name = f"{side}.layers.{key.removeprefix('layer_')}"
            sublayers = [s for s in ("self_attention", "cross_attention", "feed_forward") if s in layer]
            for number, sublayer in enumerate(sublayers, 1):
                add(f"{name}.norm{number}", layer[f"norm_{sublayer}"])
            for ours, theirs in zip(sublayers[:-1], ("self_attn", "multihead_attn"), strict=False):
                inputs = [layer[ours][part] for part in ("query", "key", "value")]
                flat[f"{name}.{theirs}.in_proj_weight"] = np.concatenate([part["kernel"].T for part in inputs])
                flat[f"{name}.{theirs}.in_proj_bias"] = np.concatenate([part["bias"] for part in inputs])
                add(f"{name}.{theirs}.out_proj", layer[ours]["output"])
            add(f"{name}.linear1", layer["feed_forward"]["expand"])
            add(f"{name}.linear2", layer["feed_forward"]["contract"])
    return flat | {"table": params["embedding"]["table"]}


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(("norm", "activation"), [("post", "relu"), ("pre", "gelu")])
def test_logits_loss_and_gradients_equal_torchs(norm, activation, fast):
    import torch

    model, params = random_model(norm=norm, activation=activation)
    model = model.clone(operations=CPU.using({attend: cpu_attend}) if fast else PLAIN)
    source, target = Tokens.pad([[4, 5, 6, 7, 3], [8, 3]]), Tokens.pad([[2, 9, 10], [2, 11, 12, 13]])
    labels, valid = Tokens.pad([[9, 10, 3], [11, 12, 13, 3]]).ids, target.segment_ids > 0

    def loss(params):
        return model.bind(params).loss(source, target, labels, 0.1, None)

    peer = torch.nn.Transformer(16, 2, 2, 2, 24, 0.0, activation, batch_first=True, norm_first=norm == "pre")
    if norm == "post":  # the paper has no norm after a stack
        peer.encoder.norm = peer.decoder.norm = None
    peer.table = torch.nn.Parameter(torch.zeros(23, 16))
    peer.double().load_state_dict({k: torch.tensor(v) for k, v in torch_names(params["params"]).items()})

    def embed(ids):
        angles = torch.arange(ids.shape[1])[:, None] * torch.exp(torch.arange(0, 16, 2) * -math.log(10000) / 16)
        return peer.table[torch.tensor(ids)] * 4 + torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    padding = torch.tensor(source.segment_ids == 0)
    masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    logits = peer(embed(source.ids), embed(target.ids), tgt_mask=torch.ones(4, 4).triu(1) > 0, **masks) @ peer.table.T
    logits = logits[torch.tensor(valid)]
    expected = torch.nn.functional.cross_entropy(
        logits, torch.tensor(labels[valid]).long(), label_smoothing=0.1, reduction="sum"
    )
    expected.backward()

    value, gradients = jax.jit(jax.value_and_grad(loss))(params)
    assert_close(np.asarray(jax.jit(model.apply)(params, source, target))[valid], logits.detach().numpy())
    assert value == pytest.approx(expected.item(), rel=1e-5)
    assert_close(torch_names(gradients["params"]), {k: v.grad.numpy() for k, v in peer.named_parameters()})
