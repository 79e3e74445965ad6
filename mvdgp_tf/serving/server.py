"""MLServer's REST application on one socket.

The `MLServer` class would also open ports for gRPC and metrics, and has no place for a check ahead of its parser.
"""

import asyncio
import logging
import re
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from fastapi.exceptions import RequestValidationError
from mlserver.handlers import DataPlane, ModelRepositoryHandlers
from mlserver.registry import MultiModelRegistry
from mlserver.repository import SchemalessModelRepository
from mlserver.rest.app import create_app
from mlserver.settings import ModelParameters, ModelSettings, Settings
from mlserver.types import InferenceRequest, InferenceResponse
from starlette.responses import JSONResponse

from mvdgp_tf.serving.gate import Gate
from mvdgp_tf.serving.runtime import ExportRuntime

_SHUTDOWN_SECONDS = 10
# MLServer's settings would otherwise read a .env file in the working folder.
_NO_DOTENV: dict[str, Any] = {"_env_file": None}
_FITS_HEADER = re.compile(r"(?! )[ -~]{0,256}(?<! )")


class _AnyIdDataPlane(DataPlane):
    """MLServer repeats a request's id in a header, which not every string fits. Such an id goes in the body alone."""

    async def infer(self, payload: InferenceRequest, name: str, version: str | None = None) -> InferenceResponse:
        own_id = payload.id
        if own_id is None or _FITS_HEADER.fullmatch(own_id):
            return await super().infer(payload, name, version)
        payload.id = None
        response = await super().infer(payload, name, version)
        response.id = own_id
        return response


def serve(
    folder: Path,
    name: str,
    version: str,
    listener: socket.socket,
    *,
    max_request_bytes: int,
    on_ready: Callable[[], None],
) -> None:
    """Answer on a bound socket until SIGINT or SIGTERM. `on_ready` is called once requests can be sent."""
    logging.getLogger("mlserver").setLevel(logging.WARNING)

    async def run() -> None:
        app = Gate(await _create_app(folder, name, version), name, version, max_request_bytes)
        config = uvicorn.Config(
            app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=_SHUTDOWN_SECONDS
        )
        listener.listen(config.backlog)
        on_ready()
        await uvicorn.Server(config).serve([listener])

    asyncio.run(run())


async def _create_app(folder: Path, name: str, version: str) -> Any:
    registry = MultiModelRegistry()
    await registry.load(
        ModelSettings(
            name=name,
            implementation=ExportRuntime,
            platform="tensorflow_savedmodel",
            versions=[version],
            parameters=ModelParameters(uri=str(folder), version=version, **_NO_DOTENV),
            **_NO_DOTENV,
        )
    )
    settings = Settings(debug=False, parallel_workers=0, metrics_endpoint=None, gzip_enabled=False, **_NO_DOTENV)
    repository = ModelRepositoryHandlers(SchemalessModelRepository(str(folder)), registry)
    app = create_app(settings, _AnyIdDataPlane(settings, registry), repository)
    app.add_exception_handler(RequestValidationError, _explain_invalid_request)
    return app


async def _explain_invalid_request(_: Any, error: Any) -> JSONResponse:
    """The protocol's error object. FastAPI's own answer has another form, and repeats the whole request."""
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        cause = f"The request is not valid JSON: {first['ctx']['error']}, at character {first['loc'][-1]}."
    else:
        cause = f"The request does not follow the protocol: {'.'.join(map(str, first['loc']))}: {first['msg']}."
    return JSONResponse({"error": cause[:500]}, 400)
