"""Images that are stored inside Parquet files."""

import copy
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from ec_jax.data.images.sources import ImageItem, get_file_stamp, read_file
from ec_jax.runtime.files import open_atomic, translate_read_errors, translate_write_errors
from ec_jax.runtime.process import get_cache_directory


def _read_image_column(path: Path, column: str) -> Iterator[bytes]:
    """Yields each row's encoded image, or empty bytes. If a cell has only a path, that file is read."""
    import pyarrow.parquet as pq

    with translate_read_errors(path, TypeError), pq.ParquetFile(path, buffer_size=2**20) as file:
        for batch in file.iter_batches(64, columns=[column]):
            for cell in batch[0].to_pylist():
                if not isinstance(cell, dict):
                    yield cell or b""
                elif cell["bytes"]:
                    yield cell["bytes"]
                else:
                    image_path = path.parent / (cell.get("path") or "")
                    yield read_file(image_path).content if image_path.is_file() else b""


def _extract_to_cache(path: Path, column: str) -> tuple[Path, np.ndarray]:
    """Returns a cache file of the concatenated images, and their offsets in it, `int[n + 1]`.

    Parquet can be read only in large row groups, but training needs random access.
    """
    from filelock import FileLock

    name = hashlib.sha256(ascii((path.resolve(), column)).encode()).hexdigest()[:16]
    version = hashlib.sha256(ascii(get_file_stamp(path)).encode()).hexdigest()[:16]
    directory = get_cache_directory("images") / name
    data_path = directory / f"{version}.bin"
    index_path = directory / f"{version}.npy"
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / "lock"):
            if not (data_path.exists() and index_path.exists()):
                for stale_path in [*directory.glob("*.bin"), *directory.glob("*.npy")]:
                    stale_path.unlink()
                with open_atomic(data_path, binary=True) as file:
                    offsets = np.cumsum([0, *map(file.write, _read_image_column(path, column))])
                with open_atomic(index_path, binary=True) as file:
                    np.save(file, offsets)
            return data_path, np.load(index_path)


class ParquetImages:
    """The source for some `rows` of an image column. They are zero-based indices into the concatenated `shards`."""

    def __init__(self, shards: Sequence[Path], column: str, rows: np.ndarray) -> None:
        self._shards = [path.absolute() for path in shards]
        self._cache_files, shard_offsets = zip(*(_extract_to_cache(path, column) for path in shards), strict=True)
        entries = [
            np.column_stack([np.full(len(offsets) - 1, k), np.arange(1, len(offsets)), offsets[:-1], np.diff(offsets)])
            for k, offsets in enumerate(shard_offsets)
        ]
        self._entries = np.concatenate(entries)[rows]
        """Per image: the shard index, the row number in that shard, and the offset and size in its cache file."""

    def __len__(self) -> int:
        return len(self._entries)

    def extract_items(self, indices: Sequence[int]) -> Self:
        subset = copy.copy(self)
        subset._entries = self._entries[list(indices)]
        return subset

    def read_item(self, index: int) -> ImageItem:
        shard, _, offset, size = self._entries[index].tolist()
        return read_file(self._cache_files[shard], offset, size)

    def describe_item(self, index: int) -> str:
        return f"{self._shards[self._entries[index, 0]]}, row {self._entries[index, 1]}"

    def get_stamp(self, indices: range) -> object:
        return self._cache_files, self._entries[indices].tolist()
