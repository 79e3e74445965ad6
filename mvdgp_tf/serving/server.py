"""MLServer's REST application on one socket.

The `MLServer` class would also open ports for gRPC and metrics, and has no place for a check ahead of its parser.
"""

import asyncio
import gc
import logging
import socket
from collections.abc import Callable, Mapping
from typing import Any

import uvicorn
from mlserver.handlers import DataPlane, ModelRepositoryHandlers
from mlserver.registry import MultiModelRegistry
from mlserver.repository import SchemalessModelRepository
from mlserver.rest.app import create_app
from mlserver.settings import ModelParameters, ModelSettings, Settings
from mlserver.utils import install_uvloop_event_loop

from mvdgp_tf.persistence.signature import is_onnx
from mvdgp_tf.serving.exported import Exported
from mvdgp_tf.serving.gate import Gate
from mvdgp_tf.serving.inputs import ViewEncoder
from mvdgp_tf.serving.runtime import ExportRuntime

_SHUTDOWN_SECONDS = 10
# MLServer's settings would otherwise read a .env file in the working folder.
_NO_DOTENV: dict[str, Any] = {"_env_file": None}


def serve(
    export: Exported,
    encoders: Mapping[str, ViewEncoder],
    name: str,
    version: str,
    listener: socket.socket,
    *,
    max_request_bytes: int,
    on_ready: Callable[[], None],
) -> None:
    """Answer requests until SIGINT or SIGTERM.

    :param export: The loaded export.
    :param encoders: By view, what turns texts and pictures into the features that the export takes.
    :param name: The model's name in the routes.
    :param version: Its version in the routes.
    :param listener: A bound socket.
    :param max_request_bytes: The largest request that is read.
    :param on_ready: Is called once requests can be sent.
    """
    logging.getLogger("mlserver").setLevel(logging.WARNING)
    settings = ModelSettings(
        name=name,
        implementation=ExportRuntime,
        platform="onnx_onnxv1" if is_onnx(export.path) else "tensorflow_savedmodel",
        versions=[version],
        parameters=ModelParameters(version=version, **_NO_DOTENV),
        **_NO_DOTENV,
    )
    model = ExportRuntime(settings, export, encoders)

    async def run() -> None:
        app = Gate(await _create_app(model), model, max_request_bytes)
        options: dict[str, Any] = {"log_level": "warning", "access_log": False, "lifespan": "off", "ws": "none"}
        options["proxy_headers"] = False
        config = uvicorn.Config(app, timeout_graceful_shutdown=_SHUTDOWN_SECONDS, **options)
        listener.listen(config.backlog)
        gc.freeze()  # or every full collection would walk through the imported libraries
        on_ready()
        await uvicorn.Server(config).serve([listener])

    install_uvloop_event_loop()
    asyncio.run(run())


async def _create_app(model: ExportRuntime) -> Any:
    registry = MultiModelRegistry(model_initialiser=lambda _: model)
    await registry.load(model.settings)
    settings = Settings(debug=False, parallel_workers=0, metrics_endpoint=None, gzip_enabled=False, **_NO_DOTENV)
    repository = ModelRepositoryHandlers(SchemalessModelRepository(""), registry)
    return create_app(settings, DataPlane(settings, registry), repository)
