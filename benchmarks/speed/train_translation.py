"""`tiny` against `torch.nn.Transformer` on Multi30k, in real target tokens a second.

Both sides use sinusoids and AdamW, since `torch.nn.Transformer` has no RoPE.
"""

from pathlib import Path

import numpy as np

from benchmarks.speed.turns import our_turn, torch_setups, torch_turn
from tfm.flags import command_for
from tfm.layers.positions import sinusoids
from tfm.running import job_of
from tfm.tokens import Tokens

peers = torch_setups
STEPS = 8


def make(side: str, data: Path, scratch: Path):
    flags = {"source": data / "multi30k/train.en", "target": data / "multi30k/train.de", "out": scratch / "translation"}
    job = job_of(command_for("translate", flags | {"positions": "sinusoidal", "optimizer": "adamw"}))
    if side == "tfm":
        return our_turn(job, lambda batch: (batch.target.segment_ids > 0).sum(), STEPS)
    model = torch_model(job.task.module.config, job.task.options.label_smoothing)
    return torch_turn(side, model, sorted_batches(job), STEPS)


def sorted_batches(job) -> list:
    """The same pairs, all sorted by both lengths: the least padding that unpacked batches can have."""
    import torch

    rows = job.task.train
    lengths = [side.lengths(np.arange(len(side))) for side in (rows.sources, rows.targets)]
    order = np.lexsort((lengths[0] * (-1) ** lengths[1], lengths[1]))
    numbers = np.cumsum(lengths[1][order]) // job.spec.training.batch_tokens
    batches = []
    for members in np.split(order, np.flatnonzero(np.diff(numbers)) + 1):
        source, labels = (Tokens.pad([side[i] for i in members]).ids for side in (rows.sources, rows.targets))
        target = np.pad(labels[:, :-1], ((0, 0), (1, 0)), constant_values=job.task.segmenter.tokenizer.start_id)
        batches.append(([torch.tensor(x).long() for x in (source, target, labels)], int((labels > 0).sum())))
    return batches


def torch_model(config, smoothing: float, padded: bool = True):
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            sizes = (config.width, config.heads, config.layers, config.layers, config.ffn_width, config.dropout)
            self.body = nn.Transformer(*sizes, batch_first=True, norm_first=config.norm == "pre")
            # tfm has no dropout on attention weights or inside the feed-forward network, so the peer is spared them.
            for layer in (*self.body.encoder.layers, *self.body.decoder.layers):
                layer.dropout = nn.Identity()
            for module in self.body.modules():
                if isinstance(module, nn.MultiheadAttention):
                    module.dropout = 0.0
            self.table = nn.Parameter(torch.randn(config.vocab_size, config.width) * config.width**-0.5)
            self.register_buffer("positions", torch.tensor(sinusoids(config.max_length, config.width)))

        def embed(self, ids):
            x = nn.functional.embedding(ids, self.table) * config.width**0.5 + self.positions[: ids.shape[1]]
            return nn.functional.dropout(x, config.dropout)

        def forward(self, source, target, labels):
            padding = source == 0 if padded else None
            states = self.body(
                self.embed(source),
                self.embed(target),
                tgt_mask=nn.Transformer.generate_square_subsequent_mask(target.shape[1], target.device),
                tgt_is_causal=True,
                src_key_padding_mask=padding,
                memory_key_padding_mask=padding,
            )
            logits = states.flatten(0, 1) @ self.table.T
            return nn.functional.cross_entropy(logits, labels.flatten(), ignore_index=0, label_smoothing=smoothing)

    return Model()
