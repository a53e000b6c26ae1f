"""Fine-tunes a BERT with default flags, and with PyTorch's usual recipe, on each data set in turn.

A time is a whole process: imports, reading, compiling (with no cache), training and scoring. `tfm` picks its checkpoint
on examples held out from the training file, so neither side sees the file that it is scored on.
"""

import argparse
import gzip
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.sides import PEER_ENVIRONMENT, cpu_name

MODEL = "google/bert_uncased_L-2_H-128_A-2"
# The kind, the metric, and the files to train on and to score. A `*` stands for a part that `split_files` writes.
SETS = {
    "sms_spam": ("classify", "accuracy", "*sms.train", "*sms.dev"),
    "sst2": ("classify", "accuracy", "sst2/train.tsv.gz", "sst2/dev.tsv"),
    "mrpc": ("classify", "accuracy", "mrpc/train.tsv", "mrpc/dev.tsv"),
    "stsb": ("regress", "spearman", "stsb/stsb-en-train.csv", "stsb/stsb-en-dev.csv"),
    "ud_ewt": ("tag", "accuracy", "ud_ewt/en_ewt-ud-train.conllu.gz", "ud_ewt/en_ewt-ud-dev.conllu.gz"),
    "wnut17": ("tag", "f1", "wnut17/wnut17train.conll", "wnut17/emerging.dev.conll"),
    "squad": ("qa", "f1", "*squad.train.json", "*squad.dev.json"),
}


def split_files(data: Path, scratch: Path) -> None:
    """The last 1,000 messages are scored, and every sixth article of SQuAD 1.1's development set."""
    lines = (data / "sms_spam/SMSSpamCollection").read_bytes().splitlines(keepends=True)
    (scratch / "sms.train").write_bytes(b"".join(lines[:-1000]))
    (scratch / "sms.dev").write_bytes(b"".join(lines[-1000:]))
    articles = json.loads(gzip.decompress((data / "squad1/dev-v1.1.json.gz").read_bytes()))["data"]
    for name, scored in (("train", False), ("dev", True)):
        part = [article for number, article in enumerate(articles) if (number % 6 == 5) == scored]
        (scratch / f"squad.{name}.json").write_text(json.dumps({"data": part}))


def serve(side: str, name: str, train: str, dev: str, out: str, model: str, seed: int, precision: str) -> None:
    kind, metric, *_ = SETS[name]
    if side == "tfm":
        import tfm

        scores = tfm.finetune(kind, model, train, out=out, seed=seed).evaluate(dev)
    else:
        from benchmarks.quality.finetune_torch import train_and_score

        scores = train_and_score(kind, model, train, dev, seed, precision)
    print(json.dumps(scores[metric]))


def measure(side: str, name: str, seed: int, arguments: argparse.Namespace, scratch: Path) -> dict:
    files = [scratch / file[1:] if file[0] == "*" else arguments.data / file for file in SETS[name][2:]]
    options = ["--data", arguments.data, "--seeds", str(seed), "--precision", arguments.precision]
    options += ["--model", arguments.model]
    command = [
        sys.executable,
        "-m",
        "benchmarks.quality.finetune",
        *options,
        "--serve",
        side,
        name,
        *files,
        scratch / f"{name}-{seed}",
    ]
    cold = {"JAX_COMPILATION_CACHE_DIR": str(scratch / f"compiled-{name}-{seed}")}
    environment, started = os.environ | (cold if side == "tfm" else PEER_ENVIRONMENT), time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment)
    return {SETS[name][1]: json.loads(done.stdout), "seconds": time.perf_counter() - started}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS), help=f"any of {', '.join(SETS)}; all by default")
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--model", default=MODEL, help="a run of ours goes with --sides tfm")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--sides", nargs="+", choices=("tfm", "torch"), default=["tfm", "torch"])
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32", help="PyTorch's")
    parser.add_argument("--serve", nargs=5, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(*arguments.serve, arguments.model, arguments.seeds[0], arguments.precision)
        return
    with tempfile.TemporaryDirectory() as scratch:
        split_files(arguments.data, Path(scratch))
        for seed, name, side in itertools.product(arguments.seeds, arguments.sets, arguments.sides):
            found = measure(side, name, seed, arguments, Path(scratch))
            print(json.dumps({"set": name, "seed": seed, "side": side, **found, "cpu": cpu_name()}), flush=True)


if __name__ == "__main__":
    main()
