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
from filter.errors import FilterError, UsageError

_LOOPBACK = {"127.0.0.1", "::1", "localhost"}


def application(daemon: Daemon) -> Starlette:
    def health(request: Request) -> Response:
        return PlainTextResponse("ok\n")

    def readiness(request: Request) -> Response:
        if daemon.ready.is_set():
            return PlainTextResponse("ok\n")
        return PlainTextResponse("catching up, stopping, or without Kafka\n", 503)

    def metrics(request: Request) -> Response:
        return Response(generate_latest(daemon.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def status(request: Request) -> Response:
        return JSONResponse(daemon.status())

    def explain(request: Request) -> Response:
        # It shows an event's content. The host's name is checked against DNS rebinding.
        if not request.client or {request.client.host, request.url.hostname} - _LOOPBACK:
            return PlainTextResponse("only for a client on this machine\n", 403)
        query = request.query_params
        try:
            return JSONResponse(daemon.explain(query.get("subject", ""), query.get("stream")))
        except UsageError as error:
            return PlainTextResponse(str(error), 400)

    routes = {
        "/v1/explain": explain,
        "/healthz": health,
        "/readyz": readiness,
        "/metrics": metrics,
        "/v1/status": status,
    }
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
