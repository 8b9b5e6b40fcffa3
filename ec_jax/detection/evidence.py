"""Selects the models that are worth their running time on a given set of features."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from ec_jax.detection.folds import FoldedDataset
from ec_jax.detection.neighbours import NeighbourVotes, count_votes
from ec_jax.detection.parameters import PARAMS
from ec_jax.detection.scaling import find_nonbinary_columns, split_logit_rows, split_rows
from ec_jax.detection.trees import BoostedTrees

_MAX_TRIAL_REFERENCES = 8000


class EvidenceModel(Protocol):
    def compute_logits(self, targets: sparse.csr_array) -> Iterator[np.ndarray]:
        """Fits soft labels `[n, num_classes]`, and yields out-of-sample logits for each fold's `split_logit_rows`."""


class GivenProbabilities(NamedTuple):
    """The caller's out-of-sample `probabilities`, which are yielded in the order of `data`."""

    probabilities: np.ndarray
    data: FoldedDataset

    def compute_logits(self, targets: sparse.csr_array) -> Iterator[np.ndarray]:
        for fold in self.data.folds:
            for rows in split_logit_rows(fold, targets.shape[1]):
                yield np.log(self.probabilities[self.data.order[rows]].astype(np.float32).clip(1e-12))


def _select_columns(features: np.ndarray, data: FoldedDataset) -> tuple[np.ndarray, bool]:
    """Returns the columns that best separate the classes, and whether a few of them hold most of the signal."""
    rows = np.flatnonzero(data.weights)
    rows = rows[:: 1 + len(rows) // 4096]
    members = sparse.csr_array((np.ones(len(rows)), (data.labels[rows], np.arange(len(rows)))))
    inverse_sizes = 1 / members.sum(1).clip(1)
    signal = np.empty(features.shape[1])
    for columns in split_rows(len(signal), len(rows)):
        sample = features[data.order[rows], columns].astype(float)
        sample -= sample.mean(0)
        sample /= np.abs(sample).max(0) + 1e-300
        signal[columns] = inverse_sizes @ np.square(members @ sample) / (np.square(sample).mean(0) + 1e-12)
    best = np.argsort(-signal, kind="stable")[: PARAMS.max_tree_columns]
    return best, bool(signal[best[: PARAMS.table_width]].sum() > signal.sum() / 2)


def _is_more_accurate(data: FoldedDataset, first: np.ndarray, second: np.ndarray) -> bool:
    """Tests whether the `first` predictions for the leading rows match significantly more labels than the `second`."""
    labels = data.labels[: len(first)]
    weights = data.weights[: len(first)]
    gains = weights * ((first == labels).astype(int) - (second == labels))
    return bool(gains.sum() > 2 * np.linalg.norm(gains) + weights.sum() * PARAMS.trial_margin)


def select_extra_models(
    features: np.ndarray, data: FoldedDataset, linear_logits: Iterator[np.ndarray], class_sizes: np.ndarray
) -> dict[str, EvidenceModel]:
    """Returns the models to use beside the discriminant, given the caller's `features` and its `linear_logits`."""
    models: dict[str, EvidenceModel] = {}
    num_classes = len(class_sizes)
    too_few_rows = class_sizes.sum() < max(PARAMS.min_rows, PARAMS.min_rows_per_class * num_classes)
    if too_few_rows or not all(len(data.get_training_rows(fold, 2)) for fold in data.folds):
        return models
    baseline = (next(linear_logits)[: PARAMS.trial_rows] + np.log(class_sizes + 0.5)).argmax(1)
    trial_rows = slice(0, len(baseline))
    width = int(find_nonbinary_columns(features[data.order[:128]]).sum())
    is_table = width <= PARAMS.embedding_width
    if num_classes <= PARAMS.max_tree_classes:
        if is_table and data.features.shape == features.shape:
            trees = BoostedTrees(data, data.features)
            if width > PARAMS.table_width:
                is_table = not _is_more_accurate(data, baseline, trees.predict_trial(trial_rows, num_classes))
            if is_table:
                models["trees"] = trees
        else:
            columns, is_concentrated = _select_columns(features, data)
            if is_table or is_concentrated:
                models["trees"] = BoostedTrees(data, features[np.ix_(data.order, columns)].astype(np.float32))
    use_neighbours = is_table and len(features) <= PARAMS.max_rows_without_trial
    if not use_neighbours and len(features) <= PARAMS.max_neighbour_rows:
        votes = count_votes(data, data.folds[0], trial_rows, num_classes, _MAX_TRIAL_REFERENCES)
        use_neighbours = _is_more_accurate(data, votes.toarray().argmax(1), baseline)
    if use_neighbours:
        models["neighbours"] = NeighbourVotes(data, num_classes)
    return models


def should_drop_trees(data: FoldedDataset, blend: dict[str, float]) -> bool:
    """Tests whether the models' weights in the `blend` show that the features are an embedding after all."""
    is_linear = blend.get("trees", 1) < PARAMS.min_tree_weight and blend["discriminant"] > 1 / 2
    return is_linear and bool(find_nonbinary_columns(data.features[:128]).sum() > PARAMS.table_width)
