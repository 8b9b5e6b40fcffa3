"""Strong augmentation and mixing of whole batches, on the device. Augmented images are floats from 0 to 255."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates

_CUTOUT_VALUE = 127.5
_OPERATIONS = (
    "rotate", "shear_x", "shear_y", "translate_x", "translate_y", "brightness", "contrast", "colour", "sharpness",
    "autocontrast", "posterise", "solarise", "identity",
)  # fmt: skip


def _warp_affine(image: Array, matrix: Array, offset: Array) -> Array:
    """Samples output pixel p at `matrix` p + `offset`. Coordinates run from -0.5 to 0.5 along each axis."""
    size = jnp.array(image.shape[:2], jnp.float32)[:, None]
    pixels = jnp.indices(image.shape[:2]).reshape(2, -1)
    # A TPU's default bfloat16 product would misplace pixels in images wider than about 128.
    warped = jnp.matmul(matrix, (pixels + 0.5) / size - 0.5, precision="highest")
    source = (warped + offset[:, None] + 0.5) * size - 0.5
    sample_channels = jax.vmap(lambda channel: map_coordinates(channel, list(source), order=1, mode="nearest"), 2, 1)
    return sample_channels(image).reshape(image.shape)


def _compute_luma(image: Array) -> Array:
    if image.shape[-1] != 3:
        return image
    return (image * jnp.array([[[0.299, 0.587, 0.114]]])).sum(-1, keepdims=True)


def _blend_images(base: Array | float, image: Array, factor: Array) -> Array:
    return jnp.clip(base + factor * (image - base), 0, 255)


def _jitter_colours(image: Array, brightness: Array, contrast: Array, saturation: Array) -> Array:
    image = _blend_images(0.0, image, brightness)
    image = _blend_images(_compute_luma(image).mean(), image, contrast)
    return _blend_images(_compute_luma(image), image, saturation)


def _make_box_mask(shape: tuple[int, ...], centre: Array, side: Array | float) -> Array:
    """Returns `bool[height, width, 1]`, true inside a square. `centre` and `side` are fractions of the image size."""
    rows, columns = (jnp.abs((jnp.arange(shape[axis]) + 0.5) / shape[axis] - centre[axis]) for axis in (0, 1))
    return ((rows[:, None] < side / 2) & (columns[None] < side / 2))[..., None]


def _apply_rand_augment(key: Array, image: Array) -> Array:
    operation_key, magnitude_key, cutout_key = jax.random.split(key, 3)
    sampled = jax.random.randint(operation_key, (2,), 0, len(_OPERATIONS))
    enabled = {name: (sampled == i).any() for i, name in enumerate(_OPERATIONS)}
    uniforms = jax.random.uniform(magnitude_key, (len(_OPERATIONS),), minval=-1)
    magnitude = {name: jnp.where(enabled[name], uniforms[i], 0) for i, name in enumerate(_OPERATIONS)}

    angle = magnitude["rotate"] * jnp.pi / 6
    rotation = jnp.array([[jnp.cos(angle), -jnp.sin(angle)], [jnp.sin(angle), jnp.cos(angle)]])
    shear = jnp.array([[1, 0.3 * magnitude["shear_y"]], [0.3 * magnitude["shear_x"], 1]])
    image = _warp_affine(image, rotation @ shear, 0.3 * jnp.array([magnitude["translate_y"], magnitude["translate_x"]]))
    image = _jitter_colours(image, *(1 + 0.9 * magnitude[name] for name in ("brightness", "contrast", "colour")))
    padded = jnp.pad(image, ((1, 1), (1, 1), (0, 0)), mode="edge")
    blurred = (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] + 2 * image) / 6
    image = _blend_images(blurred, image, 1 + 0.9 * magnitude["sharpness"])
    low = image.min((0, 1), keepdims=True)
    high = image.max((0, 1), keepdims=True)
    image = jnp.where(enabled["autocontrast"], 255 * (image - low) / jnp.maximum(high - low, 1), image)
    step = 2 ** jnp.round(4 * jnp.abs(magnitude["posterise"]))
    image = jnp.where(enabled["posterise"], image // step * step, image)
    image = jnp.where(image >= 256 * (1 - jnp.abs(magnitude["solarise"])), 255 - image, image)
    return jnp.where(_make_box_mask(image.shape, jax.random.uniform(cutout_key, (2,)), 0.5), _CUTOUT_VALUE, image)


def apply_strong_augmentation(key: Array, images: Array) -> Array:
    """Applies two RandAugment operations of random magnitude, then Cutout, as in FixMatch (Sohn et al. 2020).

    Unlike in the paper, the operations have a fixed order and exclude histogram equalisation.
    """
    return jax.vmap(_apply_rand_augment)(jax.random.split(key, len(images)), images.astype(jnp.float32))


def apply_contrastive_augmentation(key: Array, images: Array, *, flip: bool) -> Array:
    """Applies SimSiam's crop to 20-100% of the area, colour jitter and random greyscale (Chen and He 2021)."""

    def augment_image(uniforms: Array, image: Array) -> Array:
        area, aspect, top, left, flip_sample, jitter_sample, grey_sample, *factors, hue = uniforms
        size = jnp.minimum(jnp.sqrt((0.2 + 0.8 * area) * (4 / 3) ** (jnp.array([1, -1]) * (2 * aspect - 1))), 1)
        scale = size.at[1].multiply(jnp.where(flip & (flip_sample < 0.5), -1, 1))
        image = _warp_affine(image, jnp.diag(scale), (jnp.array([top, left]) - 0.5) * (1 - size))
        jittered = _jitter_colours(image, *(0.6 + 0.8 * factor for factor in factors))
        if image.shape[-1] == 3:  # Rotates the hue about the grey axis, by up to 36 degrees.
            angle = (2 * hue - 1) * 0.2 * jnp.pi
            grey = jittered.mean(-1, keepdims=True)
            tangent = (jnp.roll(jittered, 1, -1) - jnp.roll(jittered, -1, -1)) / 3**0.5
            jittered = jnp.clip(grey + jnp.cos(angle) * (jittered - grey) + jnp.sin(angle) * tangent, 0, 255)
        image = jnp.where(jitter_sample < 0.8, jittered, image)
        return jnp.where(grey_sample < 0.2, _compute_luma(image), image)

    return jax.vmap(augment_image)(jax.random.uniform(key, (len(images), 11)), images.astype(jnp.float32))


def apply_cutmix(key: Array, inputs: Array, targets: Array) -> tuple[Array, Array]:
    """Copies one box of up to half the area from each input into the next, and mixes `targets` by area.

    Batches are shuffled, so adjacent examples are random pairs (Yun et al. 2019).
    """
    area, *centre = jax.random.uniform(key, (3,))
    if inputs.ndim == 4:
        mask = _make_box_mask(inputs.shape[1:], jnp.array(centre), jnp.sqrt(area / 2))
    else:  # In feature vectors, the box is a contiguous range of features.
        mask = _make_box_mask((inputs.shape[1], 1), jnp.array([centre[0], 0.5]), area / 2)[:, 0, 0]
    mixed = jnp.where(mask[None], jnp.roll(inputs, 1, 0), inputs)
    return mixed, targets + mask.mean() * (jnp.roll(targets, 1, 0) - targets)


def sample_mixup_weights(key: Array, alpha: float, shape: tuple[int, ...]) -> Array:
    """Returns max(w, 1 - w) for w ~ Beta(`alpha`, `alpha`): the weight of each example in its own mixture."""
    weights = jax.random.beta(key, alpha, alpha, shape)
    return jnp.maximum(weights, 1 - weights)


def apply_mixup(values: Array, weights: Array) -> Array:
    """Interpolates each row of `values` with the previous one. Batches are shuffled, so the pairs are random."""
    return values + jnp.expand_dims(1 - weights, range(1, values.ndim)) * (jnp.roll(values, 1, 0) - values)
