"""Frozen models from the Hugging Face hub, each run by its makers' library. Only this module imports those."""

import hashlib
import json
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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
# By model and content, so that a row is encoded once however many folds and methods see it.
_FEATURES: LRUCache[tuple[object, bytes], np.ndarray] = LRUCache(2**28, getsizeof=lambda row: row.nbytes)
_LOCK = threading.Lock()

Network = Callable[[list[Any]], np.ndarray]


@dataclass(frozen=True)
class Pretrained:
    """`revision` is the hub's commit, so that a saved model keeps getting the features that it was fitted to."""

    kind: str
    name: str
    revision: str
    width: int

    @classmethod
    def named(cls, kind: str, name: str) -> "Pretrained":
        """The newest revision, which is downloaded if need be."""
        revision = _download(name, None).name
        sample = "a" if kind == "text" else Image.new("RGB", (32, 32))
        return cls(kind, name, revision, _network(kind, name, revision)([sample]).shape[1])

    def transform(self, cells: Sequence[Any], verbose: bool = False) -> np.ndarray:
        """[N, width]. Without `verbose`, only a terminal gets a progress bar, and only for a long job."""
        features = np.full((len(cells), self.width), np.nan, np.float32)
        waiting: dict[bytes, tuple[Any, list[int]]] = {}

        def run() -> None:
            found = _network(self.kind, self.name, self.revision)([item for item, _ in waiting.values()])
            for (digest, (_, rows)), row in zip(waiting.items(), found, strict=True):
                features[rows] = _FEATURES[self, digest] = row
            waiting.clear()

        style = {"disable": False} if verbose else {"disable": None, "delay": 2}
        with _LOCK:
            for row, cell in enumerate(tqdm(cells, f"Encoding with {self.name}", unit="row", **style)):
                if cell is None:
                    continue
                with _naming(row, cell):
                    content = cell if self.kind == "text" else pictures.read(cell)
                    if (known := _FEATURES.get((self, digest := _digest(content)))) is not None:
                        features[row] = known
                    else:
                        item = content if self.kind == "text" else pictures.as_rgb(content)
                        waiting.setdefault(digest, (item, []))[1].append(row)
                if len(waiting) == _BATCH:
                    run()
            if waiting:
                run()
        return features


def _digest(content: str | pictures.Picture) -> bytes:
    if isinstance(content, Image.Image):
        content = np.asarray(pictures.as_rgb(content))
    if isinstance(content, np.ndarray):
        content = f"{content.dtype}{content.shape}".encode() + content.tobytes()
    return hashlib.sha256(content.encode(errors="replace") if isinstance(content, str) else content).digest()


@contextmanager
def _naming(row: int, cell: object) -> Iterator[None]:
    """On a damaged file Pillow raises almost any type."""
    try:
        yield
    except Exception as error:
        is_unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = (
            f"it is not one of {', '.join(pictures.FORMATS)}" if is_unknown else getattr(error, "strerror", 0) or error
        )
        name = f" ({str(cell)[-200:]})" if isinstance(cell, str | PathLike) else ""
        raise ValueError(f"the picture at row {row}{name}, counting from 0, can't be read: {cause}.") from error


def _library(name: str) -> Any:
    if "tensorflow" in sys.modules:
        # Importing Triton after TensorFlow crashes the process. PyTorch does without it if it seems to be absent.
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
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
    torch, folder = _library("torch"), _download(name, revision)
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
    if "pretrained_cfg" in json.loads((folder / "config.json").read_text(encoding="utf-8")):
        timm = _library("timm")
        model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return lambda images: model(torch.stack(list(map(prepare, images))))
    transformers = _library("transformers")
    prepare = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    model = transformers.AutoModel.from_pretrained(folder, trust_remote_code=False).eval()

    def run(images: list[Any]) -> Any:
        # Not `pooler_output`, whose weights some checkpoints lack and would get at random.
        hidden = model(**prepare(images, return_tensors="pt")).last_hidden_state
        return hidden.mean((2, 3) if hidden.ndim == 4 else 1)

    return run
