"""Any picture as an upright RGB image, by Pillow."""

import io
import re
import sys
import warnings
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
"""Pillow reads more, some of them by starting other programs."""
_SIDE = 1024  # no model reads more, and a batch of whole photographs would not fit in memory
_MOST_ELONGATED = 50  # models scale the short side up, and the long side with it

# Cameras and scanners put 10, 12 or 14 bits into files of 16, and the files do not say how many.
_WHITES_OF_INTEGERS = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16, 20, 24, 32))
# Fractions end at 1, or a little above it after filtering.
_WHITES_OF_FLOATS = (1, 2, 4, 8, 16, 32, *_WHITES_OF_INTEGERS)
# Pillow's names for the ways in which a file stores colours of 16 bits. The last letter is the byte order.
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")
_SEPARATE_PLANES = 2
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

Picture = bytes | np.ndarray | Image.Image


def read(cell: object) -> Picture:
    """Fetch the picture that a cell stands for.

    :param cell: a path, bytes, an array or a Pillow image.
    :return: a path's bytes, or the cell itself.
    """
    if isinstance(cell, str | PathLike):
        return Path(fspath(cell)).read_bytes()
    if not isinstance(cell, bytes | np.ndarray | Image.Image):
        raise ValueError(f"it is of type {type(cell).__name__}, not a path, bytes, an array or a Pillow image")
    return cell


def white_level(picture: Picture) -> tuple[str, int] | None:
    """Find the value that stands for white in a picture that is not of 8 bits.

    :param picture: what `read` gives.
    :return: the name of the pixels' dtype, and the top of the smallest usual range that holds them. None for 8 bits.
    """
    pixels = _decode(picture, keeps_deep_colour=True)
    if isinstance(pixels, Image.Image) or pixels.dtype == np.uint8:
        return None
    return pixels.dtype.name, _smallest_white(_colours(pixels))


def as_rgb(picture: Picture, whites: Mapping[str, int] | None = None, *, finds_depth: bool = True) -> Image.Image:
    """Bring a picture to the form that models take.

    :param picture: what `read` gives.
    :param whites: by the name of a dtype, the least value that stands for white. With it a dark picture stays dark,
        where alone it would pass for one of fewer bits.
    :param finds_depth: if false, the dtype alone gives the range, and so 16-bit pixels are white at 65,535.
    :return: 8-bit RGB, turned as the camera noted, on white where it is transparent, and at most 1,024 pixels long.
    """
    decoded = _decode(picture, keeps_deep_colour=finds_depth)
    if isinstance(decoded, np.ndarray):
        image = Image.fromarray(_as_8_bits(decoded, whites or {}, finds_depth))
    else:
        image = ImageOps.exif_transpose(decoded)
    if max(image.size) > _MOST_ELONGATED * min(image.size):
        raise ValueError(
            f"at {image.width:,} by {image.height:,} pixels it is over {_MOST_ELONGATED} times as long as wide"
        )
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((_SIDE, _SIDE))
    background = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")


def _decode(picture: Picture, *, keeps_deep_colour: bool) -> Image.Image | np.ndarray:
    """An image of 8 bits, which may not be loaded yet, or else an upright array, since Pillow would clip its values."""
    if isinstance(picture, np.ndarray):
        return _checked_shape(picture)
    if isinstance(picture, bytes):
        content = picture
        picture = _open(content)
        if keeps_deep_colour and _has_deep_colour(picture):
            return _deep_colours(content)
    return _upright_pixels(picture) if picture.mode[0] in "IF" else picture


def _open(content: bytes) -> ImageFile.ImageFile:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has {image.width:,} by {image.height:,} pixels, and the limit is {MAX_PIXELS:,}")
    image.draft(None, (_SIDE, _SIDE))
    return image


def _upright_pixels(image: Image.Image) -> np.ndarray:
    return np.asarray(ImageOps.exif_transpose(image))


def _raw_mode(decoder_arguments: Any) -> str:
    """How the file stores a pixel. It is the decoder's only argument for PNG, and its first for TIFF."""
    return str(decoder_arguments[0] if isinstance(decoder_arguments, tuple) else decoder_arguments)


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    tags = getattr(image, "tag_v2", {})  # of a TIFF file
    has_planes = tags.get(ExifTags.Base.PlanarConfiguration) == _SEPARATE_PLANES and len(image.getbands()) > 1
    if has_planes and 16 in tags.get(ExifTags.Base.BitsPerSample, ()):  # which Pillow garbles or truncates
        raise ValueError("its 16-bit colours lie in separate planes. Save it as PNG, or pass it as an array")
    return any(_DEEP_COLOUR.fullmatch(_raw_mode(tile.args)) for tile in image.tile)


def _deep_colours(content: bytes) -> np.ndarray:
    """Pillow keeps only the high byte of a 16-bit colour. Told the opposite byte order, it keeps the low one."""
    high_bytes = _upright_pixels(_open(content))
    image = _open(content)
    for position, tile in enumerate(image.tile):
        mode = _raw_mode(tile.args)
        swapped = mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]]
        arguments = (swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
        image.tile[position] = type(tile)(tile.codec_name, tile.extents, tile.offset, arguments)
    low_bytes = _upright_pixels(image)
    return high_bytes.astype(np.uint16) * 256 + low_bytes


def _checked_shape(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)) or not pixels.size:
        raise ValueError(f"its shape is {pixels.shape}, not (height, width) or (height, width, 3 or 4 channels)")
    return pixels


def _colours(pixels: np.ndarray) -> np.ndarray:
    """Without the channel of opacity, which may fill its dtype where the colours do not."""
    return pixels[..., :3] if pixels.ndim == 3 else pixels


def _smallest_white(pixels: np.ndarray) -> int:
    choices = _WHITES_OF_FLOATS if pixels.dtype.kind in "bf" else _WHITES_OF_INTEGERS
    darkest = pixels.min().item()
    brightest = pixels.max().item()
    if not 0 <= darkest <= brightest <= choices[-1]:
        raise ValueError(f"its values go from {darkest} to {brightest}. Scale them to lie from 0 to 1, with no NaN")
    return next(white for white in choices if brightest <= white)


def _white_of_dtype(pixels: np.ndarray) -> int:
    if pixels.dtype.name == "uint16":
        return 65535
    smallest = _smallest_white(pixels)
    return 1 if smallest == 1 else max(smallest, 255)


def _as_8_bits(pixels: np.ndarray, whites: Mapping[str, int], finds_depth: bool) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if finds_depth:
        white = max(_smallest_white(_colours(pixels)), whites.get(pixels.dtype.name, 0))
    else:
        white = _white_of_dtype(pixels)
    scaled = pixels * (255 / white)
    if finds_depth and pixels.shape[2:] == (4,):
        opacity = pixels[..., 3]
        scaled[..., 3] = opacity * (255 / _smallest_white(opacity))
    return np.round(scaled).astype(np.uint8)
