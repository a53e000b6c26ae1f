"""Pretrains each kind of model for the same time on the same text, and probes it on parts of speech and sentiment.

The text is tokenised before the clock starts. A probe is a linear model on one frozen layer.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import tfm
from benchmarks.texts import wiki_files
from tfm.catalogue import BACKBONES
from tfm.training.reporting import METRICS, read_metrics

PROBES = {
    "ud_ewt": ("tag", "ud_ewt/en_ewt-ud-train.conllu.gz", "ud_ewt/en_ewt-ud-dev.conllu.gz", 2001),
    "sst2": ("classify", "sst2/train.tsv.gz", "sst2/dev.tsv", 10_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(BACKBONES))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/generations"))
    parser.add_argument("--minutes", default="3")
    arguments = parser.parse_args()
    training, valid = wiki_files(arguments.data)
    for kind in arguments.kinds:
        out = arguments.out / kind
        command = [sys.executable, "-m", "tfm", "pretrain", kind, "--text", *training, "--valid-text", valid]
        command += ["--out", out, "--cache", arguments.out / "cache", "--minutes", arguments.minutes]
        subprocess.run([*command, "--prepare-only"], check=True)
        subprocess.run(command, check=True)
        last = [record for record in read_metrics(out / METRICS) if "epoch" in record][-1]
        found = {"kind": kind, "epochs": round(last["epoch"], 2), "seconds": round(last["seconds"])}
        for name, (task, train, dev, examples) in PROBES.items():
            scores = tfm.probe(task, out, arguments.data / train, arguments.data / dev, examples=examples).scores
            found[name] = [round(score, 1) for score in scores]
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
