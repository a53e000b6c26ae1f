"""What came of translating a text, and what its user should be told."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tfm.data.markup.inlines import Inline
from tfm.data.tokenizers.protocol import UNKNOWN_MARK
from tfm.inference.lines import Lines
from tfm.tasks.translate.network import SearchNetwork
from tfm.tasks.translate.translations import Translation


class Outcome(NamedTuple):
    """Of one text."""

    translations: list[Translation]  # best first
    sources: list[list[int]]  # that the model read
    was_too_long: bool
    lost_a_number: bool
    kept_a_word: bool = False  # that the vocabulary cannot spell
    inlines: Sequence[list[Inline]] = ()  # of each translation, if the text was given so


def warn_of_faults(lines: Lines[str], outcomes: Sequence[Outcome], network: SearchNetwork) -> None:
    best = [outcome.translations[0] for outcome in outcomes]
    unknown = set(network.tokenizer.pieces(network.tokenizer.ids_of("unknown")))
    warn_of_unreadable(lines, (outcome.sources for outcome in outcomes), network)
    faults = {
        "has words that this model's vocabulary lacks, which stay as they are": (one.kept_a_word for one in outcomes),
        f"passes the {network.limits.longest_source} tokens that this model was trained on, so it is split, "
        "translated and joined again": (one.was_too_long for one in outcomes),
        "has a translation that the length limit cut short": (not one.finished for one in best),
        "has an empty translation": (line.strip() and not one.text for line, one in zip(lines, best, strict=True)),
        "has a number that its translation changes or lacks": (one.lost_a_number for one in outcomes),
        f"has {UNKNOWN_MARK} in its translation, for characters that this model cannot write": (
            not unknown.isdisjoint(one.tokens) for one in best
        ),
    }
    for fault, affected in faults.items():
        lines.warn(affected, fault)


def warn_of_unreadable(lines: Lines[Any], sources: Iterable[Sequence[list[int]]], network: SearchNetwork) -> None:
    """A published vocabulary may lack whole scripts."""
    unknown_ids = set(network.tokenizer.ids_of("unknown"))
    affected = (any(not unknown_ids.isdisjoint(ids) for ids in some) for some in sources)
    lines.warn(affected, "has characters that this model's vocabulary lacks, and that it cannot read")
