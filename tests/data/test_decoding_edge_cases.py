"""Decoding of 16-bit, transparent and elongated images."""

import cv2
import numpy as np
import pytest
from PIL import Image

from ec_jax.data.images import decoding
from ec_jax.data.images.decoding import CropSpec
from tests import photos

RAMP = np.tile(np.linspace(0, 1, 32)[None, :, None], (32, 1, 3))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(("low", "high"), [(0, 255), (0, 1023), (0, 4095), (0, 65535), (29_000, 31_000)])
def test_decode_image_rescales_16_bit_images(suffix, low, high):
    for pixels in RAMP[..., 0], RAMP:
        content = cv2.imencode(suffix, np.uint16(low + pixels * (high - low)))[1].tobytes()
        np.testing.assert_allclose(decoding.decode_image(content, CropSpec((32, 32, 3))), 255 * RAMP, atol=2)


@pytest.mark.parametrize("shade", [0, 255])
def test_decode_image_contrasts_the_background_of_transparent_images(shade):
    image = Image.new("LA", (8, 8), (shade, 0))
    image.paste((shade, 255), (0, 0, 4, 8))
    pixels = decoding.decode_image(photos.encode_image(image, "PNG"), CropSpec((8, 8, 3)))
    assert pixels[0, [0, 7], 0].tolist() == [shade, 255 - shade]


@pytest.mark.parametrize("size", [(400, 50), (50, 400)])
def test_decode_image_keeps_content_at_the_end_of_an_elongated_image(size):
    image = Image.new("L", size)
    image.paste(255, (0, 0, 50, 50))
    is_visible = [
        decoding.decode_image(photos.encode_image(image), CropSpec((32, 32, 3), 0.35), seed).max() > 200
        for seed in [None, *range(20)]
    ]
    assert is_visible[0]
    assert sum(is_visible) > 5
