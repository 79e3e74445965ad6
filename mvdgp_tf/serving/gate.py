"""What a request must pass before it reaches MLServer or the model."""

import asyncio
from contextlib import suppress

from mlserver import MLModel
from mlserver.errors import MLServerError
from mlserver.types import InferenceRequest
from pydantic import ValidationError
from pydantic_core import from_json, to_json
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

_DRAIN_SECONDS = 5
_MAX_TENSORS = 1000
_MAX_AXES = 32


class Gate:
    """ASGI middleware that limits the size of requests, and admits only the protocol's routes.

    MLServer has no size limit of its own, and its other routes would let any client unload the model. An inference
    goes straight to the model, since the application's dispatch takes several times as long as a small prediction.

    :param app: MLServer's application, which answers the routes for metadata.
    :param model: The one model that is served.
    :param max_bytes: The largest request that is read.
    """

    def __init__(self, app: ASGIApp, model: MLModel, max_bytes: int) -> None:
        self.app = app
        self.model = model
        self.max_bytes = max_bytes
        self.model_route = f"/v2/models/{model.name}"
        # MLServer answers these with an empty body. The model is loaded before the port opens, and stays so.
        self.health: dict[str, dict[str, bool | str]] = {
            "/v2/health/live": {"live": True},
            "/v2/health/ready": {"live": True, "ready": True},
        }
        self.methods = dict.fromkeys(("/v2", *self.health), "GET")
        for route in (self.model_route, f"{self.model_route}/versions/{model.version}"):
            self.methods |= {route: "GET", f"{route}/ready": "GET", f"{route}/infer": "POST"}
            self.health[f"{route}/ready"] = {"name": model.name, "ready": True}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one request, or refuse it.

        :param scope: Its method, path and headers.
        :param receive: Gives the next piece of its body.
        :param send: Takes the next piece of the answer.
        """
        body = _Body(receive)
        app = self.app
        try:
            self._check_head(scope)
            content = await self._read(body)
            if scope["method"] == "POST":
                answer = await self.model.predict(_parsed(content))
                app = Response(to_json(answer, exclude_none=True), media_type="application/json")
        except MLServerError as error:
            return await self._refuse(error, scope, body, send)
        if scope["path"] in self.health:
            app = JSONResponse(self.health[scope["path"]])
        await app(scope, receive, send)

    def _check_head(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        method = self.methods.get(scope["path"])
        if method is None:
            raise MLServerError(f"No such route or model. The model is at {self.model_route}.", 404)
        if scope["method"] != method:
            raise MLServerError(f"This route takes {method}.", 405)
        if set(headers.getlist("content-encoding")) - {"identity"}:
            raise MLServerError("Compressed requests are not taken. Send plain JSON.", 415)
        if "inference-header-content-length" in headers:
            raise MLServerError("Binary tensor data is not taken. Send plain JSON.", 415)
        self._check_size(int(headers.get("content-length", 0)))

    def _check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise MLServerError(f"The request is too large: the limit is {self.max_bytes:,} bytes. Split it.", 413)

    async def _read(self, body: "_Body") -> bytes:
        content = bytearray()
        while not body.ended:
            content += await body.next_chunk()
            self._check_size(len(content))  # a chunked request declares no length
        return bytes(content)

    async def _refuse(self, error: MLServerError, scope: Scope, body: "_Body", send: Send) -> None:
        allow = {"allow": self.methods[scope["path"]]} if error.status_code == 405 else None
        response = JSONResponse({"error": str(error)}, error.status_code, allow)
        await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
        await send({"type": "http.response.body", "body": response.body, "more_body": True})
        # Many clients read nothing until they have sent everything, and would see a reset instead of the answer.
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(body.discard(), _DRAIN_SECONDS)
        await send({"type": "http.response.body"})


class _Body:
    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self.ended = False

    async def next_chunk(self) -> bytes:
        message = await self._receive()
        self.ended = not message.get("more_body", False)
        return message.get("body", b"")

    async def discard(self) -> None:
        while not self.ended:
            await self.next_chunk()


def _parsed(content: bytes) -> InferenceRequest:
    """NaN, which Python writes and JSON lacks, is taken as null."""
    try:
        request = from_json(content, allow_inf_nan=True)
    except ValueError as error:
        raise MLServerError(f"The request is not valid JSON: {error}.") from None
    # The validation describes every faulty entry of these lists, at a cost of kilobytes each.
    for tensor in [*_entries(request, "inputs", _MAX_TENSORS), *_entries(request, "outputs", _MAX_TENSORS)]:
        _entries(tensor, "shape", _MAX_AXES)
    try:
        return InferenceRequest.model_validate(request)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ("body", *first["loc"])))
        raise MLServerError(f"The request does not follow the protocol: {place}: {first['msg']}."[:500]) from None


def _entries(parent: object, field: str, limit: int) -> list[object]:
    entries = parent.get(field) if isinstance(parent, dict) else None
    if isinstance(entries, list) and len(entries) > limit:
        raise MLServerError(f"The request has {len(entries):,} entries in {field!r}, and the limit is {limit:,}.")
    return entries if isinstance(entries, list) else []
