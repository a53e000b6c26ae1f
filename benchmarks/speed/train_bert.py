"""Masked LM and NSP at BERT-mini's size, against transformers' `BertForPreTraining`, in real tokens a second.

Both sides use the paper's architecture, 30,522 pieces, dropout 0.1 (none on attention weights) and AdamW. Both
compute logits at the masked positions alone.
"""

from pathlib import Path

import numpy as np

from benchmarks.speed.turns import our_turn, torch_setups, torch_turn
from tfm.data.datasets.batches import evaluation_batches
from tfm.flags import command_for
from tfm.interop.huggingface.bert import BertLayout
from tfm.models.bert import CLASSIC
from tfm.running import job_of
from tfm.tokens import Tokens

peers = torch_setups
STEPS = 3
OPTIONS = CLASSIC | {"vocab_size": 30_522, "batch_tokens": 4096, "dropout": 0.1, "optimizer": "adamw"}
OPTIONS |= {"mask_rate": 0.15, "head_start": False}


def make(side: str, data: Path, scratch: Path):
    flags = {"text": data / "simplewiki/wiki_0[0-3].gz", "out": scratch / "bert", "preset": "mini"}
    job = job_of(command_for("masked_lm", flags | OPTIONS))
    if side == "tfm":
        return our_turn(job, lambda batch: (batch.tokens.segment_ids > 0).sum(), STEPS)
    return torch_turn(side, torch_model(job.task.module.config), sorted_batches(job), STEPS)


def sorted_batches(job) -> list:
    """The same examples and masks, unpacked and sorted by length, so that the peer has next to no padding."""
    import torch

    examples = []
    for batch in evaluation_batches(job.task.train, 1, 1):
        tokens, masks, pairs = batch.tokens, batch.masks, batch.pairs
        labels, is_random = np.zeros((2, tokens.ids.shape[1]), int)
        labels[masks.indices[masks.valid]] = masks.labels[masks.valid]
        is_random[pairs.indices[pairs.valid]] = pairs.labels[pairs.valid]
        for segment in range(1, tokens.segment_ids.max() + 1):
            examples.append(
                [x[tokens.segment_ids[0] == segment] for x in (tokens.ids[0], batch.type_ids[0], labels, is_random)]
            )
    examples.sort(key=lambda example: len(example[0]))
    numbers = np.cumsum([len(example[0]) for example in examples]) // job.spec.training.batch_tokens
    batches = []
    for number in range(numbers[-1]):
        members = [examples[i] for i in np.flatnonzero(numbers == number)]
        ids, types, labels, is_random = (
            torch.tensor(Tokens.pad(part).ids).long() for part in zip(*members, strict=True)
        )
        masked = labels.flatten().nonzero()[:, 0]
        inputs = [ids, types, masked, labels.flatten()[masked], is_random[:, 0].contiguous(), (ids > 0)[:, None, None]]
        batches.append((inputs, int((ids > 0).sum())))
    return batches


def torch_model(ours):
    import torch
    import transformers

    fields = {theirs: getattr(ours, name) for name, theirs in BertLayout.fields.items()}
    fields["hidden_act"] = ours.activation.replace("gelu_new", "gelu_pytorch_tanh")
    config = transformers.BertConfig(**fields, attention_probs_dropout_prob=0.0, attn_implementation="sdpa")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.stock = transformers.BertForPreTraining(config)

        def forward(self, ids, types, masked, labels, is_random, attention_mask=None):
            """It calls the model's parts, since the whole makes a mask even where none is needed."""
            bert, loss = self.stock.bert, torch.nn.functional.cross_entropy
            states = bert.encoder(bert.embeddings(ids, types), attention_mask).last_hidden_state
            words, pairs = self.stock.cls(states.flatten(0, 1)[masked], bert.pooler(states))
            return loss(words, labels) + loss(pairs, is_random)

    return Model().train()
