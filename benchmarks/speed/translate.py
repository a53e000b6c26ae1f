"""Beam 4 on Multi30k's validation set, text in and text out, against CTranslate2 running the same model's export.

The model is `tiny` after 3 epochs. The peer tries its batch sizes, and threads within a batch against batches side by
side, with each of its two matrix libraries, and keeps the fastest. Our sides stop by its rule, unless they are `exact`.
The speed is in source tokens a second.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import sacrebleu
import sentencepiece

from benchmarks.sides import CORES, Turn
from benchmarks.speed.engines import at_its_best

BEAM = 4


def peers(precision: str = "float32") -> list[str]:
    return [f"ctranslate2 {precision} {library}" for library in ("onednn", "mkl")]


ASIDE = {
    "exact": ("tfm exact", peers()),
    "shortlist": ("tfm shortlist", peers()),
    "exact_shortlist": ("tfm exact shortlist", peers()),
    "exported_shortlist": ("ctranslate2 float32 onednn shortlist", peers()),
    "int8": ("tfm int8", peers("int8")),
}


def make(side: str, data: Path, scratch: Path) -> Turn:
    run, exported, text = scratch / "run", scratch / "exported", data / "multi30k"
    if not exported.exists():
        train = ["train", "--source", text / "train.en", "--target", text / "train.de", "--epochs", "3", "--out", run]
        for command in train, ["export", run, "--format", "ctranslate2", "--out", exported]:
            subprocess.run([sys.executable, "-m", "tfm", *command], check=True, stdout=sys.stderr)
    lines = (text / "val.en").read_text(encoding="utf-8").splitlines()
    pieces = sentencepiece.SentencePieceProcessor(str(exported / "tokenizer.model"))
    tokens = sum(len(ids) + 1 for ids in pieces.encode(lines))
    translate, facts = (
        ours(side, run, lines, tokens) if side.startswith("tfm") else theirs(side, exported, pieces, lines)
    )
    references = (text / "val.de").read_text(encoding="utf-8").splitlines()

    def scores(translations: list[str]) -> dict[str, float]:
        return {"bleu": sacrebleu.corpus_bleu(translations, [references]).score}

    return Turn(lambda: len(translate()) and tokens, facts, translate, scores)


def ours(side: str, run: Path, lines: list[str], tokens: int) -> tuple:
    import tfm
    from tfm.models.flops import stack_flops, vocabulary_flops
    from tfm.runtime.hardware import peak_flops

    translator = tfm.load(run, dtype="float32")
    config, length = translator.module.config, tokens / len(lines)
    # The forward third of training's count, taking a translation to be as long as its source.
    decoder = stack_flops(config, config.layers, length, length) + vocabulary_flops(config, length)
    flops = (stack_flops(config, config.layers, length) + BEAM * decoder) / 3 / length
    facts = {"flops_per_token": flops, "peak_flops": peak_flops("float32")}
    options = {"stop": "exact" if "exact" in side else "first", "quantize": "int8" if "int8" in side else None}
    return lambda: translator.translate(lines, beam=BEAM, shortlist="shortlist" in side, **options), facts


def theirs(side: str, exported: Path, pieces: sentencepiece.SentencePieceProcessor, lines: list[str]) -> tuple:
    precision, library = side.split()[1:3]
    os.environ["CT2_USE_MKL"] = os.environ["CT2_PACKED_GEMM"] = str(int(library == "mkl"))
    os.environ["CT2_USE_EXPERIMENTAL_PACKED_GEMM"] = os.environ["CT2_USE_MKL"]
    import ctranslate2

    def translating(lines: list[str], workers: int, batch_size: int):
        threads = {"inter_threads": workers, "intra_threads": CORES // workers}
        translator = ctranslate2.Translator(str(exported), compute_type=precision, **threads)

        def translate() -> list[str]:
            sources = pieces.encode(lines, out_type=str)
            found = translator.translate_batch(
                sources,
                beam_size=BEAM,
                max_batch_size=batch_size,
                max_decoding_length=128,
                use_vmap="shortlist" in side,
            )
            return [pieces.decode(result.hypotheses[0]) for result in found]

        return translate

    return at_its_best(translating, lines, (8, 16, 32, 128))


def agreement(ours: np.ndarray, theirs: np.ndarray) -> dict[str, float]:
    return {"same_translations": float(np.mean(ours == theirs))}
