"""To a masked-LM loss of 4.6 on `wiki_29`, against transformers' RoFormer and ModernBERT of `tiny`'s size.

A peer reads the text through our own code, so it has the same vocabulary, packed rows and masks. It computes logits at
the masked positions alone, starts them at the tokens' frequencies as we do, has no dropout, and is spared NSP. It
trains with fused AdamW, or as we do with Muon for the blocks' matrices. Its rate rises for a tenth of the run and then
falls in a line.
"""

from pathlib import Path

import numpy as np

from benchmarks.races.trials import Clock, Entrant, Trial, our_options
from benchmarks.texts import wiki_files

TITLE, TARGET = "BERT: masked-LM loss", 4.6
WE = Entrant({"tfm": [None]}, sweep_steps=0, steps=176)
RATES = [2e-3, 4e-3, 8e-3]
SIDES = dict.fromkeys(["RoFormer", "RoFormer, Muon", "ModernBERT, Muon"], RATES) | {"RoFormer, quick Muon": [4e-3]}
PEER = Entrant(SIDES, sweep_steps=960, steps=960)
MOMENTA = {"Muon": 0.95, "quick Muon": 0.9}  # PyTorch's, and one as low as our short runs have
BATCH_TOKENS = 2048  # a peer's
OPTIONS = {"vocab_size": 8000, "valid_size": 1000}  # the target is a loss over so many pieces
NEAR = 64  # ModernBERT's own window, to each side


def reached(loss: float) -> bool:
    return loss <= TARGET


def run(trial: Trial, data: Path, scratch: Path, clock: Clock) -> None:
    training, valid = wiki_files(data)
    if trial.side == "tfm":
        import tfm

        options = our_options(trial, clock, "valid_mlm_loss")
        tfm.pretrain("bert", training, valid_text=valid, out=scratch / "run", **OPTIONS, **options)
        return

    from tfm.flags import command_for
    from tfm.running import job_of

    flags = {"text": training, "valid_text": valid, "out": scratch / "run"}
    train_peer(trial, job_of(command_for("masked_lm", flags | OPTIONS)), clock)


def train_peer(trial: Trial, job, clock: Clock) -> None:
    import torch
    import transformers

    from tfm.data.datasets.batches import evaluation_batches, training_batches

    torch.manual_seed(0)
    rows, counts = job.task.train, job.task.train.examples.corpus.counts
    family, _, optimizer_name = trial.side.partition(", ")
    model, summed_loss = peer_model(family, job.task.module.config)
    model.get_output_embeddings().bias.data.copy_(torch.tensor(np.log((counts + 1) / (counts + 1).mean())))
    optimizers = peer_optimizers(model, MOMENTA.get(optimizer_name), trial.rate)
    linear = transformers.get_linear_schedule_with_warmup
    schedules = [linear(optimizer, trial.steps // 10, trial.steps + 1) for optimizer in optimizers]

    size = BATCH_TOKENS // rows.row_tokens
    for step, batch in zip(range(1, trial.steps + 1), training_batches(rows, size, 1, seed=0), strict=False):
        with torch.autocast("cpu", torch.bfloat16, enabled=trial.precision == "bfloat16"):
            loss = summed_loss(batch) / batch.masks.valid.sum()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        model.zero_grad()
        if step % trial.every == 0 or step == trial.steps:
            clock.pause()
            with torch.no_grad():
                sums = [(summed_loss(x).item(), x.masks.valid.sum()) for x in evaluation_batches(job.task.valid, 32, 1)]
            clock.report(float(np.divide(*np.sum(sums, axis=0))))


def peer_optimizers(model, momentum: float | None, rate: float) -> list:
    """With a `momentum`, Muon takes the matrices. Its update is scaled to AdamW's size, so one rate suits both."""
    import torch

    table = model.get_input_embeddings().weight
    layers = [module.weight for module in model.modules() if isinstance(module, torch.nn.Linear)]
    turned = {x for x in layers if momentum and x is not table}
    others = [x for x in model.parameters() if x not in turned]
    groups = [
        {"params": [x for x in others if x.ndim > 1]},
        {"params": [x for x in others if x.ndim <= 1], "weight_decay": 0},
    ]
    optimizers = [torch.optim.AdamW(groups, rate, betas=(0.9, 0.98), fused=True)]
    if momentum:
        matrices = [x for x in layers if x in turned]
        optimizers.append(
            torch.optim.Muon(matrices, rate, weight_decay=0.01, momentum=momentum, adjust_lr_fn="match_rms_adamw")
        )
    return optimizers


def peer_model(side: str, ours) -> tuple:
    import torch
    import transformers

    sizes = {"vocab_size": ours.vocab_size, "hidden_size": ours.width, "num_hidden_layers": ours.layers}
    sizes |= {"num_attention_heads": ours.heads, "max_position_embeddings": ours.max_length, "pad_token_id": 0}
    if side == "RoFormer":
        no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        config = transformers.RoFormerConfig(**sizes, **no_dropout, intermediate_size=ours.ffn_width)
        model = transformers.RoFormerForMaskedLM(config)
    else:
        special = dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"))
        gated = {"intermediate_size": ours.ffn_width * 2 // 3 // 16 * 16, "local_attention": 2 * NEAR}
        model = transformers.ModernBertForMaskedLM(transformers.ModernBertConfig(**sizes, **special, **gated))

    def summed_loss(batch):
        """RoPE goes by distances alone, so a mask is all that a packed row needs."""
        ids, segments = torch.tensor(batch.tokens.ids), torch.tensor(batch.tokens.segment_ids)
        sees = (segments[:, :, None] == segments[:, None, :])[:, None]
        row, place = np.nonzero(batch.masks.valid)
        masked = torch.tensor(row), torch.tensor(batch.masks.indices[row, place])
        if side == "RoFormer":
            states = model.roformer(ids, torch.where(sees, 0.0, -1e9), torch.tensor(batch.type_ids))[0]
            logits = model.cls(states[masked])
        else:
            masks = {"full_attention": sees, "sliding_attention": sees.tril(NEAR).triu(-NEAR)}
            logits = model.decoder(model.head(model.model(ids, masks)[0][masked]))
        labels = torch.tensor(batch.masks.labels[row, place]).long()
        return torch.nn.functional.cross_entropy(logits, labels, reduction="sum")

    return model.train(), summed_loss
