"""Standardises features, and projects very wide ones onto their principal components."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ec_jax.detection.parameters import PARAMS

_MAX_SAMPLE_ROWS = 16_384
_BLOCK_ENTRIES = 2**20


def split_slice(rows: slice, size: int = 4096) -> Iterator[slice]:
    """Splits `rows` into consecutive slices of at most `size`."""
    return (slice(start, min(start + size, rows.stop)) for start in range(rows.start, rows.stop, size))


def split_rows(length: int, width: int) -> Iterator[slice]:
    """Splits `length` rows of `width` entries into slices that take little memory."""
    return split_slice(slice(0, length), max(1, _BLOCK_ENTRIES // width))


def split_logit_rows(rows: slice, num_classes: int) -> Iterator[slice]:
    """Splits `rows` into the slices in which every model yields its logits."""
    return split_slice(rows, 1 + _BLOCK_ENTRIES // num_classes)


def find_nonbinary_columns(sample: np.ndarray) -> np.ndarray:
    """Returns the mask of the columns that have more than two values."""
    return ((sample != sample.min(0)) & (sample != sample.max(0))).any(0)


def transform_skewed_columns(features: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Takes the logarithm of a table's columns that have a long upper tail, such as prices and counts."""
    if features.shape[1] > PARAMS.max_width // 2:
        return features
    sample = features[rng.permutation(len(features))[:_MAX_SAMPLE_ROWS]].astype(float)
    low, median, high = np.quantile(sample, [0, 0.5, 0.9], axis=0)
    sample = (sample - low) / (np.ptp(sample, axis=0) + 1e-300)
    sample -= sample.mean(0)
    skewed = np.mean(sample * sample * sample, 0) > PARAMS.min_skewness * sample.std(0) ** 3
    skewed &= (high > median) & find_nonbinary_columns(sample)
    if skewed.any():
        features = features.astype(np.result_type(features.dtype, np.float32))
        for k in np.flatnonzero(skewed):
            features[:, k] = np.arcsinh(PARAMS.log_scale * (features[:, k] - low[k]) / (high[k] - low[k]))
    return features


def iterate_subspace(get_blocks: Callable[[], Iterable[np.ndarray]], basis: np.ndarray, steps: int) -> np.ndarray:
    """Moves `basis` towards the leading left singular vectors of a matrix, which is read in blocks of columns.

    Importing scikit-learn for its PCA would take longer than this.
    """
    for _ in range(steps):
        basis = np.linalg.qr(sum(block @ (block.T @ basis) for block in get_blocks()))[0]
    return basis


class _Standardiser(NamedTuple):
    mean: np.ndarray
    scale: np.ndarray

    def transform(self, values: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
        dtype = np.result_type(values.dtype, np.float32)
        scaled = np.subtract(values, self.mean[columns].astype(dtype), dtype=dtype)
        scaled *= self.scale[columns].astype(dtype)
        limit = PARAMS.outlier_clip / len(self.mean) ** 0.5
        return scaled.clip(-limit, limit, out=scaled).astype(np.float32, copy=False)


def _fit_standardiser(features: np.ndarray, rows: np.ndarray) -> _Standardiser:
    mean, largest, std = np.empty((3, features.shape[1]))
    for columns in split_rows(len(mean), len(rows)):
        sample = features[rows, columns].astype(np.float64)
        mean[columns] = sample.mean(0)
        sample -= mean[columns]
        deviation = np.abs(sample).max(0)
        largest[columns] = np.where(deviation > 1e-7 * np.abs(mean[columns]), deviation, np.inf)
        sample /= largest[columns]  # Scale to at most 1 first, so that squares cannot overflow.
        std[columns] = sample.std(0)
    factor = 1 / np.maximum(std, PARAMS.min_relative_std)
    return _Standardiser(mean, factor / max(float(np.linalg.norm(std * factor)), 1e-12) / largest)


def _fit_pca(features: np.ndarray, rows: np.ndarray, scaler: _Standardiser, rng: np.random.RandomState) -> np.ndarray:
    """Returns an orthonormal basis `[d, components]` near the leading principal components of `features[rows]`."""
    count = min(len(rows), PARAMS.max_width)
    slices = list(split_rows(features.shape[1], len(rows)))

    def iter_blocks() -> Iterator[np.ndarray]:  # A few columns at a time, so that the sample is never copied whole.
        return (scaler.transform(features[rows, columns], columns) for columns in slices)

    row_basis = np.zeros((len(rows), count), np.float32)
    row_basis[rng.permutation(len(rows))[:count], np.arange(count)] = 1
    row_basis = iterate_subspace(iter_blocks, row_basis, 2)
    basis = np.empty((features.shape[1], count), np.float32)
    gram = np.zeros((count, count))
    for columns, block in zip(slices, iter_blocks(), strict=True):
        basis[columns] = block.T @ row_basis
        gram += basis[columns].T @ basis[columns]
    variances, axes = np.linalg.eigh(gram)
    axes = (axes / np.sqrt(variances.clip(1e-6 * variances[-1] + 1e-30))).astype(np.float32)
    for columns in slices:
        basis[columns] = basis[columns] @ axes
    return basis


def scale_features(features: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Returns at most `max_width` centred float32 columns with a mean squared row norm of about 1, in any units."""
    size, width = features.shape
    rows = np.sort(rng.choice(size, min(size, _MAX_SAMPLE_ROWS, max(1024, 2**21 // width)), replace=False))
    scaler = _fit_standardiser(features, rows)
    basis = _fit_pca(features, rows, scaler, rng) if width > PARAMS.max_width else None
    scaled = np.empty((size, width if basis is None else basis.shape[1]), np.float32)
    for span in split_slice(slice(0, size), 1024 if basis is None else max(64, _BLOCK_ENTRIES // width)):
        block = scaler.transform(features[span])
        scaled[span] = block if basis is None else block @ basis
    return scaled
