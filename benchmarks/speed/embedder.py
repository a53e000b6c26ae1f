"""`embed` on exports of MiniLM and of its student, against MiniLM's export in ONNX Runtime by itself."""

import csv
from pathlib import Path

from benchmarks.sides import Turn
from benchmarks.speed.engines import bare_onnx, require_exports, tokenizer_of

ON_EXPORTS = True
ASIDE = {
    "student": ("tfm float32", ["onnxruntime plain"]),
    "student_in_int8": ("tfm int8", ["onnxruntime plain"]),
    "same_folder_in_int8": ("tfm int8", ["onnxruntime int8"]),
}


def peers() -> list[str]:
    return ["onnxruntime plain"]


def make(side: str, data: Path, scratch: Path) -> Turn:
    require_exports(data, scratch)
    with (data / "stsb/stsb-en-dev.csv").open(encoding="utf-8", newline="") as file:
        lines = [row[0] for row in csv.reader(file)]
    tokens = sum(map(len, tokenizer_of(scratch / "plain").encode_batch_fast(lines)))
    library, name, *_ = *side.split(), "plain"
    if library == "tfm":
        import tfm

        model = tfm.load(scratch / name)
        return Turn(lambda: len(model.embed(lines)) and tokens)
    run, facts = bare_onnx(scratch / name, lines)
    return Turn(lambda: len(run()) and tokens, facts)
