"""`t5-small` on Multi30k's validation set, greedily and in float32: agreement, BLEU, and speed beside two peers.

Each side runs in its own process and takes sentences in order of length. Ours has its default batch size, and a peer
keeps the faster of two. A time is that of a warm pass, from text to text.
With `--run`, only that run's BLEU is given.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.sides import CORES, PEER_ENVIRONMENT, cpu_name, fastest
from tfm.metrics.texts import score

MODEL, PREFIX, LONGEST = "google-t5/t5-small", "translate English to German: ", 128
SIZES = [{"batch_size": 32}, {"batch_size": 128}]
Translate = Callable[[list[str], int | None], list[str]]


def ours(model: str) -> Translate:
    import tfm
    from tfm.runtime.allocator import keep_freed_memory
    from tfm.runtime.process import use_each_core

    keep_freed_memory()  # as the command does
    use_each_core()
    translator = tfm.load(model, dtype="float32")
    return lambda lines, size: translator.translate(lines, beam=1, batch_size=size, prefix=PREFIX)


def in_transformers(model: str) -> Translate:
    import transformers

    tokenizer, peer = (
        transformers.AutoTokenizer.from_pretrained(model),
        transformers.AutoModelForSeq2SeqLM.from_pretrained(model),
    )

    def translate(lines: list[str], size: int) -> list[str]:
        order, found = sorted(range(len(lines)), key=lambda n: len(tokenizer.encode(lines[n]))), {}
        for start in range(0, len(lines), size):
            members = order[start : start + size]
            inputs = tokenizer([PREFIX + lines[n] for n in members], padding=True, return_tensors="pt")
            written = peer.generate(**inputs, num_beams=1, max_new_tokens=LONGEST)
            found.update(zip(members, tokenizer.batch_decode(written, skip_special_tokens=True), strict=True))
        return [found[n].strip() for n in range(len(lines))]

    return translate


def in_ctranslate2(model: str) -> Translate:
    import ctranslate2
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json")
    peer = ctranslate2.Translator(model, compute_type="float32", inter_threads=CORES, intra_threads=1)

    def translate(lines: list[str], size: int) -> list[str]:
        sources = [encoding.tokens for encoding in tokenizer.encode_batch([PREFIX + line for line in lines])]
        found = peer.translate_batch(sources, beam_size=1, max_batch_size=size, max_decoding_length=LONGEST)
        return [tokenizer.decode(list(map(tokenizer.token_to_id, one.hypotheses[0]))).strip() for one in found]

    return translate


def serve(side: str, model: str, lines: list[str]) -> dict:
    translate = {"tfm": ours, "transformers": in_transformers, "ctranslate2": in_ctranslate2}[side](model)
    sample = sorted(lines, key=len)[len(lines) // 2 - 128 :][:256]
    best = (
        {"batch_size": None}
        if side == "tfm"
        else fastest(SIZES, lambda batch_size: lambda: translate(sample, batch_size))
    )
    seconds = []
    for _ in range(2 if side == "tfm" else 1):  # the peers are warm by now
        started = time.perf_counter()
        translations = translate(lines, best["batch_size"])
        seconds.append(time.perf_counter() - started)
    return {"translations": translations, "seconds": seconds[-1], "first_seconds": seconds[0]} | best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--run", help="a run of tfm train --init")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    lines, references = ((arguments.data / f"multi30k/val.{x}").read_text("utf-8").splitlines() for x in ("en", "de"))
    if arguments.serve:
        print(json.dumps(serve(*arguments.serve, lines)))
        return
    if arguments.run:
        print(json.dumps(score(ours(arguments.run)(lines, None), references)))
        return
    with tempfile.TemporaryDirectory() as exported:
        subprocess.run(
            [sys.executable, "-m", "tfm", "export", MODEL, "--format", "ctranslate2", "--out", exported], check=True
        )
        found = {}
        for side, model in ("tfm", MODEL), ("transformers", MODEL), ("ctranslate2", exported):
            command = [sys.executable, "-m", "benchmarks.speed.t5", "--data", arguments.data, "--serve", side, model]
            environment = os.environ | ({} if side == "tfm" else PEER_ENVIRONMENT)
            found[side] = json.loads(
                subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout
            )
    own = found["tfm"]["translations"]
    for side, result in found.items():
        translations = result.pop("translations")
        same = 100 * sum(a == b for a, b in zip(own, translations, strict=True)) / len(own)
        figures = {
            "bleu": score(translations, references)["bleu"],
            "same": same,
            "ratio": result["seconds"] / found["tfm"]["seconds"],
        }
        print(json.dumps({"side": side, **result, **figures, "cpu": cpu_name()}))


if __name__ == "__main__":
    main()
