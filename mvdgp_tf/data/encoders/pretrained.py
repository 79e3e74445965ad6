"""Frozen models from the Hugging Face hub, each run by its makers' library. Only this module imports those."""

import hashlib
import json
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache
from PIL import Image
from tqdm.auto import tqdm

from mvdgp_tf.data.encoders import pictures

DEFAULT_IMAGE_MODEL = "timm/resnet18.a1_in1k"

_BATCH = 32
# Weights in other formats are pickles, and with the Python files they could run code.
_FILES = ["*.safetensors", "*.json", "*.txt", "*.model"]
# The cards of the e5 models ask for this before a text whose embedding is used as features. Not so the instruct ones.
_E5_NAME = re.compile(r"(?!.*instruct)(.*[-_/])?e5([-_].*)?", re.IGNORECASE)
_E5_PREFIX = "query: "
_CACHE_BYTES = 256 * 2**20
# By model and content, so that a row is encoded once however many folds and methods see it.
_FEATURES: LRUCache[tuple[object, bytes], np.ndarray] = LRUCache(_CACHE_BYTES, getsizeof=lambda row: row.nbytes)
_LOCK = threading.RLock()

Network = Callable[[list[Any]], np.ndarray]


@dataclass(frozen=True)
class Pretrained:
    """A model of the hub, with all that a saved estimator needs to keep getting the features that it was fitted to.

    :param kind: "text" or "image".
    :param name: the model's name on the hub.
    :param revision: the hub's commit.
    :param width: the number of features.
    :param prefix: what is put before each text.
    :param whites: by the name of a dtype, the value of white in the training pictures that were not of 8 bits. A stored
        encoder that has None takes the whole range of the dtype.
    """

    kind: str
    name: str
    revision: str
    width: int
    prefix: str = ""
    whites: Mapping[str, int] | None = field(default=None, hash=False)

    @classmethod
    def fitted(cls, kind: str, name: str, cells: Sequence[Any]) -> "Pretrained":
        """Take the newest revision of a model, which is downloaded if need be.

        :param kind: "text" or "image".
        :param name: the model's name on the hub.
        :param cells: the training rows, with None for an empty one. Only the pictures' bit depth is learned from them.
        :return: the encoder.
        """
        sample = "a" if kind == "text" else Image.new("RGB", (32, 32))
        with _LOCK, _triton_hidden():
            revision = _download(name, None).name
            width = _network(kind, name, revision)([sample]).shape[1]
        if kind == "text":
            return cls(kind, name, revision, width, prefix=_E5_PREFIX if _E5_NAME.fullmatch(name) else "")
        return cls(kind, name, revision, width, whites=_find_whites(cells))

    def transform(self, cells: Sequence[Any], verbose: bool = False) -> np.ndarray:
        """Run the model on the rows that it has not seen lately.

        :param cells: N texts or pictures, with None for an empty one.
        :param verbose: always show a progress bar. Otherwise only a terminal gets one, and only for a long job.
        :return: [N, width], with a row of NaN for an empty cell.
        """
        features = np.full((len(cells), self.width), np.nan, np.float32)
        batch: dict[bytes, tuple[Any, list[int]]] = {}  # by digest, the model's input and the rows that have it
        style = {"disable": False} if verbose else {"disable": None, "delay": 2}
        with _LOCK:
            for row, cell in enumerate(tqdm(cells, f"Encoding with {self.name}", unit="row", **style)):
                if cell is None:
                    continue
                with _naming(row, cell):
                    content = cell if self.kind == "text" else pictures.read(cell)
                    digest = self._digest(content)
                    if (self, digest) in _FEATURES:
                        features[row] = _FEATURES[self, digest]
                    elif digest in batch:
                        batch[digest][1].append(row)
                    else:
                        batch[digest] = (self._as_input(content), [row])
                if len(batch) == _BATCH:
                    self._encode_batch(batch, features)
                    batch.clear()
            if batch:
                self._encode_batch(batch, features)
        return features

    def _as_input(self, content: Any) -> str | Image.Image:
        if self.kind == "text":
            return self.prefix + content
        return pictures.as_rgb(content, self.whites, finds_depth=self.whites is not None)

    def _digest(self, content: Any) -> bytes:
        if isinstance(content, Image.Image):
            content = np.asarray(self._as_input(content))
        if isinstance(content, np.ndarray):
            content = f"{content.dtype}{content.shape}".encode() + content.tobytes()
        if isinstance(content, str):
            content = content.encode(errors="replace")
        return hashlib.sha256(content).digest()

    def _encode_batch(self, batch: Mapping[bytes, tuple[Any, list[int]]], features: np.ndarray) -> None:
        """Fill in the batch's rows of `features`, and remember them."""
        inputs = [item for item, _ in batch.values()]
        with _triton_hidden():
            outputs = _network(self.kind, self.name, self.revision)(inputs)
        for (digest, (_, rows)), output in zip(batch.items(), outputs, strict=True):
            features[rows] = output
            _FEATURES[self, digest] = output


def _find_whites(cells: Sequence[Any]) -> dict[str, int]:
    """One scale for all the pictures of a dtype, since their brightness may be what tells them apart."""
    whites: dict[str, int] = {}
    for row, cell in enumerate(cells):
        with _naming(row, cell):
            level = None if cell is None else pictures.white_level(pictures.read(cell))
        if level is not None:
            dtype, white = level
            whites[dtype] = max(white, whites.get(dtype, 0))
    return whites


@contextmanager
def _naming(row: int, cell: object) -> Iterator[None]:
    """Name the row in an error. On a damaged file Pillow raises almost any type."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Image.UnidentifiedImageError):
            cause = f"it is not one of {', '.join(pictures.FORMATS)}"
        else:
            cause = getattr(error, "strerror", None) or str(error)
        name = f" ({str(cell)[-200:]})" if isinstance(cell, str | PathLike) else ""
        raise ValueError(f"the picture at row {row}{name}, counting from 0, can't be read: {cause}.") from error


@contextmanager
def _triton_hidden() -> Iterator[None]:
    """Importing Triton after TensorFlow crashes the process, and PyTorch does without it if it seems to be absent.

    PyTorch looks for it lazily, so this must surround a model's calls as well as the imports.
    """
    if "tensorflow" not in sys.modules or "triton" in sys.modules:
        yield
        return
    sys.modules["triton"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        sys.modules.pop("triton", None)


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f"A pretrained encoder needs {name}. Run: pip install 'mvdgp-tf[encoders]'") from error


@lru_cache
def _download(name: str, revision: str | None) -> Path:
    hub = _library("huggingface_hub")
    try:
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=_FILES, ignore_patterns="onnx/*"))
    except Exception as error:  # the hub's client and its HTTP library have many types
        raise OSError(
            f"The model {name!r} could not be downloaded from the Hugging Face hub: {str(error).strip()[:200]} "
            "Check its name and the connection, and for a private model set HF_TOKEN. For a computer that is offline, "
            "copy the hub's cache folder (HF_HOME) from one that has used the model."
        ) from error


@lru_cache(4)
def _network(kind: str, name: str, revision: str) -> Network:
    torch = _library("torch")
    folder = _download(name, revision)
    if not any(folder.rglob("*.safetensors")):
        raise ValueError(f"The model {name!r} has no weights in the safetensors format, and others are not loaded.")
    try:
        run = _for_text(folder) if kind == "text" else _for_images(folder, torch)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"The model {name!r} can't be used for {kind}s: {str(error).strip()[:300]}") from error

    def network(items: list[Any]) -> np.ndarray:
        with torch.inference_mode():
            return run(items).flatten(1).float().cpu().numpy()

    return network


def _for_text(folder: Path) -> Callable[[list[Any]], Any]:
    model = _library("sentence_transformers").SentenceTransformer(str(folder), device="cpu", trust_remote_code=False)
    return lambda texts: model.encode(texts, convert_to_tensor=True, show_progress_bar=False)


def _for_images(folder: Path, torch: Any) -> Callable[[list[Any]], Any]:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if "pretrained_cfg" in config:
        timm = _library("timm")
        model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return lambda images: model(torch.stack(list(map(prepare, images))))
    transformers = _library("transformers")
    prepare = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    model = transformers.AutoModel.from_pretrained(folder, trust_remote_code=False).eval()
    return lambda images: _image_features(model, prepare(images, return_tensors="pt"))


def _image_features(model: Any, inputs: Mapping[str, Any]) -> Any:
    """[N, width] from a model of Transformers."""
    if hasattr(model, "get_image_features"):
        # SigLIP, CLIP and their like have a half for texts, and want both inputs when they are called.
        embedding = model.get_image_features(**inputs)
        return getattr(embedding, "pooler_output", embedding)  # a bare tensor before Transformers 5
    # Not `pooler_output`, whose weights some checkpoints lack and would get at random.
    hidden = model(**inputs).last_hidden_state  # [N, channels, height, width] or [N, patches, channels]
    return hidden.mean((2, 3) if hidden.ndim == 4 else 1)
