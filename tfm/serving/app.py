"""The routes, and what every request goes through on its way to one."""

import json
import re
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json

from tfm.errors import UserError
from tfm.runtime.console import say
from tfm.serving import page
from tfm.serving.access import Access
from tfm.serving.batcher import Batcher, Failure
from tfm.serving.call import Call, Rejection
from tfm.serving.metrics import Metrics
from tfm.serving.protocols import huggingface, libretranslate, openai, tei
from tfm.serving.service import Service, Task

NOTICES, LISTED_INPUTS = "X-Tfm-Notices", 20  # a proxy takes headers of a few kilobytes
_FLAG = re.compile(r"^--([a-z-]+)")  # the library's name for a field of the request
METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


class Route(NamedTuple):
    method: str
    path: str
    handle: Callable[[Call], Awaitable[Any]]  # gives a `Response`, or else what becomes its JSON
    task: Task | None = None  # that the model must have
    error: Callable[[int, str], tuple[int, Any]] = tei.error
    key: Callable[[Call], Awaitable[Any]] | None = None  # where else than in its header a request may have the key
    is_open: bool = False


OF_MODELS = (
    Route("POST", "/v1/embeddings", openai.embeddings, "embed", openai.error),
    Route("POST", "/embed", tei.embed, "embed"),
    Route("POST", "/rerank", tei.rerank, "rerank"),
    Route("POST", "/predict", huggingface.predict, "predict"),
    Route("POST", "/translate", libretranslate.translate, "translate", libretranslate.error, libretranslate.key),
    Route("GET", "/languages", libretranslate.languages, "translate", libretranslate.error, libretranslate.key),
    Route("POST", "/fill-mask", huggingface.fill_mask, "fill-mask"),
    Route("POST", "/generate", huggingface.generate, "generate", huggingface.generation_error),
    Route("POST", "/", huggingface.infer),
    Route("GET", "/info", tei.info),
)


class App:
    """`api` is what uvicorn runs. Whoever runs it also runs the `batcher`, and says when the model `is_warm`."""

    def __init__(self, service: Service, access: Access) -> None:
        self._service, self._access, self._metrics = service, access, Metrics()
        self.batcher = Batcher(service.turn, self._metrics.batches.observe)
        self.is_warm = False
        self._metrics.queue.set_function(lambda: self.batcher.waiting)
        own = (
            Route("GET", "/health", self._health, is_open=True),
            Route("GET", "/metrics", self._exposition),
            Route("GET", "/", self._page, is_open=True),
        )
        self._routes = (*OF_MODELS, *own)
        self.api = FastAPI(openapi_url=None)  # its pages of documentation would load from a CDN
        for route in self._routes:
            self.api.add_route(route.path, self._endpoint(route), [route.method])
        self.api.add_route("/v1/{rest:path}", self._endpoint(self._missing(openai.error)), METHODS)
        self.api.add_route("/{rest:path}", self._endpoint(self._missing(tei.error)), METHODS)

    @property
    def paths(self) -> list[str]:
        """Of this model's tasks."""
        return [route.path for route in OF_MODELS if route.task in self._service.tasks]

    def _endpoint(self, route: Route) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            started = time.perf_counter()
            response = await self._response(route, Call(request, self._service, self.batcher))
            response.headers["X-Content-Type-Options"] = "nosniff"
            self._metrics.requests.labels(route.path, response.status_code).inc()
            self._metrics.seconds.labels(route.path).observe(time.perf_counter() - started)
            return response

        return endpoint

    async def _response(self, route: Route, call: Call) -> Response:
        try:
            await self._admit(route, call)
            reply = await route.handle(call)
            return reply if isinstance(reply, Response) else _json(200, reply, self._notices(call))
        except Rejection as rejection:
            status, message = rejection.status, str(rejection)
        except UserError as error:
            status, message = 422, _FLAG.sub(lambda flag: flag[1].replace("-", "_"), str(error))
        except Exception as error:
            _log_without_text(route, error.args[0] if isinstance(error, Failure) else error)
            status, message = 500, "the server failed on this request; its log says where"
        return _json(*route.error(status, message), HEADERS.get(status))

    async def _admit(self, route: Route, call: Call) -> None:
        headers = call.request.headers
        self._access.require_own_name(headers.get("host", ""))
        scheme, _, token = headers.get("authorization", "").partition(" ")
        has_key = self._access.admits(token.strip() if scheme.lower() == "bearer" else None)
        if not (route.is_open or has_key or (route.key and self._access.admits(await route.key(call)))):
            raise Rejection(401, "this server needs its key, as a bearer token" + " or as api_key" * bool(route.key))
        if route.task and route.task not in self._service.tasks:
            raise Rejection(404, f"this model has no {route.path}; it has {', '.join(self.paths)}")
        if route.method == "POST":
            self._require_warm()

    def _require_warm(self) -> None:
        if not self.is_warm:
            raise Rejection(503, "the model is warming up; try again when /health says 200")

    def _notices(self, call: Call) -> dict[str, str] | None:
        """In a header, since the protocols' replies have no place for them."""
        notices = [
            {"field": field, "inputs": sorted(inputs)[:LISTED_INPUTS], "count": len(inputs), "fault": fault}
            for (field, fault), inputs in call.notices.items()
        ]
        self._metrics.notices.inc(sum(map(len, call.notices.values())))
        return {NOTICES: json.dumps(notices)} if notices else None

    def _missing(self, error: Callable[[int, str], tuple[int, Any]]) -> Route:
        async def refuse(call: Call) -> None:
            path = call.request.scope["path"]
            if methods := [route.method for route in self._routes if route.path == path]:
                raise Rejection(405, f"{path} takes {' or '.join(methods)}")
            raise Rejection(404, f"there is no such route; this model has {', '.join(self.paths)}")

        return Route("", "other", refuse, error=error)

    async def _health(self, call: Call) -> dict[str, str]:
        self._require_warm()
        return {"status": "ok"}

    async def _exposition(self, call: Call) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _page(self, call: Call) -> Response:
        document, policy = page.document()
        return Response(document, headers={"Content-Security-Policy": policy}, media_type="text/html")


def _json(status: int, body: Any, headers: dict[str, str] | None) -> Response:
    return Response(to_json(body, inf_nan_mode="null"), status, headers, "application/json")


def _log_without_text(route: Route, error: BaseException) -> None:
    """Its message is left out, since that may quote an input."""
    say(f"error: a request to {route.path} met a fault in tfm, {type(error).__name__}, at:")
    for frame in traceback.extract_tb(error.__traceback__):
        say(f"  {frame.filename}, line {frame.lineno}, in {frame.name}")
