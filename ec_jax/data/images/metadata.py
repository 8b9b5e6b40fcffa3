"""Reads the sizes, checksums and errors of images. Results are cached until the files change."""

import contextlib
import hashlib
import json
import zlib
from typing import NamedTuple

import numpy as np

from ec_jax.data.images import decoding
from ec_jax.data.images.sources import ImageSource
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import open_atomic
from ec_jax.runtime.process import get_cache_directory

_CACHE_VERSION = 2


class _CacheEntry(NamedTuple):
    checksum: int
    height: int
    width: int
    label: int
    name: str
    problem: str


class ImageMetadata(NamedTuple):
    """The result of reading every image of a source. The arrays have one entry per image."""

    checksums: np.ndarray
    sizes: np.ndarray
    """`int[n, 2]`: height and width."""
    labels: np.ndarray
    names: list[str]
    problems: dict[int, str]
    """The error message of each unreadable image, by index."""


def _inspect_image(source: ImageSource, index: int) -> _CacheEntry:
    label = -1
    name = ""
    try:
        content, label, name = source.read_item(index)
        return _CacheEntry(zlib.crc32(content), *decoding.measure_image(content), label, name, "")
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise almost any type for a corrupt file.
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        return _CacheEntry(0, 0, 0, label, name, reason or type(error).__name__)


def inspect_images(source: ImageSource) -> ImageMetadata:
    """Returns the metadata of a small `source`, from the cache if possible."""
    indices = range(len(source))
    key = hashlib.sha256(ascii((_CACHE_VERSION, source.get_stamp(indices))).encode()).hexdigest()
    path = get_cache_directory("surveys") / f"{key}.json"
    try:
        # A failure may have been a transient storage error, so only successes are taken from the cache.
        cached = zip(indices, map(_CacheEntry._make, json.loads(path.read_bytes())), strict=True)
        entries = [_inspect_image(source, i) if entry.problem else entry for i, entry in cached]
    except (OSError, ValueError, TypeError):
        entries = [_inspect_image(source, i) for i in indices]
        with contextlib.suppress(OSError, UserError):  # Without a cache, the next start is only slower.
            path.parent.mkdir(parents=True, exist_ok=True)
            with open_atomic(path) as file:
                file.write(json.dumps(entries))
    checksums, heights, widths, labels, names, messages = zip(*entries, strict=True)
    sizes = np.array([heights, widths], np.int32).T
    problems = {i: message for i, message in enumerate(messages) if message}
    return ImageMetadata(np.array(checksums, np.uint32), sizes, np.array(labels, np.int32), list(names), problems)
