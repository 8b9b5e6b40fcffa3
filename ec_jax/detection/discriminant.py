"""Cross-validated linear discriminant analysis: each fold is scored by a fit to the other folds' soft labels."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse
from threadpoolctl import ThreadpoolController

from ec_jax.detection.folds import FoldedDataset
from ec_jax.detection.parameters import PARAMS
from ec_jax.detection.scaling import split_logit_rows, split_slice

_POOLS = ThreadpoolController()
"""Limits SciPy, which is used for its float32 solvers, to one thread. Its thread pool would compete with NumPy's."""


def _sum_other_folds(by_fold: list[np.ndarray]) -> np.ndarray:
    return sum(by_fold) - np.array(by_fold)


class Discriminant:
    """Models the classes as Gaussians with a common covariance.

    The second moments are computed once. Each fit then needs only the classes' feature sums, so refitting is cheap.
    """

    def __init__(self, data: FoldedDataset) -> None:
        self._data = data
        moments = [np.zeros((data.features.shape[1],) * 2) for _ in data.folds]
        for total, fold in zip(moments, data.folds, strict=True):
            for rows in split_slice(fold):
                x = data.features[rows] * np.sqrt(data.weights[rows, None])
                total += x.T @ x
        # On the principal axes the systems to solve are nearly diagonal, so float32 is enough for them.
        with _POOLS.limit(limits=1):
            self._axes = linalg.eigh(np.float32(sum(moments)), driver="evd", check_finite=False)[1]
        self._moments = self._axes.T @ _sum_other_folds(moments).astype(np.float32) @ self._axes

    def _fit_fold(self, sizes: np.ndarray, sums: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns weights `[width, num_classes]` and biases, given class sizes, feature sums and second moments."""
        width = len(moments)
        total = max(sizes.sum(), 1)
        sums = sums @ self._axes
        sizes = sizes[:, None].clip(0)
        variances = moments.diagonal().clip(0) / total + 1e-12
        # The mean of a small class is noisy, so along each principal axis it is shrunk according to the variance
        # between classes. That variance is the average of its measured value and of a prior that is proportional to
        # the square of the axis's total variance.
        between = ((np.square(sums) / (sizes + 1e-3)).sum(0) - (np.count_nonzero(sizes) - 1) * variances) / total
        between = (between.clip(0) + max(between.sum(), 1e-3) * variances**2 / (variances @ variances)) / 2
        means = sums / (sizes + np.maximum(variances / between - 1, PARAMS.min_mean_shrinkage))
        cross_terms = (sums - sizes * means / 2).astype(np.float32)
        means = means.astype(np.float32)
        scatter = moments - np.r_[cross_terms, means].T @ np.r_[means, cross_terms]
        ridge = PARAMS.ridge_per_column * width + PARAMS.ridge_per_row * total
        scatter.flat[:: width + 1] += ridge * variances.mean()
        with _POOLS.limit(limits=1):
            factors = linalg.lu_factor(scatter.T, overwrite_a=True, check_finite=False)
            weights = linalg.lu_solve(factors, float(total) * means.T, check_finite=False)
        return self._axes @ weights, -(weights.T * means).sum(1) / 2

    def compute_logits(self, targets: sparse.csr_array) -> Iterator[np.ndarray]:
        """Fits soft labels `targets[n, num_classes]`, and yields out-of-sample logits without the class priors."""
        data = self._data
        weighted = [targets[fold].multiply(data.weights[fold, None]).tocsr().T for fold in data.folds]
        sizes = _sum_other_folds([block.sum(1) for block in weighted])
        sums = _sum_other_folds([block @ data.features[fold] for block, fold in zip(weighted, data.folds, strict=True)])
        for fold, *statistics in zip(data.folds, sizes, sums, self._moments, strict=True):
            weights, biases = self._fit_fold(*statistics)
            for rows in split_logit_rows(fold, len(biases)):
                yield data.features[rows] @ weights + biases
