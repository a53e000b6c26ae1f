"""The server's life: it listens, warms the model, answers, and on a signal finishes what it has accepted."""

import asyncio
import logging
import os
import signal
import socket
import time
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tfm.runtime.allocator import return_freed_memory
from tfm.runtime.console import say
from tfm.serving.access import Access
from tfm.serving.app import App
from tfm.serving.service import Service

HEADER_BYTES = 2**16
REPLY_SECONDS = 60  # for a caller to take a large reply
IDLE_SECONDS = 75  # longer than a balancer's usual 60, so that it never reuses a connection that we are closing


class Server:
    def __init__(self, service: Service, listener: socket.socket, access: Access) -> None:
        self._service, self._listener, self.app = service, listener, App(service, access)
        config = uvicorn.Config(
            self.app.api,
            http=_Connection,
            ws="none",
            lifespan="off",
            timeout_keep_alive=IDLE_SECONDS,
            server_header=False,
            access_log=False,  # an address may hold text
            log_config=None,
            log_level="error",
        )
        self._uvicorn = uvicorn.Server(config)
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes bytes of a bad form

    @property
    def url(self) -> str:
        host, port, *_ = self._listener.getsockname()
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run_until_signal(self) -> None:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, self._after_signal)
        asyncio.run(self.run())
        say("stopped")

    async def run(self) -> None:
        self._listener.listen()
        working = asyncio.create_task(self._work())
        await self._uvicorn.serve([self._listener])
        if working.done():
            working.result()  # raises what warming met

    def stop(self) -> None:
        self._uvicorn.should_exit = True

    async def _work(self) -> None:
        try:
            started = time.monotonic()
            say(f"warming {self._service.name} at {self.url}")
            await self.app.batcher.on_thread(self._service.warm)
            return_freed_memory()  # the compiler's
            self.app.is_warm = True
            say(f"ready after {time.monotonic() - started:.0f} s: open {self.url}, or use {', '.join(self.app.paths)}")
            await self.app.batcher.run()
        finally:
            self.stop()

    def _after_signal(self, *_: Any) -> None:
        """uvicorn passes a signal on when it has stopped. The compiler cannot be interrupted, and is not waited for."""
        if not self.app.is_warm:
            os._exit(0)


class _Connection(HttpToolsProtocol):
    """The quicker of uvicorn's protocols. By itself it keeps headers of any size, and waits for ever on a reader."""

    _outside_body = 0  # bytes since the last of a body

    def data_received(self, data: bytes) -> None:
        self._outside_body += len(data)
        super().data_received(data)
        if self._outside_body > HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the headers have over {HEADER_BYTES:,} bytes")

    def pause_writing(self) -> None:
        super().pause_writing()
        self._deadline = self.loop.call_later(REPLY_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        self._deadline.cancel()
        super().resume_writing()

    def on_body(self, body: bytes) -> None:
        self._outside_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._outside_body = 0
        super().on_message_complete()
