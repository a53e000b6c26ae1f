"""The names of a head's classes."""

from collections.abc import Callable, Iterable, Sequence

from tfm.data.readers.examples import spelling
from tfm.errors import UserError
from tfm.runtime.console import listed


def respelled(labels: Iterable[tuple[str, Callable[[], str]]]) -> str | None:
    """Of labels, each with where it stands: the first that an earlier one differs from only in `spelling`."""
    seen: dict[str | int, str] = {}
    for label, where in labels:
        if (other := seen.setdefault(spelling(label), label)) != label:
            return f"{where()} has the label {label!r}, and others have {other!r}"
    return None


class Labels:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self.numbers = {name: number for number, name in enumerate(names)}
        self._spelled = {spelling(name): name for name in names}

    def has(self, label: str) -> bool:
        return spelling(label) in self._spelled

    def match(self, label: str, where: str) -> str:
        if not self.has(label):
            known = listed(self.names, 20)
            raise UserError(f"{where} has the label {label[:60]!r}, which training never saw; the model knows {known}")
        return label if label in self.numbers else self._spelled[spelling(label)]
