"""How long a command that is kept open takes to answer one line, once it has met the shortest and the longest."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--lines", type=int, default=100)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="as given to tfm, such as: translate RUN")
    arguments = parser.parse_args()
    lines = (arguments.data / "multi30k/val.en").read_text(encoding="utf-8").splitlines()[: arguments.lines]
    if arguments.command[0] == "fill-mask":
        lines = [line.replace(" ", " [MASK] ", 1) for line in lines]

    command = [sys.executable, "-m", "tfm", *arguments.command]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as worker:

        def seconds_to_answer(line: str) -> float:
            started = time.perf_counter()
            print(line, file=worker.stdin, flush=True)
            if not worker.stdout.readline():
                sys.exit(f"{arguments.command} ended without an answer")
            return time.perf_counter() - started

        warming = seconds_to_answer(min(lines, key=len)) + seconds_to_answer(max(lines, key=len))
        seconds = list(map(seconds_to_answer, lines))
    print(json.dumps({"warming": warming, "median": statistics.median(seconds), "most": max(seconds)}))


if __name__ == "__main__":
    main()
