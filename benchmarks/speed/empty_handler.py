"""The server that a worker uses, with nothing behind it."""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route


async def nothing(request):
    await request.body()
    return Response(b"{}", media_type="application/json")


host, port = sys.argv[1].split(":")
routes = Starlette(routes=[Route("/v1/score", nothing, methods=["POST"])])
uvicorn.run(routes, host=host, port=int(port), log_config=None, access_log=False)
