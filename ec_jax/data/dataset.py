"""The data set that every reader returns."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ec_jax.data.inputs import InMemoryInputs, Inputs


class Split(NamedTuple):
    inputs: Inputs
    labels: np.ndarray
    """`int32[n]`, indices into the class names."""
    ids: np.ndarray
    """`[n]`, numbers or strings that identify each example in the source data."""

    def select_rows(self, rows: np.ndarray) -> "Split":
        return Split(self.inputs.select_rows(rows), self.labels[rows], self.ids[rows])


def make_array_split(images: np.ndarray, labels: np.ndarray) -> Split:
    """Returns an in-memory split whose ids are the row indices."""
    return Split(InMemoryInputs(images), labels.astype(np.int32), np.arange(len(labels)))


@dataclasses.dataclass(frozen=True)
class Dataset:
    train: Split
    tests: dict[str, Split]
    """Any number of test splits. The first gives `test_accuracy`."""
    class_names: tuple[str, ...]
    true_labels: np.ndarray | None = None
    """The true labels of `train`, if known. They are used only to evaluate the selection."""
    noise_rate: float | None = None
    """The published fraction of wrong training labels, if any."""
    similar_classes: Mapping[int, int] = dataclasses.field(default_factory=dict)
    """For asymmetric noise: maps a true class to its noisy class."""
    warnings: tuple[str, ...] = ()
    novel: Split | None = None
    """For few-shot episodes: images of other classes, with their own label numbering."""

    @property
    def unreadable(self) -> list[tuple[str, str]]:
        """The location and error message of each excluded image file."""
        splits = filter(None, [self.train, *self.tests.values(), self.novel])
        return [entry for split in splits for entry in split.inputs.unreadable]
