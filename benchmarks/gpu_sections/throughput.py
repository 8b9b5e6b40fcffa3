"""The speed of training steps, of the image loader and of Knockoffs-SPR."""

import argparse
import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks import workloads
from benchmarks.gpu_sections.section import Measurement, compare_rates, load_config, make_tiny_images
from benchmarks.timing import time_interleaved
from ec_jax import selection
from ec_jax.data.device_loader import DeviceLoader
from ec_jax.data.images import workers
from ec_jax.data.task import prepare_task
from ec_jax.runtime.sharding import Devices, fetch_arrays

_RESNET50_STEPS = 16
_FILE_COUNT = 32_768
"""An epoch over files starts with empty queues, so only a long one shows the steady-state rate."""


class Workload(NamedTuple):
    function: Callable[[], object]
    image_count: int
    """The number of images that one call of `function` processes."""


def measure_rates(workloads_by_name: dict[str, Workload], repeats: int = 2) -> dict[str, float]:
    """Returns the median images per second of each workload, over `repeats` calls after a warm-up call."""
    timings = time_interleaved({name: workload.function for name, workload in workloads_by_name.items()}, repeats)
    return {name: workload.image_count / timings[name].median for name, workload in workloads_by_name.items()}


def create_epoch_workload(config: ConfigDict, arrays: dict[str, np.ndarray] | None, *, validate: bool) -> Workload:
    trainer = workloads.create_trainer(config, arrays, Devices.create_mesh(1))
    return Workload(workloads.make_epoch_runner(trainer, validate=validate), len(trainer.indices))


def load_imagenet_config(*, tiny: bool) -> ConfigDict:
    """Returns the config of a plain ResNet-50 step. It holds out one validation image, the minimum."""
    config = load_config("imagenet:cross_entropy", "noise.kind=none", "train.steps_per_dispatch=1", tiny=tiny)
    config.data.update(image_size=8 if tiny else 224, validation_fraction=1e-9)
    return config


def create_in_memory_workload(config: ConfigDict, *, tiny: bool) -> Workload:
    """Returns the training steps of a `load_imagenet_config` config on generated arrays."""
    image_count = config.train.batch_size * _RESNET50_STEPS + 1
    arrays = workloads.make_images(image_count, config.data.image_size, num_classes=2 if tiny else 1000)
    return create_epoch_workload(config, arrays, validate=False)


@contextlib.contextmanager
def create_jpeg_dataset(*, tiny: bool) -> Iterator[ConfigDict]:
    """Yields an ImageNet config on temporary 500 x 375 JPEG files, and keeps the decoding workers alive meanwhile."""
    config = load_imagenet_config(tiny=tiny)
    with tempfile.TemporaryDirectory() as directory, workers.keep_workers_alive():
        workloads.write_photographs(Path(directory), (32 if tiny else _FILE_COUNT) + 1)
        config.data.update(name="image_folder", path=directory)
        yield config


def create_loader_workload(config: ConfigDict) -> Workload:
    """Returns an epoch of reading, decoding and cropping the files of `config.data`, and copying them to the device."""
    inputs, labels, _ = prepare_task(config).train
    loader = DeviceLoader(inputs, labels, Devices.create_mesh(1))
    schedule = workloads.make_crop_schedule(np.random.default_rng(0).permutation(len(labels)), config.train.batch_size)

    def load_epoch() -> None:
        for chunk in loader.iterate_chunks(schedule):
            jax.block_until_ready(chunk.images)

    return Workload(load_epoch, len(labels))


def _create_torch_resnet50_workload(config: ConfigDict, *, compiled: bool) -> Workload:
    from benchmarks.torch_baseline import make_resnet50_runner

    batch_size = config.train.batch_size
    side = config.data.image_size
    run_steps = make_resnet50_runner(batch_size, side, _RESNET50_STEPS, jax.default_backend(), compiled=compiled)
    return Workload(run_steps, batch_size * _RESNET50_STEPS)


def measure_resnet50(args: argparse.Namespace) -> Iterator[Measurement]:
    with create_jpeg_dataset(tiny=args.tiny) as config:
        in_memory = create_in_memory_workload(config, tiny=args.tiny)
        cases = {"memory": in_memory, "files": create_epoch_workload(config, None, validate=False)}
        if not args.no_torch:
            cases["eager PyTorch"] = _create_torch_resnet50_workload(config, compiled=False)
        rates = measure_rates(cases)
    memory_rate = rates.pop("memory")
    file_rate = rates.pop("files")
    yield compare_rates("", memory_rate, rates)
    yield compare_rates("from JPEG files", file_rate, {"the step from memory": memory_rate} | rates)
    if not args.no_torch:  # Last, because torch.compile may exceed the timeout.
        compiled = _create_torch_resnet50_workload(config, compiled=True)
        rates = measure_rates({"memory": in_memory, "compiled PyTorch": compiled})
        yield compare_rates("from memory, second timing", rates.pop("memory"), rates)


def measure_loader(args: argparse.Namespace) -> Iterator[Measurement]:
    with create_jpeg_dataset(tiny=args.tiny) as config:
        rate = measure_rates({"loader": create_loader_workload(config)})["loader"]
    yield Measurement("", f"{rate:,.0f} images/s on {workers.resolve_worker_count(-1)} cores")


def _create_torch_epoch_workload(image_count: int) -> Workload:
    from benchmarks.torch_baseline import Baseline

    arrays = workloads.make_images(image_count)
    is_validation = np.arange(image_count) % 10 == 0
    baseline = Baseline(arrays["images"], arrays["labels"], is_validation, jax.default_backend())
    return Workload(functools.partial(baseline.run_epoch, 32), int((~is_validation).sum()))


def measure_epoch(args: argparse.Namespace) -> Iterator[Measurement]:
    arrays = make_tiny_images() if args.tiny else workloads.make_images(50_000)
    labels = {"cifar10": "two networks, batch 32", "cifar10_fast": "`cifar10_fast`"}
    cases = {name: create_epoch_workload(load_config(name, tiny=args.tiny), arrays, validate=True) for name in labels}
    if not args.no_torch:  # Its rate does not depend on the length of the epoch.
        cases["eager PyTorch, two networks, batch 32"] = _create_torch_epoch_workload(10 if args.tiny else 5000)
    rates = measure_rates(cases, repeats=1)
    baselines = {name: rate for name, rate in rates.items() if name not in labels}
    for name, label in labels.items():
        yield compare_rates(label, rates[name], baselines)


def measure_knockoffs(args: argparse.Namespace) -> Iterator[Measurement]:
    num_examples, num_classes = (4000, 10) if args.tiny else (1_281_167, 1000)
    features, labels, true_labels = workloads.make_clusters(num_examples, num_classes)
    select_labels = functools.partial(
        selection.knockoffs_spr, jax.device_put(features), labels, num_classes, key=jax.random.key(0)
    )
    timing = time_interleaved({"knockoffs": select_labels}, 1)["knockoffs"]
    yield Measurement("", f"{timing.median:.2f} s; {timing.cold:.2f} s with compilation")
    is_wrong = labels != true_labels
    yield Measurement("false-selection rate", f"{is_wrong[fetch_arrays(select_labels().keep)].mean():.2%}")
