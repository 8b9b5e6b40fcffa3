"""The loop that applies a model to batches, for scoring, validation, prediction and audits."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from ec_jax.data.batch import Batch, plan_batches
from ec_jax.data.device_loader import BatchSchedule, DeviceLoader
from ec_jax.runtime import sigterm
from ec_jax.runtime.sharding import PyTree, fetch_arrays

_BATCHES_PER_BLOCK = 32

BatchFn = Callable[[Batch], PyTree]


def map_batches(
    function: BatchFn, loader: DeviceLoader, rows: np.ndarray, batch_size: int, rng: np.random.RandomState | None = None
) -> Iterator[PyTree]:
    """Yields `function(batch)` for each batch of `rows`, as device arrays.

    `batch_size` is the total over all devices, and the last batch is padded (see `Batch.valid`). With `rng`, streamed
    images are cropped at random, as in training.
    """
    schedule = BatchSchedule(plan_batches(rows, batch_size))
    with contextlib.closing(loader.iterate_chunks(schedule.with_crop_seeds(rng) if rng else schedule)) as chunks:
        for chunk in chunks:
            sigterm.check_preemption()
            yield loader.track_result(function(loader.get_first_batch(chunk)))


def map_batches_to_host(function: BatchFn, loader: DeviceLoader, rows: np.ndarray, batch_size: int) -> Iterator[PyTree]:
    """Yields the results of `map_batches` as NumPy arrays without padding, several batches at a time."""
    results = map_batches(function, loader, rows, batch_size)
    remaining = len(rows)
    while block := fetch_arrays(list(itertools.islice(results, _BATCHES_PER_BLOCK))):
        yield jax.tree.map(lambda *arrays, stop=remaining: np.concatenate(arrays)[:stop], *block)
        remaining -= len(block) * batch_size
