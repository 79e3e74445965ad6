"""What a request must pass before MLServer parses it."""

import asyncio
import json
from contextlib import suppress

from mlserver.errors import MLServerError
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_DRAIN_SECONDS = 5
_MAX_TENSORS, _MAX_AXES = 1000, 32


class Gate:
    """ASGI middleware that limits the size of requests, and admits only the protocol's routes.

    MLServer has no size limit of its own, and its other routes would let any client unload the model.
    """

    def __init__(self, app: ASGIApp, name: str, version: str, max_bytes: int) -> None:
        self.app, self.max_bytes, self.model_route = app, max_bytes, f"/v2/models/{name}"
        # MLServer answers these with an empty body. The model is loaded before the port opens, and stays so.
        self.health: dict[str, dict[str, bool | str]] = {
            "/v2/health/live": {"live": True},
            "/v2/health/ready": {"live": True, "ready": True},
        }
        self.methods = dict.fromkeys(("/v2", *self.health), "GET")
        for model in (self.model_route, f"{self.model_route}/versions/{version}"):
            self.methods |= {model: "GET", f"{model}/ready": "GET", f"{model}/infer": "POST"}
            self.health[f"{model}/ready"] = {"name": name, "ready": True}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = _Body(receive)
        try:
            self._check_head(scope)
            content = _screened(await self._read(body))
        except MLServerError as error:
            return await self._refuse(error, scope, body, send)
        if scope["path"] in self.health:
            return await JSONResponse(self.health[scope["path"]])(scope, receive, send)
        # `curl -d` calls whatever it sends a form.
        MutableHeaders(scope=scope)["content-type"] = "application/json"
        pending = [{"type": "http.request", "body": content}]

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        await self.app(scope, replay, send)

    def _check_head(self, scope: Scope) -> None:
        headers, method = Headers(scope=scope), self.methods.get(scope["path"])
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
        self._receive, self.ended = receive, False

    async def next_chunk(self) -> bytes:
        message = await self._receive()
        self.ended = not message.get("more_body", False)
        return message.get("body", b"")

    async def discard(self) -> None:
        while not self.ended:
            await self.next_chunk()


def _screened(content: bytes) -> bytes:
    """The request as strict JSON, once it is known to be cheap to validate.

    Python writes NaN and Infinity, which JSON lacks. NaN becomes null, and Infinity text, to be refused by place.
    """
    try:
        request = json.loads(content, parse_constant=lambda word: None if word == "NaN" else word)
    except (ValueError, RecursionError):  # MLServer's parser then says what is wrong
        return content
    # The validation describes every faulty entry of these lists, at a cost of kilobytes each.
    for tensor in [*_entries(request, "inputs", _MAX_TENSORS), *_entries(request, "outputs", _MAX_TENSORS)]:
        _entries(tensor, "shape", _MAX_AXES)
    return json.dumps(request).encode() if b"NaN" in content or b"Infinity" in content else content


def _entries(parent: object, field: str, limit: int) -> list[object]:
    entries = parent.get(field) if isinstance(parent, dict) else None
    if isinstance(entries, list) and len(entries) > limit:
        raise MLServerError(f"The request has {len(entries):,} entries in {field!r}, and the limit is {limit:,}.")
    return entries if isinstance(entries, list) else []
