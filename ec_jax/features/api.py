"""`ec_jax.embed`: the features that an audit computes for images and texts."""

import io
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ec_jax.data.arrays import validate_images
from ec_jax.data.images import workers
from ec_jax.data.images.collection import EncodedImages
from ec_jax.data.images.locating import resolve_image_files
from ec_jax.data.images.scanning import scan_images
from ec_jax.data.images.sources import SUFFIXES, ImageItem, ImageSource
from ec_jax.features import feature_cache, image_embedding
from ec_jax.features.defaults import DEFAULT_BACKBONE, DEFAULT_TEXT_MODEL
from ec_jax.runtime.errors import UserError, format_items


class _ArraySource:
    """An `ImageSource` of pixel arrays, so that they are cropped and cached exactly as files are."""

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self._images = images

    def __len__(self) -> int:
        return len(self._images)

    def read_item(self, index: int) -> ImageItem:
        pixels = self._images[index]
        content = io.BytesIO()
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(content, "TIFF")
        return ImageItem(content.getvalue())

    def describe_item(self, index: int) -> str:
        return f"image {index}"

    def get_stamp(self, indices: range) -> object:
        return [(self._images[i].shape, zlib.crc32(self._images[i].data)) for i in indices]

    def extract_items(self, indices: Sequence[int]) -> "_ArraySource":
        return _ArraySource([self._images[i] for i in indices])


def _make_image_source(images: Any) -> ImageSource:
    if isinstance(images, str | os.PathLike):
        if not Path(images).expanduser().exists():
            raise UserError(f"{images} is not a file or a directory. Put a single text in a list.")
        return resolve_image_files(images)
    if getattr(images, "ndim", 0) >= 3:
        return _ArraySource(list(validate_images(np.asarray(images), "The array")))
    if all(isinstance(image, str | os.PathLike) for image in images):
        return resolve_image_files(list(images))
    arrays = (np.asarray(image.convert("RGB") if isinstance(image, Image.Image) else image) for image in images)
    return _ArraySource([validate_images(array[None], f"Image {i}")[0] for i, array in enumerate(arrays)])


def embed(examples: Any, *, model: str | None = None, image_size: int = 0) -> np.ndarray:
    """Returns the features that an audit computes, `float32[n, width]` with rows of unit length. They are cached.

    Args:
        examples: texts, as a list or a pandas series. Or images: a directory, whose files are sorted by path;
            a list of files, of Pillow images or of arrays; or an array `[n, height, width, channels]`.
        model: a name on huggingface.co or a directory. The defaults are DINOv2-small and all-MiniLM-L6-v2.
        image_size: the side in pixels at which to embed. The default is 224, or 98 if most images are no larger, so
            set it if the features of several calls must be comparable.

    Example:
        >>> import ec_jax
        >>> ec_jax.embed(["My card has not arrived.", "What is the fee?"]).shape  # doctest: +SKIP
        (2, 384)
    """
    if not isinstance(examples, str | os.PathLike):
        if not len(examples):
            raise UserError("There are no examples to embed.")
        text_count = sum(isinstance(example, str) and not example.lower().endswith(SUFFIXES) for example in examples)
        if 2 * text_count > len(examples):
            from ec_jax.features.text_embedding import embed_texts

            if indices := [i for i, example in enumerate(examples) if not isinstance(example, str)]:
                raise UserError(f"examples are mostly text, but not at the indices {format_items(indices)}.")
            return embed_texts(list(examples), model or DEFAULT_TEXT_MODEL)
    with workers.keep_workers_alive():
        source = _make_image_source(examples)
        images = EncodedImages(source, scan_images(source, -1), np.arange(len(source)), -1)
        if unreadable := [f"{path} ({reason})" for path, reason in images.unreadable]:
            raise UserError(f"These images cannot be read: {format_items(unreadable)}.")
        features = image_embedding.embed_images(images, model or DEFAULT_BACKBONE, image_size)
    feature_cache.normalise_rows_in_place(features)
    return features
