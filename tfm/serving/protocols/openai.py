"""OpenAI's embeddings."""

import base64
from typing import Annotated, Any, Literal

from pydantic import Field

from tfm.serving.call import Call, Fields, Strings, as_list, parsed


class EmbeddingRequest(Fields):
    """Its `model` may say anything."""

    input: Annotated[
        str | Strings, Field(description="a text or a list of texts; token ids would be of another vocabulary")
    ]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, Field(ge=1)] | None = None


async def embeddings(call: Call) -> dict[str, Any]:
    asked = parsed(EmbeddingRequest, await call.json())
    found = await call.answers(call.service.embedding(dimensions=asked.dimensions), "input", as_list(asked.input))
    written = _in_base64 if asked.encoding_format == "base64" else _as_numbers
    data = [{"object": "embedding", "index": n, "embedding": written(one.vector)} for n, one in enumerate(found)]
    tokens = sum(one.tokens for one in found)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": call.service.name, "usage": usage}


def error(status: int, message: str) -> tuple[int, Any]:
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    code = "invalid_api_key" if status == 401 else None
    return 400 if status == 422 else status, {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _in_base64(vector: Any) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def _as_numbers(vector: Any) -> list[float]:
    return vector.tolist()
