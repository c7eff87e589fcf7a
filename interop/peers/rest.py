"""A REST API on Starlette, which FastAPI is built on, that knows nothing about payments. rest.mjs has the same routes."""

import hashlib
import sys
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

runs = 0


async def weather(request: Request) -> Response:
    return JSONResponse({"city": request.query_params["city"], "payer": request.headers["bursar-payer"]})


async def orders(request: Request) -> Response:
    return JSONResponse(await request.json(), 201, {"location": f"{request.url}/7"})


async def uploads(request: Request) -> Response:
    file = (await request.form())["file"]
    assert isinstance(file, UploadFile)
    return JSONResponse({"sha256": hashlib.sha256(await file.read()).hexdigest()})


async def archive(request: Request) -> Response:
    return FileResponse(Path(request.query_params["name"]).name)


async def summaries(request: Request) -> Response:
    return JSONResponse({"usage": {"tokens": (await request.json())["tokens"]}})


async def cities(_: Request) -> Response:
    return FileResponse("cities/index.html")


async def failures(request: Request) -> Response:
    return PlainTextResponse("it went wrong", (await request.json())["status"])


api = Starlette(
    routes=[
        Route("/runs", lambda _: JSONResponse(runs)),
        Route("/v1/weather", weather),
        Route("/v1/orders", orders, methods=["POST"]),
        Route("/v1/uploads", uploads, methods=["POST"]),
        Route("/v1/archive", archive),
        Route("/v1/summaries", summaries, methods=["POST"]),
        Route("/v1/cities/", cities),
        Route("/v1/failures", failures, methods=["POST"]),
    ]
)


async def counting(scope: Scope, receive: Receive, send: Send) -> None:
    global runs
    runs += scope.get("path", "").startswith("/v1/")
    await api(scope, receive, send)


uvicorn.run(counting, host="127.0.0.1", port=int(sys.argv[1]))
