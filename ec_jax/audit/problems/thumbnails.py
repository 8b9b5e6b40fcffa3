"""Compares images as 16 x 16 thumbnails, which resizing changes far less than it changes an embedding."""

from collections.abc import Iterator

import numpy as np

from ec_jax.audit import identity
from ec_jax.audit.problems.neighbours import PointSet, build_neighbour_graph
from ec_jax.data.images import decoding, loader
from ec_jax.data.images.collection import EncodedImages
from ec_jax.features import feature_cache

_CROP_SPEC = decoding.CropSpec((16, 16, 3))
_CACHE_KEY = "miniatures", _CROP_SPEC  # A different value would invalidate existing caches.
_NUM_PIXELS = 16 * 16
_MAX_DISTANCE_RATIO = 0.35
"""Bounds a duplicate's distance relative to the tenth neighbour."""
_MAX_RELATIVE_DIFFERENCE = 0.4
"""Bounds the root-mean-square difference of two duplicates relative to their contrast."""
_MAX_BLANK_CONTRAST = 2.0
"""In pixel values from 0 to 255. A blank image also has at most a fifth of the median contrast."""


def load_thumbnails(images: EncodedImages) -> np.ndarray:
    """Returns `uint8[n, 768]`. The feature cache stores them: a float32 holds the 24 bits of a pixel exactly."""

    def decode_batches(rows: np.ndarray) -> Iterator[np.ndarray]:
        resized = images.with_crop_spec(_CROP_SPEC)
        for batch in np.split(rows, range(16_384, len(rows), 16_384)):
            pixels = np.stack(list(loader.map_in_threads(resized.load_example, batch.tolist(), workers=images.workers)))
            yield pixels.reshape(-1, _NUM_PIXELS, 3) @ np.array([1, 2**8, 2**16], np.float32)

    names = (images.source.describe_item(index).rpartition("/")[2] for index in images.indices.tolist())
    keys = map(ascii, zip(identity.hash_images(images).tolist(), names, strict=True))
    packed = feature_cache.load_or_compute_features(_CACHE_KEY, keys, _NUM_PIXELS, decode_batches, "thumbnails")
    channels = packed.astype("<u4").view(np.uint8).reshape(-1, _NUM_PIXELS, 4)[..., :3]
    return channels.reshape(len(packed), 3 * _NUM_PIXELS)


def compute_contrasts(thumbnails: np.ndarray) -> np.ndarray:
    """Returns the root-mean-square deviation of each thumbnail's pixels from its mean colour."""
    blocks = np.split(thumbnails.reshape(-1, _NUM_PIXELS, 3), range(1024, len(thumbnails), 1024))
    variances = [block.transpose(0, 2, 1).astype(np.float32, "C").var(2).mean(1) for block in blocks]
    return np.sqrt(np.concatenate(variances))


def find_blank_images(contrasts: np.ndarray) -> np.ndarray:
    return contrasts <= min(_MAX_BLANK_CONTRAST, float(np.median(contrasts)) / 5)


def find_duplicate_pairs(thumbnails: np.ndarray, contrasts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the pairs among `rows` that show the same image, as `[2, m]`."""
    if len(rows) < 2:
        return np.empty((2, 0), int)
    graph = build_neighbour_graph(PointSet(thumbnails, rows, 128.0))
    first, second, distances = graph.find_close_pairs(_MAX_DISTANCE_RATIO)
    pairs = rows[np.stack([first, second])]
    return pairs[:, distances / np.sqrt(thumbnails.shape[1]) < _MAX_RELATIVE_DIFFERENCE * contrasts[pairs].min(0)]
