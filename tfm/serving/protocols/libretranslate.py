"""LibreTranslate: a request is JSON or a form, and may have the key among its fields."""

from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

from fastapi import Request
from pydantic import Field
from starlette.exceptions import HTTPException

from tfm.data.readers.languages import NAMES
from tfm.serving.call import Call, Fields, Rejection, Texts, as_list, parsed

STATUSES = {401: 403, 422: 400}


class TranslateRequest(Fields):
    q: Texts
    source: str | None = None
    target: str | None = None
    format: Literal["text", "html"] | None = None
    alternatives: Annotated[int, Field(ge=0)] = 0
    confidence: bool = False  # our own


async def translate(call: Call) -> dict[str, Any]:
    asked, service = parsed(TranslateRequest, await fields(call), strict=False), call.service
    direction, texts = service.directions.between(asked.source, asked.target), as_list(asked.q)
    reply: dict[str, list[Any]]
    if asked.format == "html":
        reply = {"translatedText": await call.answers(service.translating_pages(direction), "q", texts)}
    else:
        found = await call.answers(service.translating(direction, asked.confidence), "q", texts)
        reply = {"translatedText": [best.text for best, *_ in found]}
        if asked.alternatives:
            reply["alternatives"] = [[one.text for one in others[: asked.alternatives]] for _, *others in found]
        if asked.confidence:
            reply["confidence"] = [best.confidence for best, *_ in found]
    return {name: values[0] for name, values in reply.items()} if isinstance(asked.q, str) else reply


async def languages(call: Call) -> list[dict[str, Any]]:
    sources, targets, *_ = call.service.directions
    return [
        {"code": code, "name": NAMES.get(code, code), "targets": targets if code in sources else []}
        for code in dict.fromkeys([*sources, *targets])
    ]


async def key(call: Call) -> Any:
    return (await fields(call)).get("api_key")


async def fields(call: Call) -> dict[str, Any]:
    content = await call.content()
    if content.lstrip("\ufeff \t\r\n".encode())[:1] in (b"{", b"["):
        return await call.json()

    is_multipart = call.request.headers.get("content-type", "").lower().startswith("multipart/")
    try:
        pairs = await _parts(call.request, content) if is_multipart else _pairs(content)
    except (HTTPException, ValueError):
        raise Rejection(400, "the body is neither JSON nor a form in UTF-8") from None
    given: dict[str, Any] = {**call.request.query_params, **dict(pairs)}
    texts = [value for name, value in pairs if name == "q"]
    return given | {"q": texts} if len(texts) > 1 else given


def _pairs(content: bytes) -> list[tuple[str, Any]]:
    """`curl -d` sends its text as it is, which Starlette would read as Latin-1."""
    return parse_qsl(content.decode(), keep_blank_values=True, errors="strict")


async def _parts(request: Request, content: bytes) -> list[tuple[str, Any]]:
    async def again() -> dict[str, Any]:
        return {"type": "http.request", "body": content}

    form = await Request(request.scope, again).form(max_files=0, max_part_size=len(content))
    return form.multi_items()


def error(status: int, message: str) -> tuple[int, Any]:
    return STATUSES.get(status, status), {"error": message}
