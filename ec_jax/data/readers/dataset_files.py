"""Finds, downloads and safely opens the files in which data sets are distributed."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from ec_jax.runtime.errors import UserError
from ec_jax.runtime.process import get_cache_directory

MAX_ARRAY_BYTES = 8 * 2**30
"""The maximum uncompressed size of an in-memory data set."""


def download_file(url: str, sha256: str, dataset_name: str) -> Path:
    """Returns the file's path in the cache, after downloading it if it is missing or fails its checksum."""
    import pooch

    directory = get_cache_directory("data") / dataset_name
    try:
        return Path(pooch.retrieve(url, sha256, url.rpartition("/")[2], directory, progressbar=True))
    except (OSError, ValueError) as error:
        reason = "checksum mismatch" if "hash" in str(error) else type(error).__name__
        if isinstance(error, OSError) and error.strerror:
            reason = error.strerror
        raise UserError(
            f"Could not download {url} ({reason}). Retry, or download the files manually and pass "
            "their directory as --config.data.path."
        ) from error


def require_path(value: str) -> Path:
    """Converts the `value` of `data.path` to a path, and raises a `UserError` unless it exists locally."""
    if not value:
        raise UserError("data.path is empty, but this data set requires it. Pass --config.data.path=PATH.")
    if "://" in value:
        raise UserError(f"Only TFDS data can be read from a URL, got data.path={value}. Copy or mount it locally.")
    if not (path := Path(value).expanduser()).exists():
        raise UserError(f"data.path={value} does not exist. Set it to the location of the data.")
    return path


def require_directory(value: str) -> Path:
    """Like `require_path`, but the path must be a directory."""
    if not (directory := require_path(value)).is_dir():
        raise UserError(f"data.path={value} is a file. Set it to the data set's directory.")
    return directory


def find_file(directory: Path, *names: str, max_depth: int = 2) -> Path | None:
    """Returns the first of `names` that is a file at most `max_depth` levels below `directory`, ignoring case."""
    for depth in range(max_depth + 1):
        for name in names:
            pattern = "".join(f"[{char.lower()}{char.upper()}]" if char.isalpha() else char for char in name)
            matches = sorted(path for path in directory.glob("*/" * depth + pattern) if path.is_file())
            if len(matches) > 1:
                raise UserError(f"Both {matches[0]} and {matches[1]} match {name}. Set data.path to one directory.")
            if matches:
                return matches[0]
    return None


def require_file(directory: Path, *names: str) -> Path:
    """Like `find_file`, but raises a `UserError` if none of the files exists."""
    if path := find_file(directory, *names):
        return path
    raise UserError(f"{directory} holds no {' or '.join(names)}. Add the file, or correct data.path.")


def find_subdirectory(directory: Path, *names: str) -> Path | None:
    """Returns the first of the lower-case `names` that is a subdirectory of `directory`, ignoring case."""
    subdirectories = {path.name.lower(): path for path in sorted(directory.iterdir()) if path.is_dir()}
    return next((subdirectories[name] for name in names if name in subdirectories), None)


def check_size(path: Path, num_bytes: int) -> None:
    """Raises a `UserError` if `num_bytes`, the uncompressed size of `path`, exceeds `MAX_ARRAY_BYTES`."""
    if num_bytes > MAX_ARRAY_BYTES:
        raise UserError(
            f"{path} unpacks to {num_bytes / 2**30:.1f} GiB, but the limit for in-memory data is "
            f"{MAX_ARRAY_BYTES / 2**30:.0f} GiB. Save the images as files in class directories, which are streamed."
        )


def read_bounded_bytes(path: Path) -> bytes:
    check_size(path, path.stat().st_size)
    return path.read_bytes()


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that can build only numeric NumPy arrays and built-in containers, so a file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            # Pickles only pass this class to `_reconstruct`. Calling the real one could forge object pointers.
            ("numpy", "ndarray"): "ndarray",
            ("numpy", "dtype"): _create_numeric_dtype,
            ("numpy.core.multiarray", "_reconstruct"): lambda *_: np.zeros(0, np.uint8),
            ("numpy.core.multiarray", "scalar"): _decode_scalar,
            ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
        }
        if constructor := allowed.get((module.replace("._core.", ".core."), name)):
            return constructor
        raise pickle.UnpicklingError(f"it references {module}.{name}, which is not allowed")


def _decode_scalar(dtype: np.dtype, content: bytes | str) -> object:
    return np.frombuffer(content.encode("latin1") if isinstance(content, str) else content, dtype).item()


def _create_numeric_dtype(name: str, *_: object) -> np.dtype:
    dtype = np.dtype(name, copy=True)
    if dtype.kind not in "biuf":
        raise pickle.UnpicklingError(f"it contains an array of dtype {dtype}, which is not allowed")
    return dtype


def unpickle_arrays(content: bytes, expected_type: type = dict) -> Any:
    """Loads a pickled container of numeric arrays, including one written by Python 2."""
    try:
        container = _ArrayUnpickler(io.BytesIO(content), encoding="latin1").load()
    except (TypeError, AttributeError) as error:  # A corrupt stream applies opcodes to objects of the wrong type.
        raise pickle.UnpicklingError(str(error)) from error
    if not isinstance(container, expected_type):
        raise pickle.UnpicklingError(f"expected a {expected_type.__name__}, got {type(container).__name__}")
    return container
