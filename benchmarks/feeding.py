"""The training process's CPU time for input, and the throughput from JPEG files by number of workers.

The CPU time is measured with a no-op decoder and a list of 1.28 million files. It is summed over all threads of the
training process, and so it bounds the throughput that any number of workers can reach.
"""

import argparse
import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.timing import describe_hardware
from ec_jax import runtime
from ec_jax.data.device_loader import DeviceLoader
from ec_jax.data.images import workers
from ec_jax.data.images.collection import EncodedImages
from ec_jax.data.images.decoding import CropSpec
from ec_jax.data.images.metadata import ImageMetadata
from ec_jax.data.images.scanning import scan_images
from ec_jax.data.images.sources import FileSource, list_images
from ec_jax.runtime.sharding import Devices

_IMAGENET_SIZE = 1_281_167
_CROP_SPEC = CropSpec((224, 224, 3), 0.08)


class BlankImages(EncodedImages):
    """Returns black images without reading any file."""

    def load_example(self, row: int, seed: int | None = None) -> np.ndarray:
        return np.zeros((), np.uint8)


def _time_loading(images: EncodedImages, count: int, batch_size: int) -> tuple[float, float]:
    """Returns the wall-clock seconds and this process's CPU seconds to load `count` random images."""
    loader = DeviceLoader(images, None, Devices.create_mesh(1))
    indices = np.random.default_rng(0).integers(len(images), size=count)
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    for _ in loader.iterate_chunks(workloads.make_crop_schedule(indices, batch_size)):
        pass
    return time.perf_counter() - start_time, time.process_time() - start_cpu_time


@contextlib.contextmanager
def _warm_up_workers(images: EncodedImages, batch_size: int) -> Iterator[None]:
    with workers.keep_workers_alive(), workers.acquire_pool(images.workers, workers.IMAGES_FOR_PROCESSES) as pool:
        _time_loading(images, 256 * pool.size, batch_size)
        yield


def measure_cpu_time(batch_size: int, count: int = 50_000) -> float:
    """Returns the training process's CPU microseconds per image, including the transfer to the device."""
    names = [f"n{index % 1000:08}/n{index % 1000:08}_{index}.JPEG" for index in range(_IMAGENET_SIZE)]
    zeros = np.zeros(_IMAGENET_SIZE, np.int32)
    metadata = ImageMetadata(zeros, np.zeros((_IMAGENET_SIZE, 2), np.int32), zeros, [], {})
    images = BlankImages(FileSource(Path("train"), names), metadata, np.arange(_IMAGENET_SIZE), -1, _CROP_SPEC)
    with _warm_up_workers(images, batch_size):
        _, cpu_seconds = _time_loading(images, count, batch_size)
    return 1e6 * cpu_seconds / count


def measure_throughput(directory: Path, num_workers: int, images_per_worker: int = 2048) -> float:
    """Returns the images per second from the files in `directory` to the device."""
    source = FileSource(directory, list_images(directory))
    images = EncodedImages(source, scan_images(source, -1), np.arange(len(source)), num_workers, _CROP_SPEC)
    count = images_per_worker * num_workers
    with _warm_up_workers(images, 256):
        seconds, _ = _time_loading(images, count, 256)
    return count / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=sorted({1, workers.resolve_worker_count(-1)}))
    parser.add_argument("--batches", type=int, nargs="*", default=[32, 256, 1024], help="batch sizes")
    args = parser.parse_args()
    runtime.configure()
    print(describe_hardware())
    for batch_size in args.batches:
        microseconds = measure_cpu_time(batch_size)
        print(f"Batch {batch_size}: {microseconds:.1f} µs of the training process's CPU time per image", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        workloads.write_photographs(Path(directory), 1024)
        for num_workers in args.workers:
            throughput = measure_throughput(Path(directory), num_workers)
            print(f"{num_workers} workers: {throughput:,.0f} images/s from JPEG files", flush=True)
