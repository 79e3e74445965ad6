"""`mvdgp serve`."""

import ipaddress
import re
import tempfile
import warnings
from argparse import Namespace
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvdgp_tf.cli.console import say, start_tensorflow
from mvdgp_tf.persistence.signature import input_names, is_onnx
from mvdgp_tf.serving.exported import Exported, carried_export
from mvdgp_tf.serving.locations import bind, find_export, url_of

if TYPE_CHECKING:  # these import TensorFlow, which must first be started quietly
    from mvdgp_tf.analysis.assessment import FittedModel


def run(arguments: Namespace) -> None:
    """Serve a model until the user stops it.

    :param arguments: the parsed command line.
    """
    if find_spec("mlserver") is None:
        raise ImportError('Serving needs MLServer. In a checkout of mvdgp_tf, run: pip install ".[serve]"')
    path = arguments.model
    name = path.stem
    version = "1"
    encoders: dict[str, Any] = {}
    with bind(arguments.host, arguments.port) as listener:
        if path.is_dir():
            folder, name, version = find_export(path)
            start_tensorflow(arguments.debug)
            export = Exported(folder)
        elif is_onnx(path):
            export = Exported(path, threads=1)  # the server runs requests side by side instead
        else:
            export, encoders = _open_saved(path, arguments.debug)
        name = arguments.name or re.sub(r"[^\w.-]|^\.", "_", name, flags=re.ASCII)
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            warnings.warn("The server has no authentication: whoever can reach it can use the model.", stacklevel=1)

        def announce() -> None:
            say(f"Serving {path}, version {version}, at {url_of(listener)}/v2/models/{name} (Ctrl+C stops it)")

        from mvdgp_tf.serving.server import serve

        limit = arguments.max_request_bytes
        with suppress(KeyboardInterrupt):
            serve(export, encoders, name, version, listener, max_request_bytes=limit, on_ready=announce)


def _open_saved(path: Path, debug: bool) -> tuple[Exported, dict[str, Any]]:
    """A saved model's export and its encoders. TensorFlow is imported only if the file carries no export."""
    _, export = carried_export(path, threads=1) if path.is_file() else (None, None)
    # Imported here, since they would take a light server's memory.
    from mvdgp_tf.cli.saved import load_model
    from mvdgp_tf.data.encoders import Encoder

    if export is not None and _keeps_names(export):
        described = export.description.get("takes_encoded_features", ())
        return export, {part["view"]: Encoder.from_config(part) for part in described}
    model, _ = load_model(path, debug)
    return _fastest_export(model), getattr(model, "encoders_", {})


def _keeps_names(export: Exported) -> bool:
    """In ONNX, a view that is called like an output must give way."""
    return list(export.inputs) == input_names([schema.name for schema in export.schemas])


def _fastest_export(model: "FittedModel") -> Exported:
    """In ONNX, if its libraries are there, the model has that form, and the inputs keep their names in it."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The export takes the encoded features")  # the server encodes
        file = Path(folder, "model.onnx")
        with suppress(ImportError, ValueError):
            model.export(file)
            export = Exported(file, threads=1)
            if _keeps_names(export):
                return export
        model.export(Path(folder, "1"))
        return Exported(Path(folder, "1"))
