"""The target pieces that are worth scoring for a source, as in the lexical shortlists of Jean et al. 2015."""

import io
import math
import zipfile
import zlib
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from tfm.errors import UserError, first_line
from tfm.runtime.paths import Path

FILE = "shortlist.npz"
COMMON, LIKELY = 1024, 11  # pieces for every source, and for each of its pieces
MOST_TOKENS = 2**23  # of the pairs that are counted, on their longer side
PIECES_AT_ONCE = 256
NONE = -1


class Shortlist(NamedTuple):
    common: Int[np.ndarray, " common"]
    likely: Int[np.ndarray, "vocab likely"]  # for each source piece. `NONE` fills a row up

    @classmethod
    def of_pairs(cls, sources: Any, targets: Any, vocab_size: int, least_share: float = 0) -> "Shortlist":
        """From two aligned `Sequences`. A common piece is in more than the `least_share` of the targets.

        A likely piece shares the most pairs with a source piece, above chance.
        """
        stride = math.ceil(max(len(sources.values), len(targets.values)) / MOST_TOKENS)
        in_source, in_target = (_incidence(side, stride, vocab_size) for side in (sources, targets))
        source_counts, target_shares = in_source.sum(axis=0), in_target.mean(axis=0)
        common = np.argsort(-target_shares, kind="stable")[: min(COMMON, np.count_nonzero(target_shares > least_share))]
        target_shares[common] = np.inf  # so that none of them is listed again

        likely, by_piece = np.full((vocab_size, LIKELY), NONE, np.int32), in_source.T.tocsr()
        for first in range(0, vocab_size, PIECES_AT_ONCE):
            shared = by_piece[first : first + PIECES_AT_ONCE] @ in_target
            rows = (np.split(part, shared.indptr[1:-1]) for part in (shared.indices, shared.data))
            for piece, (others, counts) in enumerate(zip(*rows, strict=True), first):
                excess = counts - source_counts[piece] * target_shares[others]
                best = np.argsort(-excess)[: min(LIKELY, np.count_nonzero(excess > 0))]
                likely[piece, : len(best)] = others[best]
        return cls(common.astype(np.int32), likely)

    @classmethod
    def load(cls, folder: Path) -> "Shortlist | None":
        if not (folder / FILE).exists():
            return None
        try:
            return cls(**np.load(io.BytesIO((folder / FILE).read_bytes())))
        except (zipfile.BadZipFile, zlib.error, ValueError, TypeError, EOFError, RuntimeError) as error:
            raise UserError(
                f"{folder / FILE} is damaged ({first_line(error)}); restore it from a copy, or remove it"
            ) from None

    def save(self, folder: Path) -> None:
        with (folder / FILE).open("wb") as file:
            np.savez_compressed(file, **self._asdict())

    def own_candidates(self, sources: Int[np.ndarray, "batch length"]) -> Int[np.ndarray, "batch candidates"]:
        """Those beside the common ones, each once. A source's own pieces are there for its names.

        `NONE`s fill the rows up, and also pad the sources.
        """
        likely = np.where(sources[..., None] == NONE, NONE, self.likely[sources]).reshape(len(sources), -1)
        found = np.sort(np.hstack([sources, likely]), axis=1)
        found[:, 1:][found[:, 1:] == found[:, :-1]] = NONE
        return np.where(np.isin(found, self.common), NONE, found)


def _incidence(side: Any, stride: int, vocab_size: int) -> Any:
    """A sparse matrix with a row for every Nth sequence, and a 1 for each piece that it has."""
    from scipy import sparse  # slow to import, and translating has no use for it

    chosen = [side[index] for index in range(0, len(side), stride)]
    rows = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
    found = sparse.csr_array((np.ones(len(rows), bool), (rows, np.concatenate(chosen))), (len(chosen), vocab_size))
    return found.astype(np.float32)
