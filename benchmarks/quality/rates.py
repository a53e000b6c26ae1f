"""Whether a larger preset's rate is near the best, in a short run.

The rate is doubled until the validation loss stops falling. If that does not help at all, it is halved instead.
"""

import argparse
import json
import tempfile
from functools import cache
from pathlib import Path

import tfm
from benchmarks.texts import wiki_files
from tfm.tasks.masked_lm.presets import PRESETS as BERT_PRESETS
from tfm.tasks.translate.presets import PRESETS as TRANSLATOR_PRESETS

PRESETS = {
    "bert-mini": BERT_PRESETS["mini"],
    "bert-small": BERT_PRESETS["small"],
    "translator-small": TRANSLATOR_PRESETS["small"],
}


def final_loss(name: str, data: Path, **options) -> float:
    kind, preset = name.split("-")
    records: list[dict] = []
    options |= {"preset": preset, "callbacks": [records.append]}
    if kind == "bert":
        training, valid = wiki_files(data)
        tfm.pretrain("bert", training, valid_text=valid, valid_size=128, **options)
        return records[-1]["valid_mlm_loss"]
    train, valid = ([data / f"multi30k/{part}.{side}" for side in ("en", "de")] for part in ("train", "val"))
    tfm.train(*train, valid_source=valid[0], valid_target=valid[1], valid_size=256, **options)
    return records[-1]["valid_loss"]


def sweep(name: str, data: Path, scratch: Path, **options) -> None:
    @cache
    def loss_at(rate: float) -> float:
        out = scratch / f"{name}-{rate}"
        loss = final_loss(name, data, learning_rate=rate, out=out, cache=scratch / "cache", **options)
        print(json.dumps({"preset": name, "rate": rate, "loss": loss}), flush=True)
        return loss

    default = best = PRESETS[name].training.learning_rate
    for factor in 2, 1 / 2:
        while loss_at(best) > loss_at(best * factor):
            best *= factor
    print(json.dumps({"preset": name, "default": default, "best": best}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(PRESETS), help=f"any of {', '.join(PRESETS)}")
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--batch-tokens", type=int, default=2048)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.presets:
            sweep(name, arguments.data, Path(scratch), steps=arguments.steps, batch_tokens=arguments.batch_tokens)


if __name__ == "__main__":
    main()
