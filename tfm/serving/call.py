"""One request to the model: its body within the limits, its fields, and its wait for answers."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from tfm.errors import UserError
from tfm.inference.lines import Lines
from tfm.serving.batcher import Batcher, Job
from tfm.serving.service import Service

BODY_SECONDS = 60
TEXT_CHARACTERS = 1000  # a longer input counts for more than one in the queue
LEFT = 499  # nginx's status for a caller who did not wait

# A long list of wrong items would otherwise make an error of each.
Strings = Annotated[list[str], Field(fail_fast=True)]
Texts = Annotated[str | Strings, Field(description="a text or a list of texts")]


class Rejection(Exception):
    """An error with its own status. A `UserError` has that of a bad request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Fields(BaseModel):
    """Of a request. A field with several forms has a description, which says them."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


F = TypeVar("F", bound=Fields)


class Call:
    def __init__(self, request: Request, service: Service, batcher: Batcher) -> None:
        self.request, self.service, self._batcher = request, service, batcher
        self.notices: dict[tuple[str, str], list[int]] = defaultdict(list)  # the inputs of each field and fault
        self._content: bytes | None = None
        self._json: Any = None
        self._is_accepted = False  # and so not refused by the queue when it has more to ask

    async def content(self) -> bytes:
        if self._content is None:
            try:
                async with asyncio.timeout(BODY_SECONDS):
                    self._content = await self._read()
            except TimeoutError:
                raise Rejection(408, f"the body did not arrive within {BODY_SECONDS} seconds") from None
            except ClientDisconnect:
                raise Rejection(LEFT, "the caller has left") from None
        return self._content

    async def json(self) -> dict[str, Any]:
        """Whatever the content type says, since `curl -d` calls any body a form."""
        if self._json is None:
            content = (await self.content()).removeprefix("\ufeff".encode())
            try:
                self._json = from_json(content, cache_strings="keys")
            except ValueError as error:
                raise Rejection(400, f"the body is not JSON in UTF-8: {error}") from None
        if not isinstance(self._json, dict):
            raise UserError("the body must be a JSON object")
        return self._json

    async def answers(
        self, job: Job, field: str, inputs: Sequence[Any], passes: int = 1, may_cut: bool | None = True
    ) -> list[Any]:
        """For the `inputs` in a `field` of the request. The model reads each of them so many `passes`."""
        config = self.service.config
        if not inputs:
            raise UserError(f"{field} is empty")
        if (count := len(inputs) * passes) > config.max_inputs:
            raise Rejection(413, f"the request makes {count:,} inputs, and {config.max_inputs:,} are the most")
        lines = Lines(inputs, [f"{field}[{index}]" for index in range(len(inputs))])
        self.require_short(inputs, field)
        weights = [passes * (1 + sum(_sizes(given)) // TEXT_CHARACTERS) for given in inputs]
        if self._batcher.waiting >= config.max_queue and not self._is_accepted:
            raise Rejection(429, "the queue is full; try again soon")
        self._is_accepted = True

        each, notices = await self._unless_left(self._batcher.submit(job, lines, weights))
        for notice in notices:
            if notice.is_of_a_cut and may_cut is False:
                raise Rejection(413, f"{notice.place} {notice.fault}, and the request says not to truncate")
            self.notices[field, notice.fault].append(notice.number)
        return each

    def require_short(self, inputs: Sequence[Any], field: str) -> None:
        most = self.service.config.max_characters
        for index, given in enumerate(inputs):
            if (longest := max(_sizes(given), default=0)) > most:
                raise Rejection(413, f"{field}[{index}] has {longest:,} characters, and {most:,} are the most")

    async def _read(self) -> bytes:
        most = self.service.config.max_bytes
        too_large = Rejection(413, f"the body has over {most:,} bytes, which are the most")
        if int(self.request.headers.get("content-length", 0)) > most:
            raise too_large
        content = bytearray()
        async for chunk in self.request.stream():
            content += chunk
            if len(content) > most:
                raise too_large
        return bytes(content)

    async def _unless_left(self, answers: asyncio.Future[Any]) -> Any:
        """Once the body is read, all that can still be received is the end of the connection."""
        leaving = asyncio.ensure_future(self.request.receive())
        try:
            await asyncio.wait([answers, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not answers.done():
                raise Rejection(LEFT, "the caller has left")
            return answers.result()
        finally:
            leaving.cancel()
            answers.cancel()


def parsed(kind: type[F], given: Mapping[str, Any], strict: bool = True) -> F:
    try:
        return kind.model_validate(given, strict=strict)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        name = str(fault["loc"][0])
        form = kind.model_fields[name].description
        if fault["type"] == "missing":
            raise UserError(f"the request has no {name}" + (f"; give {form}" if form else "")) from None
        raise UserError(f"{name} must be {form}" if form else f"{name} is wrong: {fault['msg']}") from None


def _sizes(given: Any) -> list[int]:
    """Of the texts in one input."""
    return [len(text) for text in as_list(given) if isinstance(text, str)]


def as_list(texts: str | list[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else texts
