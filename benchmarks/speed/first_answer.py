"""The seconds of a whole command on one line: with an export, and with its run and a warm compilation cache."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.sides import measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=("translate", "embed", "predict"))
    parser.add_argument("run")
    parser.add_argument("export")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "line").write_text("A dog runs on the beach.\n")
        flags = ["--input", Path(folder, "line"), *["--out", Path(folder, "out.npy")] * (arguments.command == "embed")]
        models = arguments.run, arguments.export
        _, *turns = ([measured("-m", "tfm", arguments.command, x, *flags).seconds for x in models] for _ in range(6))
    run, export = map(statistics.median, zip(*turns, strict=True))
    print(json.dumps({"run": run, "export": export, "ratio": statistics.median(b / a for a, b in turns)}))


if __name__ == "__main__":
    main()
