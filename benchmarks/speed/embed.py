"""Mean vectors of all-MiniLM-L6-v2 for Multi30k's sentences, text in, against ONNX Runtime in float32.

The peer gets batches sorted by length. It tries its batch sizes, threads within a batch against batches side by side,
and the graph as published against the one that its own Transformer optimiser fuses, and keeps the fastest.
"""

import itertools
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import tokenizers
from huggingface_hub import hf_hub_download

from benchmarks.sides import CORES, Turn, fastest
from benchmarks.speed.engines import in_sorted_batches

MODEL, ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
ASIDE = {"torch": ("tfm", ["torch"])}
LINES = 1000


def peers() -> list[str]:
    return ["onnxruntime"]


def make(side: str, data: Path, scratch: Path) -> Turn:
    lines = (data / "multi30k/train.en").read_text(encoding="utf-8").splitlines()[:LINES]
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokens = sum(map(len, tokenizer.encode_batch_fast(lines)))
    if side == "tfm":
        embed, facts = ours(lines, tokens)
    else:
        embed, facts = (torch_side if side == "torch" else onnx_side)(tokenizer, lines, scratch)
    return Turn(lambda: len(embed()) and tokens, facts, embed)


def ours(lines: list[str], tokens: int) -> tuple:
    import tfm
    from tfm.models.flops import stack_flops
    from tfm.runtime.hardware import peak_flops

    encoder = tfm.load(MODEL, dtype="float32")
    config, length = encoder.module.config, tokens / len(lines)
    flops = stack_flops(config, config.layers, length) / 3 / length  # the forward third of training's count
    return lambda: encoder.embed(lines), {"flops_per_token": flops, "peak_flops": peak_flops("float32")}


def embedding(states, tokenizer: tokenizers.Tokenizer, lines: list[str], workers: int, batch_size: int):
    """`states(ids, mask)` is the model."""

    def means(ids: np.ndarray) -> np.ndarray:
        shares = ((ids > 0) / (ids > 0).sum(axis=1, keepdims=True)).astype(np.float32)
        return (shares[:, None] @ states(ids, (ids > 0).astype(np.int64)))[:, 0]

    return partial(in_sorted_batches, means, tokenizer, lines, workers, batch_size)


def onnx_side(tokenizer: tokenizers.Tokenizer, lines: list[str], scratch: Path) -> tuple:
    import onnxruntime

    graphs = {"published": hf_hub_download(ONNX, "onnx/model.onnx"), "fused": str(scratch / "fused.onnx")}
    optimiser = [sys.executable, "-m", "onnxruntime.transformers.optimizer", "--num_heads=12", "--hidden_size=384"]
    subprocess.run(
        [*optimiser, "--input", graphs["published"], "--output", graphs["fused"]], check=True, stdout=sys.stderr
    )

    def running(lines: list[str], graph: str, workers: int, batch_size: int):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = CORES // workers
        session = onnxruntime.InferenceSession(graphs[graph], options)

        def states(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
            return session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]

        return embedding(states, tokenizer, lines, workers, batch_size)

    grid = itertools.product(graphs, {1, CORES}, (8, 16, 32, 64))
    settings = [dict(zip(("graph", "workers", "batch_size"), setting, strict=True)) for setting in grid]
    sample = sorted(lines, key=len)[len(lines) // 4 : len(lines) // 2]  # as even in length as batches of the whole are
    best = fastest(settings, lambda **setting: running(sample, **setting))
    return running(lines, **best), {"settings": best}


def torch_side(tokenizer: tokenizers.Tokenizer, lines: list[str], _: Path) -> tuple:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(MODEL, attn_implementation="sdpa")

    @torch.inference_mode()
    def states(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return model(torch.from_numpy(ids), torch.from_numpy(mask)).last_hidden_state.numpy()

    return embedding(states, tokenizer, lines, 1, 32), {}


def agreement(ours: np.ndarray, theirs: np.ndarray) -> dict[str, float]:
    return {"largest_difference": float(np.abs(ours - theirs).max() / np.abs(theirs).max())}
