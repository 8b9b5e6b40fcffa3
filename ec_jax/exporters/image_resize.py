"""The evaluation crop of `decoding.crop_and_resize` as ONNX nodes, for images of any size.

A change of one level in some pixels can change a probability by more than 1e-3, so these nodes reproduce OpenCV's
fixed-point rounding. ONNX's `Resize(antialias=1)` cannot replace them. On photographs in ONNX Runtime 1.32, it differs
from `decoding.resize_image` in 9 to 50% of the pixel values, and from Pillow's bilinear filter in 6 to 14%. Pillow is
also 3 to 6 times slower at 224 pixels. Sizes are `float64[1]`, and pixels are floats from 0 to 255.
"""

import numpy as np

from ec_jax.data.images.decoding import CENTRE_CROP_FRACTION, MAX_CROPPED_ASPECT, MIN_BLURRED_SCALE, CropSpec
from ec_jax.exporters.graph import Tensor

_AXES = 1, 2
_LUMA_WEIGHTS = np.array([[9798], [19235], [3735]], np.float32)
"""For red, green and blue, in units of 2⁻¹⁵."""


def _get_sizes(images: Tensor) -> list[Tensor]:
    return [images.apply_op("Shape", start=axis, end=axis + 1).astype(np.float64) for axis in _AXES]


def _make_range(size: Tensor) -> Tensor:
    return size.graph.add_node("Range", np.float64(0), size.apply_op("Squeeze"), np.float64(1))


def _gather_pixels(images: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Gathers rows or columns, with `indices` clamped to the image."""
    last = images.apply_op("Shape", start=axis, end=axis + 1) - 1
    return images.apply_op("Gather", indices.astype(np.int64).apply_op("Max", 0).apply_op("Min", last), axis=axis)


def _scale_along_axis(images: Tensor, weights: Tensor, axis: int) -> Tensor:
    return images * weights.astype(images.dtype).apply_op("Reshape", [-1, *[1] * (3 - axis)])


def _crop_centre(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Crops the centre square, except of elongated images and of those that have the model's input size."""
    height, width = _get_sizes(images)
    short_side = height.apply_op("Min", width)
    has_input_size = height.apply_op("Equal", shape[0]).apply_op("And", width.apply_op("Equal", shape[1]))
    is_elongated = height.apply_op("Max", width).apply_op("Greater", short_side * MAX_CROPPED_ASPECT)
    skip_crop = has_input_size.apply_op("Or", is_elongated)
    for axis, size in zip(_AXES, (height, width), strict=True):
        side = skip_crop.apply_op("Where", size, (short_side * CENTRE_CROP_FRACTION).apply_op("Round"))
        start = (size - side) // 2
        images = images.apply_op("Slice", start.astype(np.int64), (start + side).astype(np.int64), [axis])
    return images


def _downscale_by_area(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Downscales to at most twice `shape`, as `cv2.INTER_AREA` does."""
    scales = []
    for axis, old_size, target in zip(_AXES, _get_sizes(images), shape[:2], strict=True):
        new_size = old_size.apply_op("Min", 2 * target)
        edges = _make_range(new_size + 1) * old_size / new_size
        indices = (edges // 1).apply_op("Min", old_size - 1)
        cumulative = _gather_pixels(images.apply_op("CumSum", np.int64(axis)), indices, axis).astype(np.float64)
        edge_pixels = _gather_pixels(images, indices, axis).astype(np.float64)
        integral = cumulative - _scale_along_axis(edge_pixels, indices + 1 - edges, axis)
        images = integral.apply_op("Slice", [1], [2**62], [axis]) - integral.apply_op("Slice", [0], [-1], [axis])
        scales.append(old_size / new_size)
    scale_y, scale_x = scales
    # Ties round to even, except that OpenCV rounds the mean of exactly 2 x 2 pixels upwards.
    bias = scale_y.apply_op("Equal", 2).apply_op("And", scale_x.apply_op("Equal", 2)).astype(np.float32) / 8
    inverse_area = (scale_y * scale_x).apply_op("Reciprocal").astype(np.float32)
    return (images.astype(np.float32) * inverse_area + bias).apply_op("Round")


def _blur_images(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Applies the 3-tap Gaussian along each axis, with weights in units of 1/256."""
    sizes = _get_sizes(images)
    scales = [size / target for size, target in zip(sizes, shape[:2], strict=True)]
    enabled = scales[0].apply_op("Max", scales[1]).apply_op("Greater", MIN_BLURRED_SCALE).astype(np.float64)
    for axis, size, scale in zip(_AXES, sizes, scales, strict=True):
        variance = (scale * scale - 1).apply_op("Max", 0.01) / 6
        outer_weight = (enabled * (variance * 128).apply_op("Round")).astype(np.float32)
        indices = _make_range(size)
        neighbours = _gather_pixels(images, indices - 1, axis) + _gather_pixels(images, indices + 1, axis)
        images = images * (outer_weight * -2 + 256) + neighbours * outer_weight
    return (images + 2**15) // 2**16


def _compute_linear_terms(images: Tensor, old_size: Tensor, new_size: int, axis: int) -> list[Tensor]:
    """Returns the two terms of linear interpolation, with weights in units of 1/2048."""
    centres = (old_size / new_size * images.graph.to_tensor(np.arange(new_size) + 0.5) - 0.5).astype(np.float32)
    lower = centres // 1
    weights = [(weight * 2048).apply_op("Round") for weight in (lower + 1 - centres, centres - lower)]
    return [_scale_along_axis(_gather_pixels(images, lower + i, axis), weights[i], axis) for i in (0, 1)]


def _resize_bilinear(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    height, width = _get_sizes(images)
    left, right = _compute_linear_terms(images, width, shape[1], 2)
    upper, lower = _compute_linear_terms(((left + right) // 16).astype(np.float64), height, shape[0], 1)
    return ((upper // 2**16 + lower // 2**16 + 2) // 4).astype(np.float32)


def add_crop_and_resize(images: Tensor, crop_spec: CropSpec) -> Tensor:
    """Converts `uint8[n, height, width, channels]`, greyscale or RGB, to `float32[n, *crop_spec.shape]`."""
    shape = crop_spec.shape
    images = (images if crop_spec.min_area == 1 else _crop_centre(images, shape)).astype(np.float32)
    images = _resize_bilinear(_blur_images(_downscale_by_area(images, shape), shape), shape)
    if shape[2] in (1, 3):
        images = images.apply_op("Expand", [3])
    if shape[2] == 1:
        images = (images.apply_op("MatMul", _LUMA_WEIGHTS) + 2**14) // 2**15
    return images.apply_op("Reshape", [-1, *shape])
