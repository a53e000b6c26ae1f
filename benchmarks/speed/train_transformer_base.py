"""Transformer-base on one GPU in bfloat16, against compiled `torch.nn.Transformer`, in real target tokens a second.

Our sentences are made up, of 24 words on average, and packed in rows. The peer has the best case: every sentence has
that length, so it needs no padding, no mask and one shape.
"""

import dataclasses
from pathlib import Path

from benchmarks import texts
from benchmarks.speed import on_gpu
from benchmarks.speed.train_translation import torch_model
from benchmarks.speed.turns import our_turn, torch_turn
from tfm.flags import command_for
from tfm.running import job_of
from tfm.tasks.translate.presets import PRESETS

peers = on_gpu.peers
START_TOGETHER = True
PRESET = PRESETS["base"]
CONFIG = PRESET.model.updated(on_gpu.SIZES)
TOKENS, SENTENCE = 512 if on_gpu.TOY else PRESET.training.batch_tokens, 24


def make(side: str, data: Path, scratch: Path):
    if side != "tfm":
        config = CONFIG.updated({"vocab_size": on_gpu.aligned(CONFIG.vocab_size)})
        model = torch_model(config, PRESET.options.label_smoothing, padded=False)
        clip = PRESET.training.clip_norm
        return on_gpu.with_kernel(side, torch_turn(side, model, [random_batch()], on_gpu.STEPS, False, clip))
    # A few words make a tokenizer that has each whole. The model still gets the paper's vocabulary.
    pairs = texts.write_pairs(scratch, 30_000, 100)
    options = on_gpu.SIZES | {"vocab_size": 480, "batch_tokens": TOKENS}
    job = job_of(
        command_for("translate", {"pairs": pairs, "out": scratch / "translation", "preset": "base", **options})
    )
    config = CONFIG.updated({"vocab_size": max(CONFIG.vocab_size, job.spec.model.vocab_size)})
    job = dataclasses.replace(job, task=dataclasses.replace(job.task, module=job.task.module.clone(config=config)))
    return our_turn(job, lambda batch: (batch.target.segment_ids > 0).sum(), on_gpu.STEPS)


def random_batch() -> tuple:
    import torch

    source, target, labels = torch.randint(1, CONFIG.vocab_size, (3, TOKENS // SENTENCE, SENTENCE))
    return [source, target, labels], labels.numel()
