"""Loads batches onto the devices, from a device-resident array or from image files."""

import collections
import contextlib
import functools
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from ec_jax.data.batch import Batch, BatchPlan
from ec_jax.data.images import loader
from ec_jax.data.inputs import Inputs
from ec_jax.runtime.sharding import Devices, PyTree, to_abstract_arrays

_PREFETCH_DEPTH = 2
_POLL_INTERVAL_SECONDS = 0.004


class BatchChunk(NamedTuple):
    """The batches of one dispatch, as arrays `[steps, batch, ...]`."""

    labels: Array
    rows: Array
    valid: Array
    images: Array | None = None
    """None if the examples are resident on the devices."""

    def to_batch(self, resident: Array) -> Batch:
        """Converts one step's slice of a chunk to a batch. `resident` is `DeviceLoader.resident`."""
        images = resident[self.rows] if self.images is None else self.images
        return Batch(images, self.labels, self.rows, self.valid, {})

    def get_first_batch(self, resident: Array) -> Batch:
        return jax.tree.map(lambda x: x[0], self).to_batch(resident)


@functools.cache
def _jit_get_first_batch(devices: Devices) -> Callable[..., Batch]:
    return jax.jit(BatchChunk.get_first_batch, out_shardings=devices.by_example)


class _Prefetcher:
    """Advances a generator of chunks on a background thread. The futures yield None after the last chunk."""

    def __init__(self, chunks: Generator[BatchChunk, None, None]) -> None:
        self._chunks = chunks
        self._executor = ThreadPoolExecutor(1)
        self._futures = collections.deque(self._request_chunk() for _ in range(_PREFETCH_DEPTH))

    def _request_chunk(self) -> Future[BatchChunk | None]:
        return self._executor.submit(lambda: next(self._chunks, None))

    def pop_future(self) -> Future[BatchChunk | None]:
        self._futures.append(self._request_chunk())
        return self._futures.popleft()

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._chunks.close()


class BatchSchedule(NamedTuple):
    """Batch indices and crop seeds for one iteration."""

    plan: BatchPlan
    steps_per_dispatch: int = 1
    start_step: int = 0
    crop_seeds: np.ndarray | None = None
    """`uint32[steps, batch]`, for the random crops of streamed images. None selects the evaluation crop."""
    image_size: int = 0
    """The height and width of streamed images. 0 selects the inputs' default."""

    def with_crop_seeds(self, rng: np.random.RandomState) -> "BatchSchedule":
        """Draws seeds for the whole plan, so that crops depend neither on `start_step` nor on the process count."""
        return self._replace(crop_seeds=rng.randint(2**32, size=self.plan.rows.shape, dtype=np.uint32))

    def is_equal_to(self, other: "BatchSchedule") -> bool:
        fields: list[Any] = [(*schedule.plan, *schedule[1:]) for schedule in (self, other)]
        return all(map(np.array_equal, *fields))


class DeviceLoader:
    """Loads the batches of one split. An array is copied to every device once; files are decoded on demand.

    `labels` is `int[n]`, or None for unlabelled examples.
    """

    def __init__(self, inputs: Inputs, labels: np.ndarray | None, devices: Devices) -> None:
        self.inputs = inputs
        self.labels = np.zeros(len(inputs), np.int32) if labels is None else labels
        self.devices = devices
        self.resident = devices.put_arrays(inputs.array)
        self.seconds_waited = 0.0
        """The total time that this host's devices were idle while waiting for a batch."""
        self._prefetches: list[tuple[BatchSchedule, _Prefetcher]] = []
        self._last_output: Any = None

    def select_rows(self, rows: np.ndarray) -> "DeviceLoader":
        """Returns a loader of `rows` only, for signals that are too large to store for every example."""
        return DeviceLoader(self.inputs.select_rows(rows), self.labels[rows], self.devices)

    def get_first_batch(self, chunk: BatchChunk) -> Batch:
        """Returns the batch of the first step of `chunk`, sharded by example."""
        return _jit_get_first_batch(self.devices)(chunk, self.resident)

    def get_abstract_chunks(self, schedule: BatchSchedule) -> list[BatchChunk]:
        """Returns one abstract chunk for each dispatch length in `schedule`, for ahead-of-time compilation."""
        dispatches = schedule.plan.iterate_dispatches(schedule.steps_per_dispatch, schedule.start_step)
        chunks = []
        for length in sorted({steps.stop - steps.start for steps in dispatches}, reverse=True):
            shape = length, schedule.plan.rows.shape[1]
            columns = (jax.ShapeDtypeStruct(shape, dtype) for dtype in (np.int32, np.int32, np.bool))
            images = jax.ShapeDtypeStruct(shape + self._get_inputs(schedule).shape[1:], np.uint8)
            chunks.append(BatchChunk._make([*columns, images if self.resident is None else None]))
        return to_abstract_arrays(chunks, self.devices.by_example_in_steps)

    def _get_inputs(self, schedule: BatchSchedule) -> Inputs:
        return self.inputs.with_image_size(schedule.image_size) if schedule.image_size else self.inputs

    def track_result(self, result: PyTree) -> PyTree:
        """Returns `result`, the output of the latest dispatch, and records it to detect when the devices are idle."""
        if self.resident is None:
            self._last_output = next(iter(jax.tree.leaves(result)), None)
        return self.devices.synchronize_cpu_devices(result)

    def prefetch_schedule(self, schedule: BatchSchedule) -> None:
        """Starts loading `schedule` for a later `iterate_chunks`. The caller must finally call `cancel_prefetches`."""
        if self.resident is None and not any(schedule.is_equal_to(other) for other, _ in self._prefetches):
            self._prefetches.append((schedule, _Prefetcher(self._load_chunks(schedule))))

    def cancel_prefetches(self) -> None:
        while self._prefetches:
            self._prefetches.pop()[1].close()

    def iterate_chunks(self, schedule: BatchSchedule) -> Generator[BatchChunk, None, None]:
        """Yields the chunks of `schedule`. A caller that stops early must close the generator."""
        if self.resident is not None:
            yield from self._load_chunks(schedule)
            return
        self.prefetch_schedule(schedule)
        index = [schedule.is_equal_to(other) for other, _ in self._prefetches].index(True)
        self._last_output = None
        with contextlib.closing(self._prefetches.pop(index)[1]) as prefetcher:
            while (chunk := self._wait_for_chunk(prefetcher.pop_future())) is not None:
                yield chunk

    def _wait_for_chunk(self, future: Future[BatchChunk | None]) -> BatchChunk | None:
        # Dispatch is asynchronous, so waiting counts only after the devices have finished the previous chunk.
        while not future.done() and self._last_output is not None and not self._last_output.is_ready():
            wait([future], _POLL_INTERVAL_SECONDS)
        start_time = time.perf_counter()
        chunk = future.result()
        self.seconds_waited += time.perf_counter() - start_time
        return chunk

    def _load_chunks(self, schedule: BatchSchedule) -> Generator[BatchChunk, None, None]:
        sharding = self.devices.by_example_in_steps
        with contextlib.closing(self._load_local_images(schedule)) as local_batches:
            for steps in schedule.plan.iterate_dispatches(schedule.steps_per_dispatch, schedule.start_step):
                rows = schedule.plan.rows[steps]
                columns = self.labels[rows].astype(np.int32), rows, schedule.plan.valid[steps]
                chunk = BatchChunk(*self.devices.put_arrays(columns, sharding))
                if self.resident is None:
                    batches = [next(local_batches) for _ in rows]
                    local = batches[0][None] if len(batches) == 1 else np.stack(batches)
                    with jax.transfer_guard_host_to_device("allow"):
                        images = jax.make_array_from_process_local_data(sharding, local, rows.shape + local.shape[2:])
                    chunk = chunk._replace(images=images)
                yield chunk

    def _load_local_images(self, schedule: BatchSchedule) -> Generator[np.ndarray, None, None]:
        """Yields this process's shard of each batch."""
        local = np.s_[schedule.start_step :, self.devices.get_local_indices(schedule.plan.rows.shape[1])]
        seeds = None if schedule.crop_seeds is None else schedule.crop_seeds[local]
        yield from loader.load_batches(self._get_inputs(schedule), schedule.plan.rows[local], seeds)
