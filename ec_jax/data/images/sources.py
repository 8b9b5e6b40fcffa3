"""Indexed collections of encoded images. Reading is thread-safe."""

import copy
import os
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

MAX_FILE_BYTES = 2**29

# HEIC cannot be decoded. It is listed so that such files are reported instead of ignored.
SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm",
    ".avif", ".heic", ".heif",
)  # fmt: skip


class ImageItem(NamedTuple):
    """An encoded image, with its label and name if the source stores them."""

    content: bytes
    label: int = -1
    name: str = ""


class ImageSource(Protocol):
    def __len__(self) -> int: ...

    def read_item(self, index: int) -> ImageItem: ...

    def describe_item(self, index: int) -> str:
        """Returns the image's location, for messages."""

    def get_stamp(self, indices: range) -> object:
        """Returns a value whose `repr` changes when these images do, without reading them."""

    def extract_items(self, indices: Sequence[int]) -> "ImageSource":
        """Returns a source of only these images, which is cheap to pickle for a worker process."""


def get_file_stamp(path: str | Path) -> tuple[int, ...] | None:
    """Returns a file's size, mtime and ctime, or None. Programs such as `cp -p` can reset mtime, but not ctime."""
    try:
        status = os.stat(path)  # noqa: PTH116 - creating a million Path objects takes seconds.
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_file(path: str | Path, offset: int = 0, size: int | None = None) -> ImageItem:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        size = os.fstat(file.fileno()).st_size if size is None else size
        if size > MAX_FILE_BYTES:
            raise ValueError(f"{size // 2**20:,} MiB is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
        file.seek(offset)
        return ImageItem(file.read(size))


class FileSource:
    """Image files whose `names` are paths relative to `root`."""

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self._root = str(root.absolute())
        self.names = names

    def __len__(self) -> int:
        return len(self.names)

    def extract_items(self, indices: Sequence[int]) -> "FileSource":
        return FileSource(Path(self._root), [self.names[i] for i in indices])

    def read_item(self, index: int) -> ImageItem:
        return read_file(self.describe_item(index))

    def describe_item(self, index: int) -> str:
        return os.path.join(self._root, self.names[index])  # noqa: PTH118

    def get_stamp(self, indices: range) -> object:
        return [(path, get_file_stamp(path)) for path in map(self.describe_item, indices)]


def is_ignored_name(name: str) -> bool:
    """Returns whether a file or directory is hidden, or was added by an archiver or a file server."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def list_images(directory: Path) -> list[str]:
    """Returns the sorted relative paths of all images below `directory`. Follows symbolic links, except in cycles."""

    def walk_directory(path: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
        if (resolved := path.resolve()) in ancestors:
            return
        with os.scandir(path) as entries:
            for entry in entries:
                if is_ignored_name(entry.name):
                    continue
                if entry.is_dir():
                    yield from walk_directory(path / entry.name, f"{prefix}{entry.name}/", ancestors | {resolved})
                elif entry.name.lower().endswith(SUFFIXES):
                    yield prefix + entry.name

    return sorted(walk_directory(directory, "", frozenset()))


class TarSource:
    """The images in an uncompressed tar file, read without extraction. A nested tar file counts as a directory."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        with tarfile.open(path, "r:") as archive:
            members = sorted(self._walk_archive(archive, "", 0))
        self.names = [name for name, _, _ in members]
        self._spans = np.array([span for _, *span in members], np.int64)

    def _walk_archive(self, archive: tarfile.TarFile, prefix: str, offset: int) -> Iterator[tuple[str, int, int]]:
        for member in archive:
            name = member.name.removeprefix("./")
            if not member.isfile() or any(map(is_ignored_name, name.split("/"))):
                continue
            if name.endswith(".tar"):
                with tarfile.open(fileobj=archive.extractfile(member), mode="r:") as nested:
                    yield from self._walk_archive(nested, f"{prefix}{name[:-4]}/", offset + member.offset_data)
            elif name.lower().endswith(SUFFIXES):
                yield prefix + name, offset + member.offset_data, member.size

    def __len__(self) -> int:
        return len(self.names)

    def extract_items(self, indices: Sequence[int]) -> "TarSource":
        subset = copy.copy(self)
        subset.names = [self.names[i] for i in indices]
        subset._spans = self._spans[list(indices)]
        return subset

    def read_item(self, index: int) -> ImageItem:
        return read_file(self._path, *self._spans[index].tolist())

    def describe_item(self, index: int) -> str:
        return f"{self._path}/{self.names[index]}"

    def get_stamp(self, indices: range) -> object:
        return self._path, get_file_stamp(self._path), self._spans[indices].tolist()
