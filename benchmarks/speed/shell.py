"""`tfm translate` as a whole command, with a warm compilation cache: its start-up, and how it grows with the input."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.sides import Process, measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="an English translator")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--lines", type=int, default=1000, help="the smaller input; the larger has ten times as many")
    arguments = parser.parse_args()
    lines = (arguments.data / "multi30k/train.en").read_bytes().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:

        def translate(count: int) -> Process:
            Path(folder, "lines").write_bytes(b"".join(lines[:count]))
            return measured("-m", "tfm", "translate", arguments.run, "--input", Path(folder, "lines"))

        translate(1)
        turns = [(translate(1).seconds, measured("-c", "import jax, flax.linen").seconds) for _ in range(7)]
        one, bare = map(statistics.median, zip(*turns, strict=True))
        print(json.dumps({"one_line": one, "import": bare, "ratio": statistics.median(a / b for a, b in turns)}))
        # The first of each fills the cache. Compiling would add to the smaller's memory, and flatter the ratio.
        _, _, small, large = (translate(arguments.lines * times) for times in (1, 10, 1, 10))
        for name, less, more in zip(("seconds", "megabytes"), small, large, strict=False):
            print(json.dumps({name: [less, more], "ratio": more / less}))


if __name__ == "__main__":
    main()
