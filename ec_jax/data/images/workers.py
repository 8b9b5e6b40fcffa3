"""The thread and process pools that read and decode images.

Threads start immediately, but stop scaling at about eight and compete with the training loop for the GIL. So processes
are used once there is enough work to amortise their start-up. loky does not re-import the user's script, which thus
needs no `if __name__ == "__main__"`. Tasks are self-contained: no worker imports jax or holds the list of files.
"""

import collections
import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from multiprocessing import resource_tracker
from typing import NamedTuple, TypeVar

import cv2

from ec_jax.data.images.shared_memory import SharedBufferPool
from ec_jax.runtime.errors import UserError

T = TypeVar("T")

IMAGES_FOR_PROCESSES = 20_000
"""The number of images requested within one `keep_workers_alive` from which processes replace threads."""
_MAX_THREADS = 8
_MAX_PROCESSES = 128


def resolve_worker_count(workers: int) -> int:
    """Returns `workers` or, if it is -1, the number of cores that this process may use."""
    import loky

    return workers if workers >= 0 else min(_MAX_PROCESSES, loky.cpu_count())


def _initialise_worker(parent_pid: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.25)
        os._exit(0)

    cv2.setNumThreads(0)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _start_processes(size: int) -> Executor:
    import loky

    env = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    executor = loky.ProcessPoolExecutor(size, initializer=_initialise_worker, initargs=(os.getpid(),), env=env)
    resource_tracker.ensure_running()  # If loky started it below, it would unblock the signals again.
    # Terminals and schedulers signal every process of a job. Only the parent must react; it then stops its workers.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    try:
        executor.submit(int)  # This starts the processes, which inherit the signal mask.
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    return executor


class WorkerPool(NamedTuple):
    executor: Executor
    size: int
    buffers: SharedBufferPool | None = None
    """Shared memory for worker processes, or None for threads."""

    def choose_task_size(self, num_images: int) -> int:
        """Returns the images per task. Large tasks cost the parent less; small ones keep every worker busy."""
        return max(4, min(num_images // (4 * self.size), 64 if self.buffers else 16))

    def submit_task(self, task: Callable[[], T]) -> Future[T]:
        with _translate_executor_errors():
            return self.executor.submit(task)

    def run_in_order(self, tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
        """Yields the results of `tasks` in order, with two tasks per worker submitted in advance."""
        return (wait_for_result(future) for future in prefetch_items(map(self.submit_task, tasks), 2 * self.size))


def prefetch_items(items: Iterable[T], depth: int) -> Iterator[T]:
    """Yields each item only after `depth` later ones have been produced."""
    queue = collections.deque[T]()
    for item in items:
        queue.append(item)
        if len(queue) > depth:
            yield queue.popleft()
    while queue:
        yield queue.popleft()


@contextlib.contextmanager
def _translate_executor_errors() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise UserError(
            "A process that decodes images has died, most likely because the machine ran out of memory. "
            "Run the same command to resume; in training, a lower data.workers needs less memory."
        ) from error


def wait_for_result(future: Future[T]) -> T:
    with _translate_executor_errors():
        return future.result()


class _PoolRegistry:
    """The running pools, which are shut down when the reference count reaches zero."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._reference_count = self._image_count = self._opencv_threads = 0
        self._pools: dict[tuple[bool, int], WorkerPool] = {}

    @contextlib.contextmanager
    def keep_workers_alive(self) -> Iterator[None]:
        """Keeps the pools that start inside the block until it exits, so that many iterations start them only once."""
        with self._lock:
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    self._shut_down_pools()

    def _shut_down_pools(self) -> None:
        self._image_count = 0
        if not self._pools:
            return
        while self._pools:
            _, pool = self._pools.popitem()
            pool.executor.shutdown(**{"kill_workers" if pool.buffers else "cancel_futures": True})
        cv2.setNumThreads(self._opencv_threads)

    @contextlib.contextmanager
    def acquire_pool(self, workers: int, num_images: int = 0) -> Iterator[WorkerPool]:
        """Yields a pool of `workers` for an iteration over `num_images` images.

        `workers=0` gives one thread. `num_images=0` always gives threads, for tasks that cannot be pickled.
        """
        with self.keep_workers_alive():
            with self._lock:
                self._image_count += num_images
                needs_processes = bool(workers and num_images) and self._image_count >= IMAGES_FOR_PROCESSES
                supports_processes = sys.platform == "linux" and not multiprocessing.current_process().daemon
                key = needs_processes and supports_processes, workers
                if not self._pools:  # With one image per worker, OpenCV's threads would oversubscribe the cores.
                    self._opencv_threads = cv2.getNumThreads()
                    cv2.setNumThreads(0)
                pool = self._pools[key] = self._pools.get(key) or _create_pool(*key)
            yield pool


def _create_pool(use_processes: bool, workers: int) -> WorkerPool:
    size = max(resolve_worker_count(workers), 1)
    if use_processes:
        with contextlib.suppress(OSError, NotImplementedError):  # Some containers lack semaphores, or space for them.
            return WorkerPool(_start_processes(size), size, SharedBufferPool())
    size = min(size, _MAX_THREADS)
    return WorkerPool(ThreadPoolExecutor(size), size)


_registry = _PoolRegistry()
keep_workers_alive = _registry.keep_workers_alive
acquire_pool = _registry.acquire_pool
