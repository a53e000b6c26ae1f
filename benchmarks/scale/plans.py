"""The table in docs/results.md: `--dry-run` of each preset on 1 and 8 H100s. It needs the cuda extra, and no GPU."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import texts
from tfm.tasks.masked_lm.presets import PRESETS as BERT_PRESETS
from tfm.tasks.translate.presets import PRESETS as TRANSLATOR_PRESETS

PRESETS = [*(("translator", name) for name in TRANSLATOR_PRESETS), *(("bert", name) for name in BERT_PRESETS)]
WORDS = 100_000  # enough to fill the largest preset's vocabulary


def write_data(folder: Path) -> None:
    texts.write_documents(folder, 300, WORDS)
    texts.write_pairs(folder, 30_000, WORDS)


def dry_run(python: Path | str, folder: Path, kind: str, flags: str) -> dict:
    command = {"translator": "train --pairs pairs.tsv", "bert": "pretrain bert --text text.txt"}[kind]
    arguments = f"-m tfm {command} {flags} --out {kind} --dry-run".split()
    return json.loads(subprocess.run([python, *arguments], cwd=folder, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_data(Path(name))
        for kind, preset in PRESETS:
            plans = [dry_run(sys.executable, Path(name), kind, f"--preset {preset} --on h100:{n}") for n in (1, 8)]
            cells = [f"{kind} `{preset}`", f"{plans[0]['parameters'] / 1e6:.1f}M", f"{plans[0]['state_gb']:.2f}"]
            for plan in plans:
                chosen = f" with `--accumulate {plan['accumulate']}`" if plan["accumulate"] > 1 else ""
                cells.append(f"{plan['working_gb']:.2f}{chosen}{' `--remat`' * plan['remat']}")
                if not plan["fits"]:
                    cells[-1] += ", which does not fit"
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
