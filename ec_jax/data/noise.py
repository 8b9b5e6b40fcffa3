"""Synthetic label noise. The result depends only on the seed and the data."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ec_jax.runtime.errors import UserError
from ec_jax.runtime.streams import create_rng

if TYPE_CHECKING:
    from ec_jax.data.inputs import Inputs

KINDS = ("none", "symmetric", "asymmetric", "pairflip", "instance")

_FLIP_RATE_STD = 0.1
_BLOCK_SIZE = 2048


def compute_expected_rate(kind: str, rate: float, num_classes: int, similar_classes: Mapping[int, int]) -> float:
    """Returns the expected fraction of labels that `corrupt_labels` changes, without using any label."""
    if kind == "none" or rate == 0:
        return 0.0
    if kind == "asymmetric":
        return rate * len(similar_classes) / num_classes
    return float(_make_flip_rate_distribution(rate).mean()) if kind == "instance" else rate


def corrupt_labels(
    labels: np.ndarray,
    kind: str,
    rate: float,
    *,
    num_classes: int,
    seed: int,
    similar_classes: Mapping[int, int],
    images: "Inputs | np.ndarray",
) -> np.ndarray:
    """Returns `labels`, `int[n]`, with each one changed with probability `rate`.

    `kind` determines the new class. `symmetric` samples any other class uniformly, and `pairflip` takes the next one,
    cyclically. `asymmetric` looks it up in `similar_classes`, and leaves other classes unchanged. `instance` derives
    it from `images`, `uint8[n, ...]` (Xia et al. 2020).
    """
    if kind == "none" or rate == 0:
        return labels
    rng = create_rng(seed, "noise")
    flip_probability: float | np.ndarray = rate
    if kind == "symmetric":
        flipped = (labels + rng.randint(1, num_classes, len(labels), dtype=np.int32)) % num_classes
    elif kind == "pairflip":
        flipped = (labels + 1) % num_classes
    elif kind == "asymmetric":
        if not similar_classes:
            raise UserError(
                "noise.kind='asymmetric' needs pairs of similar classes, and this data set defines none. "
                "Use noise.kind='pairflip', which maps each class to the next."
            )
        flipped = np.array([similar_classes.get(k, k) for k in range(num_classes)])[labels]
    else:
        flip_probability = _make_flip_rate_distribution(rate).ppf(rng.random_sample(len(labels)))
        flipped = _sample_instance_labels(labels, images, num_classes, seed)
    return np.where(rng.random_sample(len(labels)) < flip_probability, flipped, labels).astype(labels.dtype)


def _make_flip_rate_distribution(rate: float) -> Any:
    """Returns a normal distribution around `rate`, truncated to [0, 1]."""
    from scipy.stats import truncnorm

    return truncnorm(-rate / _FLIP_RATE_STD, (1 - rate) / _FLIP_RATE_STD, rate, _FLIP_RATE_STD)


def _sample_instance_labels(labels: np.ndarray, images: Any, num_classes: int, seed: int) -> np.ndarray:
    """Samples another class from softmax(x W), with one random W per true class and pixels x from 0 to 255."""
    flipped = np.empty_like(labels)
    for k in np.unique(labels):
        rng = create_rng(seed, "noise projection", int(k))
        projection = rng.standard_normal((math.prod(images.shape[1:]), num_classes))
        class_rows = np.flatnonzero(labels == k)
        for rows in np.split(class_rows, range(_BLOCK_SIZE, len(class_rows), _BLOCK_SIZE)):
            logits = images[rows].reshape(len(rows), -1) @ projection
            logits[:, k] = -np.inf
            flipped[rows] = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    return flipped
