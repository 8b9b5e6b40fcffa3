"""Gradient-boosted trees: the interface to LightGBM, and its cross-validated use."""

import functools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import sparse

from ec_jax.detection.folds import FoldedDataset
from ec_jax.detection.parameters import PARAMS
from ec_jax.detection.scaling import split_logit_rows
from ec_jax.runtime.errors import UserError

_MAX_ROWS = 40_000
_MAX_TRIAL_ROWS = 4000
_BASE_OPTIONS = {"force_col_wise": True, "deterministic": True, "verbose": -1}
_OPTIONS = _BASE_OPTIONS | {
    "learning_rate": PARAMS.tree_learning_rate,
    "num_leaves": PARAMS.tree_leaves,
    "lambda_l2": 1,
    "max_bin": 127,
    "bin_construct_sample_cnt": 10_000,
    "feature_pre_filter": False,
    "num_threads": 1,  # More threads are slower on tables of this size, and far slower on a busy machine.
}


def import_lightgbm() -> Any:
    """Imports LightGBM on demand. That takes a second, and embeddings do not need it."""
    try:
        import lightgbm
    except OSError as error:
        raise UserError(
            f"LightGBM cannot be loaded ({error}). It needs the system's OpenMP library: install it with "
            "`apt-get install libgomp1`, `dnf install libgomp` or `brew install libomp`."
        ) from error
    return lightgbm


def make_booster_options(num_classes: int, min_leaf_size: int) -> dict[str, Any]:
    """Returns LightGBM's options for deterministic classification."""
    objective = {"objective": "binary"} if num_classes == 2 else {"objective": "multiclass", "num_class": num_classes}
    return {**_BASE_OPTIONS, **objective, "min_data_in_leaf": int(np.clip(min_leaf_size, 2, 20))}


def predict_booster_logits(booster: Any, x: np.ndarray, max_logit: float, **options: Any) -> np.ndarray:
    """Returns logits `[n, classes]` within ±`max_logit`, with two columns for a binary `booster`."""
    logits = np.asarray(booster.predict(x, raw_score=True, **options), np.float32)
    return (logits if logits.ndim == 2 else np.c_[-logits, logits] / 2).clip(-max_logit, max_logit)


class BoostedTrees:
    """Scores each fold by trees fitted to the other folds of `columns[n, d]`, whose rows are in the order of `data`."""

    def __init__(self, data: FoldedDataset, columns: np.ndarray) -> None:
        self._data = data
        self._columns = columns
        self._binned = import_lightgbm().Dataset(columns, data.labels, weight=data.weights, params=_OPTIONS).construct()

    def _fit_booster(self, fold: slice, limit: int, labels: np.ndarray, num_classes: int) -> Any:
        rows = self._data.get_training_rows(fold, limit)
        options = _OPTIONS | make_booster_options(num_classes, len(rows) // PARAMS.rows_per_min_leaf_row)
        table = self._binned.subset(rows.tolist()).construct().set_label(labels[rows])
        return import_lightgbm().train(options, table, PARAMS.tree_rounds, keep_training_booster=True)

    def _predict_rows(self, booster: Any, rows: slice) -> np.ndarray:
        return predict_booster_logits(booster, self._columns[rows], PARAMS.max_tree_logit, num_threads=1)

    def predict_trial(self, rows: slice, num_classes: int) -> np.ndarray:
        """Returns the classes that trees fitted to a few given labels predict for some `rows` of the first fold."""
        booster = self._fit_booster(self._data.folds[0], _MAX_TRIAL_ROWS, self._data.labels, num_classes)
        return self._predict_rows(booster, rows).argmax(1)

    def compute_logits(self, targets: sparse.csr_array) -> Iterator[np.ndarray]:
        """Fits the most probable class of `targets[n, num_classes]`, and yields out-of-sample logits."""
        num_classes = targets.shape[1]
        labels = targets.toarray().argmax(1)
        folds = self._data.folds
        with ThreadPoolExecutor(min(len(folds), os.cpu_count() or 1)) as pool:  # LightGBM releases the GIL.
            boosters = pool.map(lambda fold: self._fit_booster(fold, _MAX_ROWS, labels, num_classes), folds)
            for fold, booster in zip(folds, boosters, strict=True):
                yield from pool.map(functools.partial(self._predict_rows, booster), split_logit_rows(fold, num_classes))
