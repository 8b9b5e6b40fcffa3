"""Splits row indices into batches of equal size, and groups batches into dispatches.

A dispatch is one call of a compiled function. It may run several steps, which amortises the host's overhead.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jax import Array


class Batch(NamedTuple):
    """The inputs of one step."""

    images: Array
    """`uint8[batch, height, width, channels]`, or feature vectors `float32[batch, width]`."""
    labels: Array
    """`int[batch]`, the given labels."""
    rows: Array
    """`int[batch]`, indices into the per-example arrays."""
    valid: Array
    """`bool[batch]`, false for the padding of the last batch."""
    advice: dict[str, Array]
    """Per-example inputs `[batch, ...]` from the stage's selector, such as a mask of the selected labels."""


class BatchPlan(NamedTuple):
    """The row indices and the padding mask of one iteration over a split, as arrays `[steps, batch]`."""

    rows: np.ndarray
    valid: np.ndarray

    @property
    def num_steps(self) -> int:
        return len(self.rows)

    def iterate_dispatches(self, steps_per_dispatch: int, start: int = 0) -> Iterator[slice]:
        """Yields the steps from `start` on, in slices of length `steps_per_dispatch` or 1.

        Two lengths need two compilations, for any number of rows. The last step is always dispatched alone, so both
        happen in the first epoch.
        """
        while start < self.num_steps:
            is_full = start % steps_per_dispatch == 0 and start + steps_per_dispatch < self.num_steps
            stop = start + (steps_per_dispatch if is_full else 1)
            yield slice(start, stop)
            start = stop


def count_batches(num_rows: int, batch_size: int) -> int:
    return math.ceil(num_rows / batch_size)


def plan_batches(rows: np.ndarray, batch_size: int) -> BatchPlan:
    """Splits `rows` into batches, in order.

    The last batch is padded with the first rows, so that batch normalisation sees only real, selected examples.
    """
    shape = count_batches(len(rows), batch_size), batch_size
    valid = np.arange(math.prod(shape)).reshape(shape) < len(rows)
    return BatchPlan(np.resize(rows.astype(np.int32), shape), valid)
