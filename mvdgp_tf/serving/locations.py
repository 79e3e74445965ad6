"""Where the export lies and where the server listens. Both are settled before the slow imports."""

import os
import socket
from pathlib import Path

from mvdgp_tf.persistence.signature import DESCRIPTION


def find_export(path: Path) -> tuple[Path, str, str]:
    """Find a SavedModel to serve.

    :param path: An export, or a folder of numbered versions, of which the highest is taken.
    :return: The export's folder, its model's name, and its version.
    """
    folder = Path(os.path.abspath(path))
    if not _is_saved_model(folder):
        versions = [child for child in folder.iterdir() if _is_version(child) and _is_saved_model(child)]
        if not versions:
            raise ValueError(f"{path} is not an export, and has none in a numbered folder. Make one with mvdgp export.")
        folder = max(versions, key=lambda child: int(child.name))
    if not (folder / DESCRIPTION).is_file():
        raise ValueError(f"{folder} has no {DESCRIPTION}, so it was not exported by mvdgp_tf.")
    return (folder, folder.parent.name or "model", folder.name) if _is_version(folder) else (folder, folder.name, "1")


def bind(host: str, port: int) -> socket.socket:
    """Claim a port without listening yet, so that no client waits on a model that is still loading.

    :param host: The address to listen on. An empty one is the loopback address.
    :param port: The port, or 0 for a free one.
    :return: The bound socket.
    """
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        if os.name == "posix":  # on Windows this would let two servers share the port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # To a socket, no address means every address.
        listener.bind((host or "127.0.0.1", port))
    except OSError as error:
        listener.close()
        raise OSError(f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port.") from error
    return listener


def url_of(listener: socket.socket) -> str:
    """Tell where a server can be reached.

    :param listener: Its bound socket.
    :return: The address, without a path.
    """
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _is_saved_model(folder: Path) -> bool:
    return (folder / "saved_model.pb").is_file()


def _is_version(folder: Path) -> bool:
    return folder.name.isascii() and folder.name.isdigit()
