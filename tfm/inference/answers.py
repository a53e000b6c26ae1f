"""Each input gets its own answer or its own refusal. Whoever asked decides how to show them."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tfm.errors import UserError
from tfm.inference.lines import Lines, Notice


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


def answer_each(answer: Callable[[Lines[Any]], Iterable[Any]], lines: Lines[Any]) -> Answers:
    """`answer` is a model's method, which refuses all the lines of a call for one of them. Halving finds which."""

    def of_part(start: int, stop: int) -> Answers:
        notices: list[Notice] = []
        try:
            return Answers(list(answer(lines.part(start, stop, notices.append))), notices)
        except UserError as error:
            if stop - start == 1:
                return Answers([Refusal.of(lines.first + start, lines.place(start), error)], [])
        middle = (start + stop) // 2
        first, second = of_part(start, middle), of_part(middle, stop)
        return Answers(first.each + second.each, first.notices + second.notices)

    return of_part(0, len(lines)) if lines else Answers([], [])
