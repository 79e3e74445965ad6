"""`mvdgp serve`."""

import ipaddress
import re
import tempfile
import warnings
from argparse import Namespace
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

from mvdgp_tf.cli.console import say, start_tensorflow
from mvdgp_tf.cli.saved import load_model
from mvdgp_tf.serving.locations import bind, find_export, url_of


def run(arguments: Namespace) -> None:
    if find_spec("mlserver") is None:
        raise ImportError('Serving needs MLServer. In a checkout of mvdgp_tf, run: pip install ".[serve]"')
    path = arguments.model
    with bind(arguments.host, arguments.port) as listener, ExitStack() as until_loaded:
        if path.is_dir():
            folder, name, version = find_export(path)
            start_tensorflow(arguments.debug)
        else:
            model, _ = load_model(path, arguments.debug)
            folder, name, version = Path(until_loaded.enter_context(tempfile.TemporaryDirectory()), "1"), path.stem, "1"
            model.export(folder)
        name = arguments.name or re.sub(r"[^\w.-]|^\.", "_", name, flags=re.ASCII)
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            warnings.warn("The server has no authentication: whoever can reach it can use the model.", stacklevel=1)

        def announce() -> None:
            until_loaded.close()
            say(f"Serving {path}, version {version}, at {url_of(listener)}/v2/models/{name} (Ctrl+C stops it)")

        from mvdgp_tf.serving.server import serve  # it imports TensorFlow, which has now been started quietly

        with suppress(KeyboardInterrupt):
            serve(folder, name, version, listener, max_request_bytes=arguments.max_request_bytes, on_ready=announce)
