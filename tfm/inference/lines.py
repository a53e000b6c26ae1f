"""A model's inputs. Each gets its own answer or its own refusal, and whoever asked decides how to show them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from tfm.data.readers.examples import Example
from tfm.data.readers.records import is_in_memory
from tfm.data.readers.text import require_short
from tfm.errors import UserError
from tfm.runtime.console import counted, muted, quoted, warn

T = TypeVar("T")
END_UNREAD = "end is not read"  # closes the fault of any text that is cut


class Notice(NamedTuple):
    """Something to know about one input, which was answered all the same."""

    number: int  # of the input, from 0
    place: str
    fault: str  # it starts with a verb
    text: Any

    @property
    def is_of_a_cut(self) -> bool:
        return self.fault.endswith(END_UNREAD)


Notify = Callable[[list[Notice]], None]


class Tally:
    """A `Notify` that keeps the first notice of each fault, and a count."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._firsts: dict[str, Notice] = {}
        self._counts: Counter[str] = Counter()

    def __call__(self, notices: list[Notice]) -> None:
        for notice in notices:
            self._firsts.setdefault(notice.fault, notice)
            self._counts[notice.fault] += 1

    def show(self) -> None:
        for fault, first in self._firsts.items():
            example = quoted(" ".join(first.text) if isinstance(first.text, list | tuple) else first.text)
            warn(f"{first.place} {fault} ({counted(self._counts[fault], self._unit)} in all): {example}")


def show(notices: list[Notice], unit: str = "line") -> None:
    """A warning for each fault, with its first input and a count."""
    tally = Tally(unit)
    tally(notices)
    tally.show()


def unheeded(notices: list[Notice]) -> None:
    """A `Notify` for lines whose notices are given elsewhere."""


class Lines(list[T]):
    """Inputs that know their places, such as "news.txt, line 7", so that a message can point at one.

    `first` is the number of inputs before them, and `notify` gets their notices.
    """

    def __init__(
        self, lines: Iterable[T], places: Sequence[str] | None = None, first: int = 0, notify: Notify = show
    ) -> None:
        super().__init__(lines)
        self.first, self._places, self._notify = first, places, notify

    def place(self, index: int) -> str:
        return f"line {self.first + index + 1}" if self._places is None else self._places[index]

    def replaced(self, lines: Iterable[Any]) -> "Lines[Any]":
        """Other lines in the same places."""
        return Lines(lines, self._places, self.first, self._notify)

    def part(self, start: int, stop: int, notify: Notify) -> "Lines[T]":
        return Lines(self[start:stop], self._places and self._places[start:stop], self.first + start, notify)

    def warn(self, affected: Iterable[object], fault: str) -> None:
        """Gives a notice of each line that is `affected`, which has a truth value for each."""
        indices = [index for index, is_affected in enumerate(affected) if is_affected]
        self._notify([Notice(self.first + index, self.place(index), fault, self[index]) for index in indices])


def lines_of(examples: Sequence[Example]) -> Lines[tuple[str, ...]]:
    places = [example.where() for example in examples]
    return Lines((example.texts for example in examples), places, notify=partial(show, unit="example"))


def as_lines(lines: Iterable[T]) -> Lines[T]:
    """Each is a text, or a few."""
    if isinstance(lines, str):
        raise UserError("give a list of lines, not one string")
    listed = lines if isinstance(lines, Lines) else Lines(lines)
    if is_table(lines) or any(isinstance(line, Mapping) for line in listed):
        raise UserError("give a list of lines, not a table: one column, or zip of the columns that make a pair")
    for index, line in enumerate(listed):
        require_short(line if isinstance(line, list | tuple) else [line], listed.place(index))
    return listed


def as_texts(lines: Iterable[Any]) -> Lines[str]:
    listed = as_lines(lines)
    for index, line in enumerate(listed):
        if not isinstance(line, str):
            raise UserError(f"{listed.place(index)} is not text: {quoted(line)}")
    return listed


def is_table(lines: Any) -> bool:
    """Going through one would give the names of its columns. The keys of any other dict may well be the lines."""
    if isinstance(lines, Mapping):
        return any(map(_is_column_of_texts, lines.values()))
    return is_in_memory(lines)


def _is_column_of_texts(values: Any) -> bool:
    is_column = isinstance(values, Collection) and not isinstance(values, str | Mapping)
    return is_column and isinstance(next(iter(values), None), str)


class Refusal(NamedTuple):
    """Stands in place of an answer."""

    number: int  # of the input, from 0
    message: str

    @classmethod
    def of(cls, number: int, place: str, error: UserError) -> "Refusal":
        return cls(number, str(error) if place in str(error) else f"{place.rstrip(',')}: {error}")


class Answers(NamedTuple):
    each: list[Any]  # an answer or a `Refusal` for each input, in order
    notices: list[Notice]


def require_options(answer: Callable[[Lines[Any]], Iterable[Any]]) -> None:
    """Raises a fault of the model or of the options, which is no line's."""
    with muted(True):
        list(answer(Lines([])))


def answer_each(answer: Callable[[Lines[Any]], Iterable[Any]], lines: Lines[Any]) -> Answers:
    """`answer` is a model's method, which refuses all the lines of a call for one of them. Halving finds which."""

    def of_part(start: int, stop: int) -> Answers:
        notices: list[Notice] = []
        try:
            return Answers(list(answer(lines.part(start, stop, notices.extend))), notices)
        except UserError as error:
            require_options(answer)
            if stop - start == 1:
                return Answers([Refusal.of(lines.first + start, lines.place(start), error)], [])
        middle = (start + stop) // 2
        first, second = of_part(start, middle), of_part(middle, stop)
        return Answers(first.each + second.each, first.notices + second.notices)

    return of_part(0, len(lines)) if lines else Answers([], [])
