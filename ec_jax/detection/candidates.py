"""The out-of-sample logits of a few classes for each example, and the statistics of their margins.

Keeping only a few classes means that memory does not grow with the number of classes.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ec_jax.detection.parameters import PARAMS
from ec_jax.label_noise import anchors


class Candidates(NamedTuple):
    """The candidates for each example's true class, as arrays `[candidates, n]`. The first is the given label.

    With up to 14 classes, every class is a candidate. With more, the candidates are the label, the classes with the
    highest logits, and an evenly spaced sample that represents the remaining classes.
    """

    classes: np.ndarray
    counts: np.ndarray  # The number of classes that each candidate represents, or 0 if it repeats an earlier one.
    logits: np.ndarray  # [models, candidates, n], shifted so that each model's largest for an example is 0.
    lift: np.ndarray  # [models, n]: the label's centred logit, minus that class's mean over all examples.

    def is_predictive(self, weights: np.ndarray) -> bool:
        """Tests whether any model predicts the labels better than random guessing."""
        standard_errors = np.sqrt(np.square(self.lift) @ weights)
        return bool((self.lift @ weights > PARAMS.min_z_score * standard_errors + 1e-3).any())

    def select_rows(self, rows: np.ndarray) -> "Candidates":
        classes, counts, logits, lift = (array.take(rows, axis=-1) for array in self)
        return Candidates(classes.astype(np.intp), counts, logits, lift)  # Indexing is faster with that type.

    def get_classes(self, indices: np.ndarray) -> np.ndarray:
        """Returns the class `[n]` of each example's candidate at `indices[n]`."""
        return self.classes[indices, np.arange(len(indices))]

    def compute_margins(self, logits: np.ndarray) -> np.ndarray:
        """Returns the margin `[n]` between each example's two largest `logits[candidates, n]`, without repeats."""
        first, second = np.full((2, logits.shape[1]), -np.inf, np.float32)
        for row in np.where(self.counts > 0, logits, -np.inf):  # Faster than a partition along this short axis.
            second = np.maximum(second, np.minimum(first, row))
            first = np.maximum(first, row)
        return first - second


def _select_classes(logits: np.ndarray, labels: np.ndarray, offset: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `classes` and `counts` for centred `logits[models, rows, num_classes]`. `offset` rotates the sample."""
    num_models, size, num_classes = logits.shape
    num_top = PARAMS.top_candidates
    num_sampled = PARAMS.sampled_candidates
    if num_classes <= 1 + num_top + num_sampled:
        return (labels + np.arange(num_classes)[:, None]) % num_classes, np.ones((num_classes, size), np.float32)
    scores = logits[0] if num_models == 1 else (logits / (logits.std(2, keepdims=True) + 1e-9)).sum(0)
    top = np.argpartition(scores, -num_top, axis=1)[:, -num_top:].T
    sampled = (offset + np.arange(size) + np.arange(num_sampled)[:, None] * num_classes // num_sampled) % num_classes
    classes = np.concatenate([labels[None], top, sampled])
    is_new = (sampled[:, None] != classes[: 1 + num_top]).all(1)
    represented = (num_classes - 1 - (top != labels).sum(0)) / is_new.sum(0).clip(1)
    return classes, np.concatenate([np.ones((1, size)), top != labels, is_new * represented], dtype=np.float32)


def select_candidates(models: Sequence[Iterable[np.ndarray]], labels: np.ndarray, weights: np.ndarray) -> Candidates:
    """Selects the candidates from each model's consecutive blocks of logits, `[rows, num_classes]`."""
    parts = []
    rows = slice(0, 0)
    mean_logits = np.zeros(())
    for blocks in zip(*models, strict=True):
        logits = np.array(blocks, np.float32)
        logits -= logits.mean(2, keepdims=True)
        rows = slice(rows.stop, rows.stop + logits.shape[1])
        classes, counts = _select_classes(logits, labels[rows], rows.stop)
        selected = np.ascontiguousarray(logits[:, np.arange(logits.shape[1]), classes])
        mean_logits = mean_logits + weights[rows] @ logits / weights.sum(dtype=float)
        parts.append((classes.astype(np.int32), counts, selected - selected.max(1, keepdims=True), selected[:, 0]))
    classes, counts, logits, label_logits = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
    return Candidates(classes, counts, logits, label_logits - mean_logits[:, labels])


@functools.cache
def _compute_null_dispersion(num_classes: int) -> float:
    """Returns the variance, over the squared mean, of the margin between the two largest of i.i.d. normal logits."""
    quantiles = (np.arange(64) + 0.5) / 64
    first = quantiles[:, None] ** (1 / num_classes)
    second = first * quantiles[None] ** (1 / (num_classes - 1))
    margins = special.ndtri(first) - special.ndtri(second)
    return float(margins.var() / margins.mean() ** 2)


class CandidatePredictions(NamedTuple):
    """The class that some logits predict for each example. The arrays are `[n]`."""

    indices: np.ndarray  # The predicted class's index among the candidates, which is 0 if it is the label.
    classes: np.ndarray
    margins: np.ndarray
    num_classes: int

    def select_anchors(self, fraction: float) -> np.ndarray:
        """Returns the mask `[n]` of the `fraction` of each class's predictions with the largest margins."""
        # NumPy sorts 16-bit integers by radix, which is far faster than a stable sort of floats.
        levels = (self.margins * (2**16 / (self.margins.max() + 1e-9))).astype(np.int32)
        confidence = (levels - 2**15).clip(1 - 2**15, 2**15 - 1).astype(np.int16)
        groups = self.classes.astype(np.min_scalar_type(self.num_classes))
        return anchors.select_anchors(confidence, groups, self.num_classes, fraction, round_up=False)

    def compute_separation(self) -> float:
        """Returns 0 if the margins reach down to zero as they do within one cluster, and more for separate clusters.

        It ignores the labels. Classes have equal weight, or a large class would seem separated just for being large.
        """
        sizes, sums, squares = (np.bincount(self.classes, self.margins**k, self.num_classes) for k in range(3))
        null_dispersion = _compute_null_dispersion(self.num_classes)
        dispersions = (sizes * squares / (sums**2 + 1e-12) - 1).clip(0) * sizes / (sizes - 1).clip(1)
        dispersion = float(np.where(sizes > 1, dispersions, null_dispersion).mean())
        return max(0.0, null_dispersion / (dispersion + PARAMS.min_margin_dispersion) - 1)

    def estimate_inverse_temperature(self) -> float:
        """Returns the factor that makes the margins' variance twice their mean, as for calibrated Gaussian classes."""
        mean = self.margins.mean(dtype=float)
        return float(2 * mean / max(self.margins.var(dtype=float), mean**2 * PARAMS.min_margin_variance, 1e-9))
