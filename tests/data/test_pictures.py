import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from mvdgp_tf.data.encoders import pictures

PIXELS = np.kron(np.array([[0, 80, 160], [240, 120, 40]]), np.ones((8, 8))).astype(np.uint8)


def saved(image, form="PNG", **options):
    image.save(buffer := io.BytesIO(), form, **options)
    return buffer.getvalue()


def turned():
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    return saved(Image.fromarray(np.rot90(PIXELS)), "JPEG", exif=exif, quality=100)


@pytest.mark.parametrize(
    "picture",
    [
        saved(Image.fromarray(PIXELS)),
        saved(Image.fromarray(PIXELS).convert("P"), "GIF"),
        saved(Image.fromarray(PIXELS).convert("CMYK"), "TIFF"),
        saved(Image.fromarray(PIXELS.astype(np.uint16) * 257)),
        saved(Image.fromarray(np.dstack([0 * PIXELS] * 3 + [255 - PIXELS]))),
        turned(),
        PIXELS / 255,
        np.dstack([PIXELS] * 3).astype(int),
    ],
    ids=["grey", "palette", "CMYK", "16 bits", "transparent", "rotated", "fractions", "integers"],
)
def test_every_form_gives_the_same_upright_rgb_picture(picture):
    np.testing.assert_allclose(pictures.as_rgb(picture), np.dstack([PIXELS] * 3), atol=2)


def test_a_large_photograph_is_shrunk_and_one_over_the_limit_is_refused(monkeypatch):
    photograph = saved(Image.new("RGB", (4096, 3072), "red"), "JPEG")
    assert pictures.as_rgb(photograph).size == (1024, 768)
    monkeypatch.setattr(pictures, "MAX_PIXELS", 10**7)
    with pytest.raises(ValueError, match="4,096 by 3,072 pixels"):
        pictures.as_rgb(photograph)


def colour_png(pixels):
    """A PNG of 16 bits per colour, which Pillow can't write."""

    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


DEEP_FORMS = {
    "PNG": lambda pixels: saved(Image.fromarray(pixels)),
    "TIFF": lambda pixels: saved(Image.fromarray(pixels), "TIFF"),
    "32-bit TIFF": lambda pixels: saved(Image.fromarray(pixels.astype(np.int32)), "TIFF"),
    "float TIFF": lambda pixels: saved(Image.fromarray(pixels.astype(np.float32)), "TIFF"),
    "colour PNG": lambda pixels: colour_png(np.dstack([pixels] * 3)),
    "opaque colour PNG": lambda pixels: colour_png(np.dstack([pixels] * 3 + [np.full_like(pixels, 65535)])),
    "image": Image.fromarray,
    "array": np.asarray,
}


@pytest.mark.parametrize("form", DEEP_FORMS)
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_picture_of_any_bit_depth_is_as_bright_as_its_8_bit_form(form, bits):
    pixels = np.round(PIXELS / 255 * (2**bits - 1)).astype(np.uint16)
    np.testing.assert_array_equal(pictures.as_rgb(DEEP_FORMS[form](pixels)), np.dstack([PIXELS] * 3))


def test_16_bit_colours_in_separate_planes_are_refused_and_not_garbled():
    planar = saved(Image.new("RGB", (4, 4)), "TIFF", tiffinfo={ExifTags.Base.PlanarConfiguration: 2})
    assert pictures.as_rgb(planar + bytes(200)).size == (4, 4)
    deep = planar.replace(struct.pack("<3H", 8, 8, 8), struct.pack("<3H", 16, 16, 16))
    with pytest.raises(ValueError, match="16-bit colours lie in separate planes"):
        pictures.as_rgb(deep)


def test_fractions_that_overshoot_are_not_black_and_negative_values_are_refused():
    assert np.max(pictures.as_rgb(PIXELS / 230)) == 133
    with pytest.raises(ValueError, match=r"go from -100.0 to 140.0\. Scale them"):
        pictures.as_rgb(PIXELS - 100.0)
