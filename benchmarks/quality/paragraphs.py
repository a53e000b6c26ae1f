"""Whether a translator loses anything on paragraphs: `t5-small` on WMT14's English to German, with default flags.

The sentences are joined into paragraphs and translated. Then they are translated singly, and the translations are
joined in the same way. Both are scored against the joined references.
"""

import argparse
import gzip
import json
from pathlib import Path

import tfm
from tfm.metrics.texts import score
from tfm.runtime.process import use_each_core

MODEL, PREFIX = "google-t5/t5-small", "translate English to German:"
SENTENCES = 5  # in a paragraph


def read(path: Path, count: int) -> list[str]:
    with gzip.open(path, "rt", encoding="utf-8", newline="\n") as file:
        return [line.strip() for line in file][:count]


def joined(sentences: list[str]) -> list[str]:
    return [" ".join(sentences[first : first + SENTENCES]) for first in range(0, len(sentences), SENTENCES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--lines", type=int, default=500, help="how many of the test set's first lines to take")
    arguments = parser.parse_args()
    sources = read(arguments.data / "wmt14/newstest2014.eng.gz", arguments.lines)
    references = joined(read(arguments.data / "wmt14/newstest2014.deu.gz", arguments.lines))
    use_each_core()  # as the `tfm` command does
    model = tfm.load(MODEL)
    translations = {
        "bleu_as_paragraphs": model.translate(joined(sources), prefix=PREFIX),
        "bleu_singly": joined(model.translate(sources, prefix=PREFIX)),
    }
    print(json.dumps({name: score(found, references)["bleu"] for name, found in translations.items()}))


if __name__ == "__main__":
    main()
