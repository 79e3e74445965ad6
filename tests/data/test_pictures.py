import io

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
