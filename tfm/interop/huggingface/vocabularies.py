"""Whether a published model's vocabulary is whole. JSON that is cut short does not parse, but the other formats do."""

import re

from tfm.data.readers.text import read_json, read_lines
from tfm.data.tokenizers import marian, pipeline
from tfm.data.tokenizers.from_sentence_piece import FAIRSEQ, NORMALIZER, protobuf_fields
from tfm.data.tokenizers.tokenizer_config import added_tokens, read_tokenizer_config
from tfm.errors import UserError
from tfm.runtime.paths import Path

FEW_SPARE = 64  # embeddings with no piece, which any table may have
LARGEST_MULTIPLE = 1024  # to which a table is padded
_SPECIAL = re.compile(r"<.+>|\[.+\]")


def require_whole(folder: Path, pieces: int, embeddings: int) -> None:
    if pieces > embeddings:
        raise UserError(f"{folder} has {pieces} pieces in its tokenizer, and only {embeddings} embeddings")
    if (folder / pipeline.FILE).exists():
        return
    if (file := folder / "vocab.txt").exists() and not _is_padding(pieces, embeddings):
        raise _cut_short(file, f"it has {pieces:,} pieces for {embeddings:,} embeddings")
    if (file := folder / "merges.txt").exists() and (piece := _unmerged_piece(folder)):
        raise _cut_short(file, f"it has no merge that makes {piece!r}")
    for name in *marian.FILES[:2], FAIRSEQ:
        if (file := folder / name).exists() and NORMALIZER not in dict(protobuf_fields(file.read_bytes())):
            raise UserError(f"{file} is cut short: it has no normalizer; download or copy it again")


def _cut_short(file: Path, sign: str) -> UserError:
    return UserError(
        f"{file} is cut short: {sign}; download or copy it again, "
        f"or if it is meant so, write a {pipeline.FILE} with transformers' AutoTokenizer and save_pretrained"
    )


def _is_padding(pieces: int, embeddings: int) -> bool:
    """Whether the spare embeddings are few, or round the table up to a multiple of a power of two."""
    multiple = min(embeddings & -embeddings, LARGEST_MULTIPLE)
    return embeddings - pieces <= min(max(FEW_SPARE, multiple), pieces // 2)


def _unmerged_piece(folder: Path) -> str | None:
    """One that two others would make, and that no merge makes."""
    pieces = read_json(folder / "vocab.json")
    made = {line.replace(" ", "") for line in read_lines(folder / "merges.txt")}
    made |= {piece for piece in pieces if len(piece) == 1}
    whole = added_tokens(read_tokenizer_config(folder))
    for piece in pieces:
        if piece in made or piece in whole or _SPECIAL.fullmatch(piece):
            continue
        if any(piece[:n] in made and piece[n:] in made for n in range(1, len(piece))):
            return piece
    return None
