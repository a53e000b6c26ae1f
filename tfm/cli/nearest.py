"""`tfm nearest`."""

import argparse
from collections.abc import Iterator

from tfm.cli.answers import answer_inputs
from tfm.cli.arguments import add_model, load_model
from tfm.cli.inputs import add_input
from tfm.inference.lines import Lines
from tfm.runtime.console import json_line, printable, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, runs_it=False)
    add_input(parser)
    parser.add_argument("--top-k", type=int, default=10, metavar="N", help="Words for each line. [10]")
    parser.add_argument("--json", action="store_true", help='For each line, a list of {"word", "score"}.')
    parser.epilog = "A line is a word, or a sum with spaces around its signs: king - man + woman. A plus is optional."


def run(a: argparse.Namespace) -> int:
    vectors = load_model(a, "nearest")

    def answer(lines: Lines[str]) -> Iterator[str]:
        for index, line in enumerate(lines):
            terms = list(zip(["+", *line.split()], line.split(), strict=False))
            added = [word for sign, word in terms if sign != "-" and word not in ("+", "-")]
            taken = [word for sign, word in terms if sign == "-"]
            if unknown := [word for word in added + taken if word not in vectors]:
                hint = "; put spaces around the signs of a sum" if any(sign in unknown[0] for sign in "+-") else ""
                fault = f"has no answer, since there is no vector for {unknown[0][:60]!r}{hint}"
                warn(f"{lines.place(index)} {fault}")
            answerable = sorted(added) != sorted(taken) and not unknown
            found = vectors.nearest(added, taken, top_k=a.top_k) if answerable else []
            yield json_line(found) if a.json else printable(" ".join(entry["word"] for entry in found))

    return answer_inputs(a, answer, as_json=a.json)
