"""Decodes images on the workers, ahead of the steps that need them."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Protocol, Self, TypeVar

import numpy as np

from ec_jax.data.images.shared_memory import SharedRegion
from ec_jax.data.images.workers import WorkerPool, acquire_pool, prefetch_items, wait_for_result

T = TypeVar("T")


class _Images(Protocol):
    """The members of `Inputs` that loading needs. `Inputs` itself imports this module."""

    workers: int
    on_disk: bool

    @property
    def shape(self) -> tuple[int, ...]: ...
    def load_example(self, row: int, seed: int | None) -> np.ndarray: ...
    def extract_rows(self, rows: np.ndarray) -> Self: ...


def map_in_threads(function: Callable[[int], T], indices: Sequence[int], *, workers: int) -> Iterator[T]:
    with acquire_pool(workers) as pool:
        size = pool.choose_task_size(len(indices))
        blocks = (map(function, indices[start : start + size]) for start in range(0, len(indices), size))
        yield from itertools.chain.from_iterable(pool.run_in_order(functools.partial(list, block) for block in blocks))


def _load_into_buffer(buffer: np.ndarray | SharedRegion, inputs: _Images, seeds: Sequence[int | None]) -> None:
    images = np.asarray(buffer)
    for row, seed in enumerate(seeds):
        images[row] = inputs.load_example(row, seed)


def _submit_block(
    pool: WorkerPool, inputs: _Images, rows: np.ndarray, seeds: np.ndarray | None, task_size: int
) -> tuple[np.ndarray, list[Future[None]]]:
    """Returns an array for the images of `rows[steps, batch]`, and the futures of the tasks that fill it."""
    shape = rows.size, *inputs.shape[1:]
    images, buffer = pool.buffers.allocate_array(shape) if pool.buffers else (np.empty(shape, np.uint8),) * 2
    seed_list = [None] * rows.size if seeds is None else seeds.ravel().tolist()
    futures = []
    for start in range(0, rows.size, task_size):
        span = slice(start, start + task_size)
        task = functools.partial(_load_into_buffer, buffer[span], inputs.extract_rows(rows.flat[span]), seed_list[span])
        futures.append(pool.submit_task(task))
        futures[-1].add_done_callback(lambda _: images)  # Prevents reuse of the memory while the task writes to it.
    return images.reshape(*rows.shape, *shape[1:]), futures


def load_batches(inputs: _Images, rows: np.ndarray, seeds: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Yields the images of each step of `rows[steps, batch]`. They depend only on `rows` and `seeds`.

    Workers write directly into the yielded arrays, so this process copies no pixels.
    """
    with acquire_pool(inputs.workers, rows.size if inputs.on_disk else 0) as pool:
        task_size = pool.choose_task_size(rows.size)
        capacity = task_size * pool.size  # This many images give every worker one task.
        steps = math.ceil(max(task_size, capacity // 2) / rows.shape[1])
        blocks = (
            _submit_block(pool, inputs, rows[i : i + steps], None if seeds is None else seeds[i : i + steps], task_size)
            for i in range(0, len(rows), steps)
        )
        for images, futures in prefetch_items(blocks, math.ceil(2 * capacity / (steps * rows.shape[1]))):
            for future in futures:
                wait_for_result(future)
            yield from images
