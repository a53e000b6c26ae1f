"""What a translator's folder says of its training pairs. An older one says less, and its other files tell the rest."""

from collections.abc import Sequence
from typing import NamedTuple

from tfm.data.readers.languages import languages_in_names
from tfm.data.segments import are_sentence_pairs
from tfm.runs.folder import Run


class Limits(NamedTuple):
    """What the training pairs were like."""

    longest_source: int  # in tokens, with </s>
    length_ratio: float  # target tokens for each source token
    prefix: str | None = ""  # that stood before each source; None if there was one, and it is not known
    sentences: bool | None = None  # whether each was one sentence and its translation; None if that is not known
    languages: Sequence[str] | None = None  # of the sources and of the targets, if the data named them


def stored_limits(run: Run) -> Limits:
    settings = run.settings()
    limits = Limits(**settings["limits"])
    sample = run.folder / "valid.source", run.folder / "valid.target"
    if limits.sentences is None and all(file.exists() for file in sample):
        sources, targets = (file.read_bytes().decode(errors="replace").split("\n")[:-1] for file in sample)
        pairs = list(zip(sources, targets, strict=False))
        limits = limits._replace(sentences=are_sentence_pairs(pairs) if pairs else None)
    if limits.languages is None:
        data = (settings.get("origin") or {}).get("data", {})
        names = settings.get("languages") or data.get("languages") or data.get("columns")
        if not names and data.get("source"):
            names = languages_in_names(data["source"][0], data["target"][0])
        if names and not any(str(name).isdecimal() for name in names):
            limits = limits._replace(languages=names)
    return limits
