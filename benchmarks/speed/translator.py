"""`translate` on exports of a Multi30k translator and of its student, against the former in CTranslate2 by itself.

The peers are those of the job `translate`. The student is in int8, with its shortlist.
"""

from pathlib import Path

import sentencepiece

from benchmarks.sides import Turn
from benchmarks.speed.engines import require_exports
from benchmarks.speed.translate import peers, theirs

ON_EXPORTS = True
ASIDE = {
    "student": ("tfm student", peers()),
    "greedy_student": ("tfm student greedy", peers()),
    "same_folder_in_int8": ("tfm student", [f"{peer} shortlist student" for peer in peers("int8")]),
}


def make(side: str, data: Path, scratch: Path) -> Turn:
    require_exports(data, scratch)
    folder = scratch / ("int8" if "student" in side else "plain")
    lines = (data / "multi30k/test_2016_flickr.en").read_text(encoding="utf-8").splitlines()
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    tokens = sum(len(ids) + 1 for ids in pieces.encode(lines))
    if side.startswith("tfm"):
        import tfm

        model, options = tfm.load(folder), {"shortlist": "student" in side, "beam": 1 if "greedy" in side else 4}
        return Turn(lambda: len(model.translate(lines, **options)) and tokens)
    translate, facts = theirs(side, folder, pieces, lines)
    return Turn(lambda: len(translate()) and tokens, facts)
