"""Any picture as an upright RGB image, by Pillow."""

import io
import warnings
from os import PathLike, fspath
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
"""Pillow reads more, some of them by starting other programs."""
_SIDE = 1024  # no model reads more, and a batch of whole photographs would not fit in memory
_MOST_ELONGATED = 50  # models scale the short side up, and the long side with it

Picture = bytes | np.ndarray | Image.Image


def read(cell: object) -> Picture:
    """A path's bytes, or the cell itself."""
    if isinstance(cell, str | PathLike):
        return Path(fspath(cell)).read_bytes()
    if not isinstance(cell, bytes | np.ndarray | Image.Image):
        raise ValueError(f"it is of type {type(cell).__name__}, not a path, bytes, an array or a Pillow image")
    return cell


def as_rgb(picture: Picture) -> Image.Image:
    """Turned as the camera noted, on white where it is transparent, and with its longer side at most 1,024 pixels."""
    if isinstance(picture, bytes):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            picture = Image.open(io.BytesIO(picture), formats=FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise ValueError(f"it has {picture.width:,} by {picture.height:,} pixels, and the limit is {MAX_PIXELS:,}")
        picture.draft(None, (_SIDE, _SIDE))
    image = _from_array(picture) if isinstance(picture, np.ndarray) else ImageOps.exif_transpose(picture)
    if image.mode[0] in "IF":  # Pillow would clip 16 bits to white
        image = _from_array(np.asarray(image))
    if max(image.size) > _MOST_ELONGATED * min(image.size):
        raise ValueError(
            f"at {image.width:,} by {image.height:,} pixels it is over {_MOST_ELONGATED} times as long as wide"
        )
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((_SIDE, _SIDE))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _from_array(pixels: np.ndarray) -> Image.Image:
    """White is 65,535 for 16 bits, 1 for fractions that go no higher, and otherwise 255."""
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)) or not pixels.size:
        raise ValueError(f"its shape is {pixels.shape}, not (height, width) or (height, width, 3 or 4 channels)")
    if pixels.dtype != np.uint8:
        is_fraction = pixels.dtype.kind in "bf" and pixels.max() <= 1
        white = 1 if is_fraction else 65535 if pixels.dtype.str[1:] == "u2" else 255
        if not ((pixels >= 0) & (pixels <= white)).all():
            raise ValueError(f"its values must lie from 0 to 1 or to 255, but go from {pixels.min()} to {pixels.max()}")
        pixels = np.round(pixels * (255 / white)).astype(np.uint8)
    return Image.fromarray(pixels)
