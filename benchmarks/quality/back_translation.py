"""What back-translation gains on Multi30k, with 5,000 real pairs and the German side of the rest, by default flags."""

import argparse
import json
import tempfile
from pathlib import Path

import tfm

REAL = 5000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    folder = parser.parse_args().data / "multi30k"

    def read(part: str) -> list[tuple[str, str]]:
        sides = ((folder / f"{part}.{side}").read_text(encoding="utf-8").splitlines() for side in ("en", "de"))
        return list(zip(*sides, strict=True))

    real, german, valid = read("train")[:REAL], [target for _, target in read("train")[REAL:]], read("val")
    with tempfile.TemporaryDirectory() as out:
        backward = tfm.train(pairs=[pair[::-1] for pair in real], out=f"{out}/backward")
        written = list(zip(backward.translate(german), german, strict=True))
        for name, pairs in {"real": real, "with_back_translation": real + written}.items():
            model = tfm.train(pairs=pairs, valid_pairs=valid, out=f"{out}/{name}")
            print(
                json.dumps({"pairs": name, "bleu": model.evaluate(pairs=read("test_2016_flickr"))["bleu"]}), flush=True
            )


if __name__ == "__main__":
    main()
