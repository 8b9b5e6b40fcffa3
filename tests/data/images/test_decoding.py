"""Decoding, cropping and resizing, compared with Pillow."""

import io

import numpy as np
import pytest
from PIL import Image

from ec_jax.data.images import decoding
from ec_jax.data.images.decoding import CropSpec, decode_image
from tests.photos import encode_image, make_image

PHOTO = make_image((200, 120, 60), (64, 48))
GREY = PHOTO.convert("L")


def compute_mean_error(actual, expected):
    return np.abs(np.asarray(actual, float) - np.asarray(expected, float)).mean()


def encode_rotated_image(image, image_format, orientation=6):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode_image(image.transpose(Image.Transpose.ROTATE_90) if orientation else image, image_format, exif=exif)


def encode_translucent_image(image):
    image = image.convert("RGBA")
    image.putalpha(128)
    return encode_image(image, "PNG")


ENCODINGS = {
    "grey": (encode_image(GREY), GREY),
    "cmyk": (encode_image(PHOTO.convert("CMYK")), PHOTO),
    "palette": (encode_image(PHOTO.quantize(), "PNG"), PHOTO.quantize()),
    "rgba": (encode_translucent_image(PHOTO), Image.blend(PHOTO, Image.new("RGB", PHOTO.size, "white"), 0.5)),
    "16-bit": (encode_image(Image.fromarray(np.asarray(GREY, np.uint16) * 257), "PNG"), GREY),
    "progressive": (encode_image(PHOTO, progressive=True), PHOTO),
    "rotated jpeg": (encode_rotated_image(PHOTO, "JPEG"), PHOTO),
    "rotated png": (encode_rotated_image(PHOTO, "PNG"), PHOTO),
    "rotated tiff": (encode_rotated_image(PHOTO, "TIFF"), PHOTO),
    "orientation 0": (encode_rotated_image(PHOTO, "JPEG", 0), PHOTO),
    "webp": (encode_image(PHOTO, "WEBP"), PHOTO),
    "bytes before the end marker": (encode_image(PHOTO)[:-2] + b"\1" * 40 + b"\xff\xd9", PHOTO),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_decode_image_supports_unusual_encodings(name):
    content, expected = ENCODINGS[name]
    assert decoding.measure_image(content) == (48, 64)
    assert compute_mean_error(decode_image(content, CropSpec((48, 64, 3))), expected.convert("RGB")) < 3


@pytest.mark.parametrize("size", [(500, 375), (1999, 1501)])
def test_decode_image_gives_the_same_pixels_without_simplejpeg(size, monkeypatch):
    content = encode_image(make_image(size=size))
    crop_spec = CropSpec((96, 96, 3), 0.08)
    expected = [decode_image(content, crop_spec, seed) for seed in (None, 1, 2)]
    monkeypatch.setattr(decoding, "simplejpeg", None)
    np.testing.assert_array_equal([decode_image(content, crop_spec, seed) for seed in (None, 1, 2)], expected)


def test_decode_image_crops_after_applying_the_exif_orientation():
    image = make_image(size=(1200, 1600))
    upright = encode_image(image)
    rotated = encode_rotated_image(image, "JPEG")
    crop_spec = CropSpec((96, 96, 3), 0.08)
    for seed in None, 1, 2:
        assert compute_mean_error(decode_image(rotated, crop_spec, seed), decode_image(upright, crop_spec, seed)) < 1.5


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
@pytest.mark.parametrize("size", [(500, 375), (75, 56), (2000, 1500), (1200, 200)])
@pytest.mark.parametrize("seed", [None, 1, 2])
def test_decode_image_matches_pillows_antialiased_resize(image_format, size, seed):
    content = encode_image(make_image(size=size), image_format, compress_level=1)
    crop_spec = CropSpec((224, 224, 3), 0.08)
    top, bottom, left, right = crop_spec.compute_box(*size[::-1], seed)
    expected = Image.open(io.BytesIO(content)).crop((left, top, right, bottom)).resize((224, 224), Image.BILINEAR)
    assert compute_mean_error(decode_image(content, crop_spec, seed), expected) < 1.5


@pytest.mark.parametrize("side", [290, 330, 440, 700, 1500])
def test_resize_image_does_not_alias(side):
    """White noise is the worst case: plain interpolation retains up to five times as much of it as Pillow does."""
    noise = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    expected = np.asarray(Image.fromarray(noise).resize((224, 224), Image.BILINEAR))
    assert decoding.resize_image(noise, (224, 224, 3)).std() == pytest.approx(expected.std(), rel=0.15)


def test_compute_box_covers_the_random_range_and_centres_the_evaluation_crop():
    crop_spec = CropSpec((224, 224, 3), 0.08)
    top, bottom, left, right = np.array([crop_spec.compute_box(375, 500, seed) for seed in range(3000)]).T
    area = (bottom - top) * (right - left) / (375 * 500)
    aspect = (right - left) / (bottom - top)
    assert (top.min(), bottom.max(), left.min(), right.max()) == (0, 375, 0, 500)
    assert (area.min(), area.max(), aspect.min(), aspect.max()) == pytest.approx((0.08, 1, 3 / 4, 4 / 3), abs=0.05)
    assert crop_spec.compute_box(256, 512, None) == (16, 240, 144, 368)
    assert decode_image(encode_image(make_image(size=(1, 900))), crop_spec, 0).shape == (224, 224, 3)
