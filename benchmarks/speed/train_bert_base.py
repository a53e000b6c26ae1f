"""BERT-base on one GPU in bfloat16, against transformers under `torch.compile`, in real tokens a second.

Speed does not depend on what a text says, so it is made up. Its documents are long, which leaves our attention little
to skip. The peer has the best case: full rows of one shape with no mask, logits at the masked positions alone, and
GELU by tanh.
"""

from pathlib import Path

from benchmarks import texts
from benchmarks.speed import on_gpu
from benchmarks.speed.train_bert import torch_model
from benchmarks.speed.turns import our_turn, torch_turn
from tfm.data.datasets.masking import PAPER_RATE
from tfm.flags import command_for
from tfm.models.bert import BertConfig
from tfm.running import job_of

peers = on_gpu.peers
START_TOGETHER = True
ROWS, CONFIG = 64, BertConfig.preset("base").updated(on_gpu.SIZES)


def make(side: str, data: Path, scratch: Path):
    if side != "tfm":
        config = CONFIG.updated({"vocab_size": on_gpu.aligned(CONFIG.vocab_size), "activation": "gelu_new"})
        turn = torch_turn(side, torch_model(config), [random_batch()], on_gpu.STEPS, dynamic=False)
        return on_gpu.with_kernel(side, turn)
    text = texts.write_documents(scratch / "text", 400, CONFIG.vocab_size)
    options = on_gpu.SIZES | {"batch_tokens": ROWS * CONFIG.max_length}
    flags = {"text": text, "out": scratch / "bert", "preset": "base", "tokenizer": scratch / "text"}
    job = job_of(command_for("masked_lm", flags | options))
    return our_turn(job, lambda batch: (batch.tokens.segment_ids > 0).sum(), on_gpu.STEPS)


def random_batch() -> tuple:
    import torch

    ids = torch.randint(CONFIG.vocab_size, (ROWS, CONFIG.max_length))
    masked = torch.randperm(ids.numel())[: round(PAPER_RATE * ids.numel())].sort().values
    return [ids, ids % 2, masked, ids.flatten()[masked], ids[:, 0] % 2], ids.numel()
