"""Augmentation and normalisation of whole batches, on the device."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from ec_jax.data import augmentation

_FEATURE_DROPOUT_RATE = 0.2


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Converts a batch of uint8 images or feature vectors to model inputs. A view is an augmented, normalised batch."""

    shape: tuple[int, ...]
    """The shape of one example: `(height, width, channels)`, or `(width,)` for feature vectors."""
    mean: tuple[float, ...]
    """Per channel, from 0 to 255, or per feature."""
    std: tuple[float, ...]
    shift: int = 0
    """The maximum random translation along each axis, in pixels. Images are padded with black."""
    flip: bool = False
    """Whether images are flipped horizontally with probability 0.5."""
    min_area: float = 1.0
    """The `CropSpec.min_area` that is applied to image files on the host."""
    strong_fraction: float = 0.0
    """The fraction of examples that `training_view` augments strongly."""

    @property
    def for_images(self) -> bool:
        return len(self.shape) == 3

    @property
    def dtype(self) -> type:
        """The dtype of a batch before preprocessing."""
        return jnp.uint8 if self.for_images else jnp.float32

    def normalise_inputs(self, images: Array) -> Array:
        """Returns the inputs for evaluation, without augmentation."""
        mean, std = (jnp.broadcast_to(jnp.array(x, jnp.float32), images.shape) for x in (self.mean, self.std))
        return (images.astype(jnp.float32) - mean) / std

    def _shift_and_flip_images(self, key: Array, images: Array) -> Array:
        shift_key, flip_key = jax.random.split(key)
        if self.shift:
            margin = self.shift, self.shift
            padded = jnp.pad(images, ((0, 0), margin, margin, (0, 0)))
            corners = jax.random.randint(shift_key, (len(images), 2), 0, 2 * self.shift + 1)
            crop_images = jax.vmap(lambda image, corner: jax.lax.dynamic_slice(image, (*corner, 0), images.shape[1:]))
            images = crop_images(padded, corners)
        if self.flip:
            is_flipped = jax.random.bernoulli(flip_key, shape=(len(images), 1, 1, 1))
            images = jnp.where(is_flipped, images[:, :, ::-1], images)
        return images

    def make_weak_view(self, key: Array, images: Array) -> Array:
        """Shifts and flips images at random. Feature vectors are only normalised."""
        return self.normalise_inputs(self._shift_and_flip_images(key, images))

    def make_strong_view(self, key: Array, images: Array) -> Array:
        """Applies RandAugment and Cutout to images. In feature vectors, replaces random features by their means."""
        if self.for_images:
            return self.normalise_inputs(augmentation.apply_strong_augmentation(key, images))
        is_dropped = jax.random.bernoulli(key, _FEATURE_DROPOUT_RATE, images.shape)
        return jnp.where(is_dropped, 0, self.normalise_inputs(images))

    def training_view(self, key: Array, images: Array) -> Array:
        """Returns the weak view for `key`, with `strong_fraction` of its examples also augmented strongly."""
        shifted = self._shift_and_flip_images(key, images)
        if not self.strong_fraction:
            return self.normalise_inputs(shifted)
        strong_key, mask_key = jax.random.split(jax.random.fold_in(key, 2))
        is_strong = jax.random.bernoulli(mask_key, self.strong_fraction, (len(images), *[1] * len(self.shape)))
        return jnp.where(is_strong, self.make_strong_view(strong_key, shifted), self.normalise_inputs(shifted))

    def make_contrastive_view(self, key: Array, images: Array) -> Array:
        """Returns a view for self-supervised pre-training."""
        if self.for_images:
            return self.normalise_inputs(augmentation.apply_contrastive_augmentation(key, images, flip=self.flip))
        return self.make_strong_view(key, images)
