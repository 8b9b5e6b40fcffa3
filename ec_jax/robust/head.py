"""A classifier of feature vectors that is robust to wrong labels. `docs/fit.md` explains how it is fitted.

It sums the logits of a linear model, a kernel model and boosted trees. Their weights, and the linear model's prior,
maximise the likelihood of the given labels of held-out examples.
"""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ec_jax.data.labels import EncodedLabels
from ec_jax.detection.result import LabelErrors
from ec_jax.detection.scaling import split_slice
from ec_jax.robust import accuracy, members
from ec_jax.robust.parameters import PARAMS
from ec_jax.robust.targets import Arrays, Targets, build_targets, compute_forward_loss
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.streams import create_rng

MAX_CELLS = 2**28  # The limit on rows times classes.
_BLOCK_ROWS = 16_384
_MAX_ROTATED_WIDTH = 2048
_FIT_FUNCTIONS = {"ridge": members.fit_ridge, "kernel": members.fit_kernel_ridge, "trees": members.fit_trees}


class RobustHead(NamedTuple):
    """A fitted classifier. It holds only arrays, so it is stored without pickle."""

    arrays: Arrays
    """`mean` and `scale` of the features and, for each member, such names as `logistic.weight` and `logistic.bias`."""

    def _get_member(self, name: str) -> Arrays:
        prefix = f"{name}."
        return {key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)}

    @property
    def weights(self) -> dict[str, float]:
        """The factor on each member's logits."""
        names = "logistic", *_FIT_FUNCTIONS
        return {name: float(member["weight"]) for name in names if (member := self._get_member(name))}

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        """Returns `float32[n, classes]`, for `features[n, d]`."""
        blocks = []
        for rows in split_slice(slice(0, len(features)), _BLOCK_ROWS):
            x = ((features[rows] - self.arrays["mean"]) / self.arrays["scale"]).astype(np.float32)
            terms = (
                weight * members.compute_logits(self._get_member(name), x) for name, weight in self.weights.items()
            )
            blocks.append(softmax(sum(terms), axis=1))
        return np.concatenate(blocks)

    def to_dense_layer(self) -> Arrays:
        """Returns the `kernel` and `bias` of a purely linear head, for unscaled features."""
        kernel, bias = (
            np.sum([weight * self.arrays[f"{name}.{part}"] for name, weight in self.weights.items()], axis=0)
            for part in ("kernel", "bias")
        )
        kernel = kernel / self.arrays["scale"][:, None]
        return {"kernel": kernel.astype(np.float32), "bias": (bias - self.arrays["mean"] @ kernel).astype(np.float32)}


def _standardise_rows(features: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Arrays]:
    """Returns `features[rows]` with equal variances that sum to 1, and the `mean` and `scale` that were applied."""
    sample = np.asarray(features[np.sort(rows[:100_000])], float)
    mean = sample.mean(0)
    # With its true standard deviation, a rare category would lie far from every other row.
    std = np.where(((sample == 0) | (sample == 1)).all(0), 0.5, sample.std(0))
    std = np.where(std > 1e-7 * np.abs(mean), std, np.abs(mean) + 1)
    scale = std * max(np.sqrt((sample.var(0) / std**2).sum()), 1e-3)
    x = np.empty((len(rows), len(mean)), np.float32)
    for block in split_slice(slice(0, len(rows)), _BLOCK_ROWS):
        x[block] = (features[rows[block]] - mean) / scale
    return x, {"mean": mean, "scale": scale}


class _CrossValidation:
    """Stratified folds. Only as many are used as it takes to hold out `min_held_out_rows`."""

    def __init__(self, targets: Targets) -> None:
        self._targets = targets
        size = len(targets.corrected)
        fold_ids = np.empty(size, int)
        fold_ids[np.argsort(targets.corrected, kind="stable")] = np.arange(size) % PARAMS.num_folds
        num_used = min(size, PARAMS.num_folds, -(-PARAMS.min_held_out_rows * PARAMS.num_folds // size))
        self.masks = [fold_ids == k for k in range(num_used)]
        self.rows = np.concatenate([np.flatnonzero(mask) for mask in self.masks])

    def fit_folds(self, fits: Iterable[Callable[..., Arrays]], x: np.ndarray) -> list[Arrays]:
        return [fit(x[~mask], self._targets.select_rows(~mask)) for fit, mask in zip(fits, self.masks, strict=False)]

    def compute_logits(self, models: list[Arrays], x: np.ndarray) -> np.ndarray:
        pairs = zip(models, self.masks, strict=True)
        return np.concatenate([members.compute_logits(model, x[mask]) for model, mask in pairs])

    def fit_weights(self, logits: list[np.ndarray]) -> tuple[np.ndarray, float]:
        """Returns the weights for the members' held-out `logits` that minimise the penalised loss, and that loss."""
        likelihood = self._targets.likelihood[self.rows]
        uniform = np.full(len(logits), 1 / len(logits))

        def evaluate_objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            loss, d_logits = compute_forward_loss(np.tensordot(weights, logits, 1), likelihood)
            gradient = np.array([np.vdot(member, d_logits) for member in logits])
            loss += PARAMS.weight_penalty * np.square(weights - uniform).sum()
            return loss, gradient + 2 * PARAMS.weight_penalty * (weights - uniform)

        result = minimize(evaluate_objective, uniform, jac=True, method="L-BFGS-B", bounds=[(0.01, 20)] * len(logits))
        return result.x, result.fun


def _tune_logistic(x: np.ndarray, targets: Targets, folds: _CrossValidation) -> tuple[Callable[[], Arrays], np.ndarray]:
    """Widens the prior while the held-out loss falls. Returns a function that fits all rows, and held-out logits."""
    # On the principal axes the problem is the same, and L-BFGS needs far fewer steps.
    axes = np.linalg.eigh(x[:20_000].T @ x[:20_000])[1] if x.shape[1] <= _MAX_ROTATED_WIDTH else None
    x = x if axes is None else x @ axes
    starts: list = [None] * len(folds.masks)
    best_loss = np.inf
    for variance in PARAMS.prior_variances:
        fits = (functools.partial(members.fit_logistic, variance=variance, start=start) for start in starts)
        models = folds.fit_folds(fits, x)
        logits = folds.compute_logits(models, x)
        loss = folds.fit_weights([logits])[1]
        if loss > best_loss - PARAMS.min_loss_decrease:
            break
        starts = models
        best_loss = loss
        best_variance = variance
        best_logits = logits

    def fit_all_rows() -> Arrays:
        model = members.fit_logistic(x, targets, best_variance, starts[0])
        return model if axes is None else model | {"kernel": axes @ model["kernel"]}

    return fit_all_rows, best_logits


def drop_unlabelled_classes(given: EncodedLabels, result: LabelErrors) -> EncodedLabels:
    """Returns `given` without a class such as -1, if `result` shows that it marks unlabelled rows."""
    kept = np.bincount(given.codes[~result.unlabelled], minlength=len(given.classes)) > 0
    codes = np.where(result.unlabelled, -1, (np.cumsum(kept) - 1)[given.codes])
    return EncodedLabels(given.classes[kept], codes, given.values)


def _encode_suggestions(given: EncodedLabels, result: LabelErrors) -> np.ndarray:
    code_by_label = {label: code for code, label in enumerate(given.classes.tolist())}
    changed = result.flagged | result.unlabelled
    codes = given.codes.copy()
    codes[changed] = [code_by_label[label] for label in result.suggested[changed].tolist()]
    return codes


def fit_robust_head(
    features: np.ndarray,
    given: EncodedLabels,
    result: LabelErrors,
    *,
    confirmed: np.ndarray | None = None,
    removed: np.ndarray | None = None,
    only_linear: bool = False,
    seed: int = 0,
    progress: Callable[[Iterable[str]], Iterable[str]] = iter,
) -> tuple[RobustHead, accuracy.AccuracyEstimate]:
    """Fits a head, and estimates its accuracy on true labels.

    Args:
        features: `[n, d]`, finite.
        given: the labels, of which some may be missing.
        result: an audit of `given`.
        confirmed: `bool[n]`, the labels that a person has checked.
        removed: `bool[n]`, the rows to leave out.
        only_linear: whether the head must be a single dense layer.
        seed: seeds the held-out rows.
        progress: wraps the members' names as they are fitted.
    """
    size = len(given.codes)
    num_classes = len(given.classes)
    if size * num_classes > MAX_CELLS:
        raise UserError(
            f"{size:,} rows times {num_classes:,} classes are over the limit of {MAX_CELLS:,}. Train on the features "
            "with configs/features.py, which has no such limit."
        )
    confirmed, removed = (np.zeros(size, bool) if mask is None else mask for mask in (confirmed, removed))
    rows = create_rng(seed, "head").permutation(np.flatnonzero(~removed & (result.informative | (given.codes >= 0))))
    labels = given.codes[rows]
    suggested = _encode_suggestions(given, result)[rows]
    targets = build_targets(labels, suggested, result.score[rows], confirmed[rows], num_classes)
    x, arrays = _standardise_rows(features, rows)
    folds = _CrossValidation(targets)

    names = ["logistic", "ridge"] if only_linear else ["logistic", "ridge", "kernel"]
    if not only_linear and (x.shape[1] <= PARAMS.max_tree_width or result.evidence.get("trees", 0) > 0):
        names.append("trees")
    fits = {}
    held_out = {}
    for name in progress(names):
        if name == "logistic":
            fits[name], held_out[name] = _tune_logistic(x, targets, folds)
        else:
            fits[name] = functools.partial(_FIT_FUNCTIONS[name], x, targets)
            models = folds.fit_folds([_FIT_FUNCTIONS[name]] * PARAMS.num_folds, x)
            held_out[name] = folds.compute_logits(models, x)
    weights, _ = folds.fit_weights(list(held_out.values()))
    min_weight = PARAMS.min_relative_weight * weights.max()
    kept = {name: weight for name, weight in zip(names, weights, strict=True) if weight >= min_weight}
    for name, weight in kept.items():
        member = fits[name]() | {"weight": np.array(weight, np.float32)}
        arrays |= {f"{name}.{key}": array for key, array in member.items()}
    predicted = np.sum([weight * held_out[name] for name, weight in kept.items()], axis=0).argmax(1)
    count = max(int((labels[folds.rows] >= 0).sum()), 1)
    agreement = float((predicted == labels[folds.rows]).sum() / count)
    return RobustHead(arrays), accuracy.estimate_accuracy(agreement, count, result)
