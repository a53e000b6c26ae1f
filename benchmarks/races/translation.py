"""To 33 greedy BLEU on Multi30k's `val`, against Eole with a model of `tiny`'s size and layout.

Eole gets a shared SentencePiece vocabulary of the same size, and our batch size and label smoothing. It trains with
AdamW, at a rate that rises for a tenth of the run and then falls as a cosine. It pins libraries that we use too, so it
has an environment of its own, whose command `EOLE` names.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.races.trials import Clock, Entrant, Trial, our_options

TITLE, TARGET = "Translation: greedy BLEU", 33
WE = Entrant({"tfm": [None]}, sweep_steps=0, steps=240)
PEER = Entrant({"Eole": [1e-3, 2e-3, 4e-3], "Eole, no dropout": [2e-3]}, sweep_steps=1000, steps=1600)
# `tiny`'s, written out so that the peer's time has no import of JAX. A test holds them to the preset.
TINY = {"vocab_size": 8000, "width": 128, "layers": 3, "heads": 4, "ffn_width": 512}
BATCH_TOKENS = 2048
DROPOUT = {"Eole": 0.1, "Eole, no dropout": 0.0}


def reached(bleu: float) -> bool:
    return bleu >= TARGET


def run(trial: Trial, data: Path, scratch: Path, clock: Clock) -> None:
    train, valid = ([str(data / f"multi30k/{part}.{side}") for side in ("en", "de")] for part in ("train", "val"))
    if trial.side == "tfm":
        import tfm

        options = our_options(trial, clock, "valid_bleu") | {"valid_size": 2000, "out": scratch / "run"}
        tfm.train(*train, valid_source=valid[0], valid_target=valid[1], **options)
        return

    write_vocabulary(train, scratch)
    (scratch / "eole.yaml").write_text(json.dumps(eole_config(trial, train, valid, scratch)))
    command = [os.environ.get("EOLE", "eole"), "train", "--config", scratch / "eole.yaml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            print(line, end="", file=sys.stderr)
            if re.search(r"\] Step +\d+/", line):
                clock.pause()
            elif found := re.search(r"validation BLEU: ([\d.]+)", line):
                clock.report(float(found[1]))
    sys.exit(process.returncode)


def write_vocabulary(files: list[str], scratch: Path) -> None:
    import sentencepiece

    options = {"model_type": "bpe", "vocab_size": TINY["vocab_size"], "character_coverage": 1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(input=files, model_prefix=scratch / "pieces", **options)
    pieces = sentencepiece.SentencePieceProcessor(str(scratch / "pieces.model"))
    ordinary = map(pieces.id_to_piece, range(3, len(pieces)))
    (scratch / "vocabulary").write_text("".join(f"{piece}\t1\n" for piece in ordinary), encoding="utf-8")


def eole_config(trial: Trial, train: list[str], valid: list[str], scratch: Path) -> dict:
    corpora = {"corpus": train, "valid": valid}
    return {
        "data": {name: {"path_src": source, "path_tgt": target} for name, (source, target) in corpora.items()},
        "src_vocab": str(scratch / "vocabulary"),
        "share_vocab": True,
        "transforms": ["sentencepiece"],
        "transforms_configs": {
            "sentencepiece": dict.fromkeys(("src_subword_model", "tgt_subword_model"), str(scratch / "pieces.model"))
        },
        "valid_metrics": ["BLEU"],
        "report_every": trial.every,
        "seed": 1,
        "inference": {"beam_size": 1, "max_length": 80},
        "model": {
            "architecture": "transformer",
            "layers": TINY["layers"],
            "hidden_size": TINY["width"],
            "heads": TINY["heads"],
            "transformer_ff": TINY["ffn_width"],
            "rope_config": {"rotary_interleave": True},
            "share_embeddings": True,
            "share_decoder_embeddings": True,
            "embeddings": {"word_vec_size": TINY["width"], "position_encoding_type": "Rotary", "normalize": True},
        },
        "training": {
            "model_path": str(scratch / "model"),
            "train_steps": trial.every * -(-trial.steps // trial.every),  # it validates only at multiples
            "valid_steps": trial.every,
            "save_checkpoint_steps": 10**9,
            "compute_dtype": {"float32": "fp32", "bfloat16": "bf16"}[trial.precision],
            "use_amp": False,  # under which it cannot translate with RoPE. Its bfloat16 has Kahan summation instead
            "self_attn_backend": "pytorch",
            "log_attention_entropy": False,
            "num_workers": 0,
            "bucket_size": 29_000,
            "batch_type": "tokens",
            "batch_size": BATCH_TOKENS,
            "valid_batch_size": BATCH_TOKENS,
            "normalization": "tokens",
            "param_init_method": "xavier_uniform",
            "optim": "adamw",
            "adam_beta2": 0.98,
            "weight_decay": 0.01,
            "max_grad_norm": 1.0,
            "learning_rate": trial.rate,
            "decay_method": "cosine",
            "warmup_steps": trial.steps // 10,
            "dropout": [DROPOUT[trial.side]],
            "attention_dropout": [0.0],
            "label_smoothing": 0.1,
        },
    }
