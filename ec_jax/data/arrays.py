"""Validates arrays of images or feature vectors, and converts them to the dtype and layout of model inputs.

`location` names the array in error messages.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.files import translate_read_errors


def validate_images(array: np.ndarray, location: str) -> np.ndarray:
    """Converts greyscale, channels-last or channels-first images to `uint8[n, height, width, channels]`."""
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim == 4 and array.shape[3] > 4 and array.shape[1] in (1, 3):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] > 4 or not array.size or array.dtype.kind not in "biuf":
        raise UserError(
            f"{location} is {array.dtype} of shape {array.shape}. Expected numbers of shape [n, height, width], or "
            "[n, height, width, channels] with up to 4 channels."
        )
    if array.dtype.kind == "f":
        _check_finite_rows(array, location)
    if array.min() < 0 or array.max() > 255:
        raise UserError(
            f"{location} has pixels from {array.min():.4g} to {array.max():.4g}. Save them from 0 to 255 or from "
            "0 to 1, without normalising."
        )
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    scale = 255.0 if array.max() <= 1.001 else 1.0
    result = np.empty(array.shape, np.uint8)
    for start in range(0, len(array), 1024):
        result[start : start + 1024] = np.round(np.float32(scale) * array[start : start + 1024]).clip(0, 255)
    return result


def _check_finite_rows(array: np.ndarray, location: str) -> None:
    if rows := np.flatnonzero(~np.isfinite(array).all(tuple(range(1, array.ndim)))).tolist():
        raise UserError(f"{location} has NaN or infinite values in rows {format_items(rows)}. Correct or remove them.")


def validate_vectors(array: np.ndarray, location: str) -> np.ndarray:
    """Converts feature vectors to finite `float32[n, width]`."""
    if array.ndim != 2 or not array.size or not (array.dtype.kind in "biuf" or array.dtype.name == "bfloat16"):
        raise UserError(f"{location} is {array.dtype} of shape {array.shape}. Expected numbers of shape [n, width].")
    with np.errstate(over="ignore"):
        vectors = np.ascontiguousarray(array, np.float32)
    _check_finite_rows(vectors, location)
    return vectors


def load_vectors(vectors: Any, width: int) -> np.ndarray:
    """Returns `float32[n, width]` from an array or a `.npy` file."""
    location = "The array"
    if isinstance(vectors, str | os.PathLike):
        if (path := Path(vectors).expanduser()).suffix.lower() != ".npy":
            raise UserError(f"This model takes feature vectors. Give a .npy file of shape [n, {width}], not {path}.")
        location = str(path)
        with translate_read_errors(path, TypeError):
            vectors = np.load(path, allow_pickle=False)
    values = validate_vectors(np.asarray(vectors), location)
    if values.shape[1] != width:
        raise UserError(f"{location} has {values.shape[1]} features, and the model takes {width}.")
    return values
