"""The texts that benchmarks share: Simple English Wikipedia, and random words for measurements that need no data."""

from pathlib import Path

import numpy as np

from tfm.data.tokenizers.wordpiece import SPECIAL, WordPiece


def wiki_files(data: Path) -> tuple[list[Path], Path]:
    """The files to train on, and the one to validate on."""
    *training, valid = sorted(data.glob("simplewiki/wiki_*.gz"))
    return training, valid


def sentences(count: int, vocabulary: int) -> list[list[int]]:
    """Random sentences of 8 to 39 words, known by their ranks. Words are as unequally common as a language's."""
    rng = np.random.default_rng(0)
    lengths, shares = rng.integers(8, 40, count), 1 / np.arange(1, vocabulary + 1)
    words = rng.choice(vocabulary, lengths.sum(), p=shares / shares.sum())
    return [sentence.tolist() for sentence in np.split(words, np.cumsum(lengths)[:-1])]


def write_documents(folder: Path, count: int, pieces: int) -> Path:
    """Documents of 100 sentences, and beside them a vocabulary of so many `pieces` that has each word whole."""
    words = [f"w{rank}" for rank in range(pieces - len(SPECIAL) - 1)]
    folder.mkdir(parents=True, exist_ok=True)
    WordPiece([*SPECIAL, ".", *words], lowercase=True).save(folder)
    lines = [" ".join(words[rank] for rank in ranks) + ".\n" for ranks in sentences(100 * count, len(words))]
    (folder / "text.txt").write_text("\n".join("".join(lines[n : n + 100]) for n in range(0, len(lines), 100)))
    return folder / "text.txt"


def write_pairs(folder: Path, count: int, vocabulary: int) -> Path:
    """A translation spells each word in another way."""

    def spelled(ranks: list[int], letters: str) -> str:
        return " ".join("".join(letters[int(digit)] for digit in str(rank)) for rank in ranks)

    folder.mkdir(parents=True, exist_ok=True)
    lines = [f"{spelled(x, 'abcdefghij')}\t{spelled(x, 'klmnopqrst')}\n" for x in sentences(count, vocabulary)]
    (folder / "pairs.tsv").write_text("".join(lines))
    return folder / "pairs.tsv"
