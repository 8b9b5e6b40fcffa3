"""Evaluating a model on labelled examples. Every example counts exactly once, and padding never does."""

from typing import NamedTuple

import numpy as np

from ec_jax.data.device_loader import DeviceLoader
from ec_jax.data.labels import UNSEEN
from ec_jax.runtime.sharding import PyTree, fetch_arrays
from ec_jax.training.scoring import Scorer


class Evaluation(NamedTuple):
    """A model's outputs and the given labels, as arrays with one entry per evaluated example."""

    prediction: np.ndarray
    confidence: np.ndarray
    loss: np.ndarray
    rank: np.ndarray
    labels: np.ndarray

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.prediction == self.labels))

    @property
    def top5_accuracy(self) -> float:
        return float(np.mean((self.rank < 5) & (self.labels != UNSEEN)))

    @property
    def beats_random_baseline(self) -> bool:
        """Whether accuracy is two standard errors above that of the same predictions in a random order."""
        size = max(self.prediction.max(), self.labels.max()) + 1
        predicted, given = (np.bincount(x, minlength=size) / len(x) for x in (self.prediction, self.labels))
        baseline = predicted @ given
        return bool(self.accuracy > baseline + 2 * np.sqrt(baseline * (1 - baseline) / len(self.labels)))


def evaluate_model(scorer: Scorer, weights: PyTree, loader: DeviceLoader, indices: np.ndarray) -> Evaluation:
    """Runs the model on the examples `indices` of the split in `loader`."""
    scores = fetch_arrays(scorer.score_examples(weights, loader, indices, ("prediction", "confidence", "loss", "rank")))
    return Evaluation(**{name: values[indices] for name, values in scores.items()}, labels=loader.labels[indices])
