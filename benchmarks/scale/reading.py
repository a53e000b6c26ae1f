"""How time and memory grow with ten times the rows: whole commands that prepare or label each kind of table.

The rows are Tatoeba's English and French, each with a number that makes it new.
"""

import argparse
import json
import tempfile
from itertools import cycle, islice
from pathlib import Path

import pandas

import tfm
from benchmarks.scale.corpus import measured
from tfm.data.readers.pairs import PairsTable

WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True, force_ascii=False),
    "parquet": lambda table, path: table.to_parquet(path, row_group_size=len(table)),
}
COMMANDS = {
    "translation": ["train", "--prepare-only", "--columns", "text", "french", "--pairs"],
    "pretraining": ["pretrain", "bert", "--prepare-only", "--vocab-size", "8000", "--no-nsp", "--text"],
    "fine-tuning": ["finetune", "classify", "--prepare-only", "--text-columns", "text", "--train"],
    "labelling": ["predict", "--text-columns", "text", "--input"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--rows", type=int, default=100_000, help="of the smaller table")
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2", help="to fine-tune")
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=["csv", "parquet"])
    parser.add_argument("--jobs", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    arguments = parser.parse_args()
    pairs = islice(cycle(PairsTable(arguments.data / "tatoeba/fra.txt.gz", (0, 1))), 10 * arguments.rows)
    rows = [(f"{n}: {english}", f"{n} : {french}", n % 2) for n, (english, french) in enumerate(pairs)]
    # Tatoeba is sorted by length.
    table = pandas.DataFrame(rows, columns=["text", "french", "label"]).sample(frac=1, random_state=0)
    for format in arguments.formats:
        with tempfile.TemporaryDirectory() as name:
            files = [Path(name, f"{size}.{format}") for size in ("small", "large")]
            WRITERS[format](table[: arguments.rows], files[0])
            WRITERS[format](table, files[1])
            for job in arguments.jobs:
                more = ["--model", arguments.model] if job == "fine-tuning" else []
                if job == "labelling":
                    examples = table[["text", "label"]][:100]
                    more = [tfm.finetune("classify", arguments.model, examples, out=Path(name, "run"), steps=0).folder]
                outs = [Path(name, f"{job}-{file.name if job == 'labelling' else file.stem}") for file in files]
                small, large = map(measured, ([*COMMANDS[job], file, *more] for file in files), outs)
                found = {key: [small[key], large[key], large[key] / small[key]] for key in small}
                print(json.dumps({"job": job, "format": format, **found}), flush=True)


if __name__ == "__main__":
    main()
