"""The peak memory of `tfm.load`, above that of the imports, as a multiple of the size of the weights."""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

MODELS = [
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]


def peak() -> int:
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(name: str) -> dict:
    import jax

    from tfm import load

    before = peak()
    weights = sum(x.nbytes for x in jax.tree.leaves(jax.block_until_ready(load(name).params)))
    return {"model": name, "weights_mb": round(weights / 1e6), "ratio": round((peak() - before) / weights, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    models = parser.parse_args().models
    if len(models) == 1:
        print(json.dumps(measure(models[0])))
    else:
        for name in models:
            subprocess.run([sys.executable, "-m", "benchmarks.speed.loading", name], check=True)


if __name__ == "__main__":
    main()
