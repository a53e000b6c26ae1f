"""The text that the pretraining benchmarks share."""

from pathlib import Path


def wiki_files(data: Path) -> tuple[list[Path], Path]:
    """To train on, and to validate on."""
    *training, valid = sorted(data.glob("simplewiki/wiki_*.gz"))
    return training, valid
