"""A BERT-Tiny student in int8 under `predict`, against its MiniLM teacher in ONNX Runtime, on Banking77's test set."""

import csv
from pathlib import Path

from benchmarks.sides import Turn
from benchmarks.speed.engines import bare_onnx, require_exports, tokenizer_of

ON_EXPORTS = True
ASIDE = {"teacher_in_int8": ("tfm", ["onnxruntime teacher-int8"]), "same_folder": ("tfm", ["onnxruntime int8"])}


def peers() -> list[str]:
    return ["onnxruntime plain"]


def make(side: str, data: Path, scratch: Path) -> Turn:
    require_exports(data, scratch)
    with (data / "banking77/test.csv").open(encoding="utf-8", newline="") as file:
        lines = [row["text"] for row in csv.DictReader(file)]
    tokens = sum(map(len, tokenizer_of(scratch / "plain").encode_batch_fast(lines)))
    if side == "tfm":
        import tfm

        model = tfm.load(scratch / "int8")
        return Turn(lambda: len(model.predict(lines)) and tokens)
    run, facts = bare_onnx(scratch / side.split()[1], lines)
    return Turn(lambda: len(run().argmax(axis=1)) and tokens, facts)
