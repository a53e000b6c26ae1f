"""Computes the requests that wait together, and gives each its own answers or its own error.

One thread runs the model, in turns. A lone request starts at once, and any other turn takes what came during the last.
A large request takes several turns, and goes to the back after each. All else here happens on the event loop's thread.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

from tfm.errors import UserError
from tfm.inference.lines import Answers, Lines, Refusal, answer_each
from tfm.runtime.console import muted

GATHERING_SECONDS = 0.001


class Failure(Exception):
    """A fault of ours or of a library's, which is its one argument. A future could not carry every kind."""


@dataclass(frozen=True)
class Job:
    """What to do with each input. Requests with equal jobs are computed together."""

    function: Callable[..., Iterable[Any]]
    options: tuple[Any, ...] = ()

    def __call__(self, lines: Lines[Any]) -> Iterable[Any]:
        return self.function(lines, *self.options)


@dataclass(eq=False)
class Order:
    """One request's inputs, and their answers so far."""

    job: Job
    lines: Lines[Any]
    weights: Sequence[int]  # of each input: how many short texts it is worth
    done: asyncio.Future[Answers]
    answers: Answers = field(default_factory=lambda: Answers([], []))


class Batcher:
    def __init__(self, turn: int, observe: Callable[[int], object]) -> None:
        """A turn ends once it has this weight. `observe` is told how many inputs each one had."""
        self.waiting = 0  # the weight of the orders that are not done
        self._turn, self._observe = turn, observe
        self._orders: dict[Order, None] = {}  # in the order of their turns
        self._arrived = asyncio.Event()
        self._thread = ThreadPoolExecutor(1, "model")

    def submit(self, job: Job, lines: Lines[Any], weights: Sequence[int]) -> asyncio.Future[Answers]:
        """Whoever finishes the future early, as for a caller who has left, takes the rest off the queue."""
        order = Order(job, lines, weights, asyncio.get_running_loop().create_future())
        self._orders[order] = None
        self.waiting += sum(weights)
        order.done.add_done_callback(lambda _: self._forget(order))
        self._arrived.set()
        return order.done

    async def on_thread(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    async def run(self) -> None:
        while await self._arrived.wait():
            self._arrived.clear()
            while parts := self._next_turn():
                self._observe(sum(map(len, parts.values())))
                outcomes = await self.on_thread(_outcomes, next(iter(parts)).job, list(parts.values()))
                callers = len(self._orders)
                for order, outcome in zip(parts, outcomes, strict=True):
                    self._record(order, outcome)
                await self._gather(callers)

    async def _gather(self, callers: int) -> None:
        """Callers often ask again at once, and a turn without them would be small. It waits while they keep coming."""
        if callers < 2:
            return
        await asyncio.sleep(GATHERING_SECONDS)  # their replies go out
        seen = -1
        while seen < len(self._orders) < min(callers, self._turn):
            seen = len(self._orders)
            await asyncio.sleep(GATHERING_SECONDS)

    def _next_turn(self) -> dict[Order, Lines[Any]]:
        """The next inputs of the first order, and of those behind it that have the same job."""
        parts: dict[Order, Lines[Any]] = {}
        orders, room = [order for order in self._orders if not order.done.done()], self._turn
        for order in (order for order in orders if order.job == orders[0].job):
            if room <= 0:
                break
            start = stop = len(order.answers.each)
            while stop < len(order.lines) and room > 0:
                room -= order.weights[stop]
                stop += 1
            parts[order] = order.lines.part(start, stop, order.answers.notices.extend)
        return parts

    def _record(self, order: Order, outcome: Answers | Exception) -> None:
        if order.done.done():
            return
        if isinstance(outcome, Exception):
            order.done.set_exception(outcome)
        elif refusal := next((one for one in outcome.each if isinstance(one, Refusal)), None):
            order.done.set_exception(UserError(refusal.message))
        else:
            first = len(order.answers.each)
            order.answers.notices.extend(one._replace(number=first + one.number) for one in outcome.notices)
            order.answers.each.extend(outcome.each)
            if len(order.answers.each) == len(order.lines):
                order.done.set_result(order.answers)
            else:
                self._orders[order] = self._orders.pop(order)

    def _forget(self, order: Order) -> None:
        del self._orders[order]
        self.waiting -= sum(order.weights)


def _outcomes(job: Job, parts: list[Lines[Any]]) -> list[Answers | Exception]:
    """Of each part, with its notices numbered from its own start."""
    places = [part.place(index) for part in parts for index in range(len(part))]
    try:
        with muted(True):  # a warning would quote a caller's text
            each, notices = answer_each(job, Lines((line for part in parts for line in part), places))
    except UserError as error:  # of the options, which all of them have
        return [UserError(str(error)) for _ in parts]
    except BaseException as error:  # even a panic in Rust must not reach the callers who had no part in it
        if len(parts) == 1:
            return [Failure(error)]
        return [outcome for part in parts for outcome in _outcomes(job, [part])]

    def of_part(start: int, stop: int) -> Answers:
        own = [one._replace(number=one.number - start) for one in notices if start <= one.number < stop]
        return Answers(each[start:stop], own)

    return [of_part(start, stop) for start, stop in pairwise(accumulate(map(len, parts), initial=0))]
