"""Decodes image bytes to uint8 arrays of a fixed shape, for training, evaluation and prediction."""

import contextlib
import functools
import io
import math
import random
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

try:
    import simplejpeg
except ModuleNotFoundError:  # It has no build for Python 3.15. Pillow gives the same pixels, 20% more slowly.
    simplejpeg = None

MAX_PIXELS = 150_000_000
CENTRE_CROP_FRACTION = 224 / 256
MAX_CROPPED_ASPECT = 2
"""Above this aspect ratio, a square crop would omit most of an image."""
MIN_BLURRED_SCALE = 1.2
"""Below this downscaling factor, the antialiasing blur is negligible."""

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_EXIF_ORIENTATION = 0x0112

Size = tuple[int, int]
"""Height and width."""
ReductionFn = Callable[[Size], int]
"""Maps an image's size to the largest factor by which the decoder may downscale it: 1, 2, 4 or 8."""


class CropSpec(NamedTuple):
    """How an image is cropped, and the shape to which the crop is resized."""

    shape: tuple[int, ...]
    min_area: float = 1.0
    """1 disables cropping. Otherwise training takes a random crop of at least this fraction of the area, and evaluation
    the centre square of 7/8 of the shorter side. An elongated image is treated as if it had been resized to a square,
    and evaluation takes all of it."""

    def __repr__(self) -> str:
        # Stored cache keys are hashes of this text, so it must not depend on the names of the class and its fields.
        return f"Framing(shape={self.shape!r}, min_area={self.min_area!r})"

    def compute_box(self, height: int, width: int, seed: int | None) -> tuple[int, int, int, int]:
        """Returns (top, bottom, left, right) of the random crop for `seed`, or of the evaluation crop for None."""
        if self.min_area == 1:
            return 0, height, 0, width
        stretch = width / height if max(height, width) > MAX_CROPPED_ASPECT * min(height, width) else 1
        if seed is not None:
            rng = random.Random(seed)  # The sequence of `random()` is the same in every Python release.
            for _ in range(10):
                area = height * width * (self.min_area + (1 - self.min_area) * rng.random())
                aspect = stretch * (4 / 3) ** (2 * rng.random() - 1)
                crop_height = round(math.sqrt(area / aspect))
                crop_width = round(math.sqrt(area * aspect))
                if 0 < crop_height <= height and 0 < crop_width <= width:
                    top = int(rng.random() * (height - crop_height + 1))
                    left = int(rng.random() * (width - crop_width + 1))
                    return top, top + crop_height, left, left + crop_width
        if stretch != 1:
            return 0, height, 0, width
        side = round(min(height, width) * CENTRE_CROP_FRACTION)
        top = (height - side) // 2
        left = (width - side) // 2
        return top, top + side, left, left + side


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width:,} x {height:,} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels")


def _read_simple_jpeg_size(content: bytes) -> Size | None:
    """Returns the size of an unrotated RGB or greyscale JPEG, which simplejpeg can decode, and otherwise None."""
    if simplejpeg is None:
        return None
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(content)
    except (ValueError, KeyError):
        return None
    _check_size(height, width)
    if colour_space in ("CMYK", "YCCK"):
        return None
    if b"Exif\0\0" in content[:262_144] and Image.open(io.BytesIO(content)).getexif().get(_EXIF_ORIENTATION, 1) > 1:
        return None
    return height, width


def _convert_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Scales by the effective bit depth, because cameras and scanners store 8 to 14 bits in 16-bit files."""
    sample = pixels[:: 1 + pixels.shape[0] // 256, :: 1 + pixels.shape[1] // 256]
    low, high = np.quantile(sample, [0.001, 0.999], method="nearest").tolist()  # Ignores defective pixels.
    if low == high:
        low = int(pixels.min())
        high = int(pixels.max())
    bits = max(8, (high.bit_length() + 1) // 2 * 2)
    # Signed values, and a narrow range with a large offset (as from a thermal camera), are min-max scaled.
    if low < high and (low < 0 or (bits >= 14 and high - low < 2 ** (bits - 3) < low)):
        return ((pixels.clip(low, high).astype(np.float32) - low) * (255 / (high - low))).astype(np.uint8)
    return (pixels >> (bits - 8)).clip(0, 255).astype(np.uint8)


def _decode_16_bit_colour(content: bytes, pillow_image: Image.Image) -> Image.Image:
    """Decodes with OpenCV, because `pillow_image` has only the upper 8 bits."""
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None or pixels.shape[1::-1] != pillow_image.size:
        return pillow_image
    image = Image.fromarray(_convert_to_uint8(pixels[..., ::-1]))
    if pillow_image.mode == "RGBA":
        image.putalpha(pillow_image.getchannel("A"))
    return image


def _fill_transparency(image: Image.Image) -> Image.Image:
    """Composites `image` over white, or over black if most of its visible pixels are nearly white."""
    image = image.convert("RGBA")
    counts = image.convert("L").histogram(image.getchannel("A"))
    is_light = 2 * sum(counts[216:]) > sum(counts)
    return Image.alpha_composite(Image.new("RGBA", image.size, "black" if is_light else "white"), image)


def _decode_with_pillow(content: bytes, choose_reduction: ReductionFn) -> tuple[np.ndarray, Size]:
    try:
        file = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        if content.startswith(b"version https://git-lfs"):
            raise ValueError("a Git LFS pointer; run `git lfs pull`") from None
        raise ValueError("not an image in a known format" if content else "empty") from None
    image: Image.Image = file
    _check_size(image.height, image.width)
    is_16_bit_colour = image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in file.tile)
    is_transposed = image.getexif().get(_EXIF_ORIENTATION) in (5, 6, 7, 8)
    size = image.size if is_transposed else image.size[::-1]
    factor = choose_reduction(size)
    reduced = image.draft(None, (max(1, image.width // factor), max(1, image.height // factor)))
    ImageOps.exif_transpose(image, in_place=True)
    size = size if reduced else image.size[::-1]  # Pillow may have transposed a TIFF's size already.
    if is_16_bit_colour and file.format != "BMP":  # A 16-bit BMP has 16 bits per pixel, not per channel.
        image.load()
        image = _decode_16_bit_colour(content, image)
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16-bit values to white.
        image = Image.fromarray(_convert_to_uint8(np.asarray(image)))
    elif image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save 8 or 16 bits")
    elif image.has_transparency_data:
        image = _fill_transparency(image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB")), size


def _decode_pixels(content: bytes, choose_reduction: ReductionFn) -> tuple[np.ndarray, Size]:
    """Returns upright RGB pixels and the full size. A JPEG is downscaled by the decoder, which does not alias."""
    if size := _read_simple_jpeg_size(content):
        factor = choose_reduction(size)
        # simplejpeg rejects any irregularity. Pillow accepts harmless ones, and still rejects truncated files.
        with contextlib.suppress(ValueError):
            height, width = (math.ceil(side / factor) for side in size)
            return simplejpeg.decode_jpeg(content, min_height=height, min_width=width), size
    return _decode_with_pillow(content, choose_reduction)


def measure_image(content: bytes) -> Size:
    """Returns the upright size. It decodes all of `content`, so it raises whenever `decode_image` would."""
    return _decode_pixels(content, lambda _: 8)[1]


def _compute_blur_sigma(scale: float) -> float:
    """Returns the sigma of the 3-tap Gaussian that antialiases downscaling by `scale`."""
    # The triangle filter has variance scale² / 6, of which linear interpolation contributes 1 / 6.
    variance = max(scale * scale - 1, 0.01) / 6
    return math.sqrt(0.5 / math.log((2 - 2 * variance) / variance))


def resize_image(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resizes with an antialiased bilinear filter, close to Pillow's and several times as fast."""
    height, width = shape[:2]
    intermediate_size = min(pixels.shape[1], 2 * width), min(pixels.shape[0], 2 * height)
    if pixels.shape[1::-1] != intermediate_size:
        pixels = cv2.resize(pixels, intermediate_size, interpolation=cv2.INTER_AREA)
    scales = pixels.shape[1] / width, pixels.shape[0] / height
    if max(scales) > MIN_BLURRED_SCALE:
        sigma_x, sigma_y = map(_compute_blur_sigma, scales)
        pixels = cv2.GaussianBlur(pixels, (3, 3), sigma_x, sigmaY=sigma_y, borderType=cv2.BORDER_REPLICATE)
    pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR).reshape(height, width, -1)
    if pixels.shape[2] == shape[2]:
        return pixels
    if {pixels.shape[2], shape[2]} != {1, 3}:
        raise ValueError(f"it has {pixels.shape[2]} channels and the model takes {shape[2]}")
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if shape[2] == 1 else cv2.COLOR_GRAY2RGB).reshape(shape)


def crop_and_resize(pixels: np.ndarray, crop_spec: CropSpec, seed: int | None = None) -> np.ndarray:
    top, bottom, left, right = crop_spec.compute_box(pixels.shape[0], pixels.shape[1], seed)
    return resize_image(pixels[top:bottom, left:right], crop_spec.shape)


def decode_image(content: bytes, crop_spec: CropSpec, seed: int | None = None) -> np.ndarray:
    """Returns `uint8[*crop_spec.shape]`: the random crop for `seed`, or the evaluation crop for None."""
    get_box = functools.cache(lambda size: crop_spec.compute_box(size[0], size[1], seed))

    def choose_reduction(size: Size) -> int:
        top, bottom, left, right = get_box(size)
        scale = min((bottom - top) / crop_spec.shape[0], (right - left) / crop_spec.shape[1])
        return next(factor for factor in (8, 4, 2, 1) if factor <= max(scale, 1))

    pixels, size = _decode_pixels(content, choose_reduction)
    top, bottom = (round(y * (pixels.shape[0] / size[0])) for y in get_box(size)[:2])
    left, right = (round(x * (pixels.shape[1] / size[1])) for x in get_box(size)[2:])
    return resize_image(pixels[top:bottom, left:right], crop_spec.shape)


def downscale_image(content: bytes, size: Size, max_side: int) -> bytes:
    """Re-encodes an image of `size` as a JPEG with no side over `max_side`, unless it has none or `max_side` is 0."""
    if not 0 < max_side < max(size):
        return content
    height, width = (max(1, round(side * max_side / max(size))) for side in size)
    buffer = io.BytesIO()
    Image.fromarray(decode_image(content, CropSpec((height, width, 3)))).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()
