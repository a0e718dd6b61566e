"""Health, metrics and status over HTTP, on a thread beside the daemon."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from filter.daemon import Daemon
from filter.errors import FilterError


def application(daemon: Daemon) -> Starlette:
    def health(request: Request) -> Response:
        return PlainTextResponse("ok\n")

    def readiness(request: Request) -> Response:
        if daemon.ready.is_set():
            return PlainTextResponse("ok\n")
        return PlainTextResponse("catching up with the journal, or stopping\n", 503)

    def metrics(request: Request) -> Response:
        return Response(generate_latest(daemon.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def status(request: Request) -> Response:
        return JSONResponse(daemon.status())

    routes = {"/healthz": health, "/readyz": readiness, "/metrics": metrics, "/v1/status": status}
    return Starlette(routes=[Route(path, handler) for path, handler in routes.items()])


@contextmanager
def serving(daemon: Daemon, address: str) -> Iterator[None]:
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), int(port)), family=family)
    except (OSError, OverflowError) as error:
        raise FilterError(f"can't listen on {address}: {error}") from error
    config = uvicorn.Config(application(daemon), log_config=None, access_log=False, lifespan="off")
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    with listener:
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(5)
