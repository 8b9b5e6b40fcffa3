"""Candidate optimisations that ec_jax does not use, each timed against the current implementation."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import jax
from jax import Array

from benchmarks import workloads
from benchmarks.gpu_sections import throughput
from benchmarks.gpu_sections.section import (
    Measurement,
    MissingRequirementError,
    compare_rates,
    load_config,
    make_tiny_images,
)
from ec_jax.models import fused

# The modes are SERIALIZE, LHS (the default) and CONCURRENT, which orders kernels only by their buffer dependencies.
_CONCURRENT_FLAG = "--xla_gpu_command_buffer_scheduling_mode=CONCURRENT"
_CONVOLUTION_FLAGS = "--xla_gpu_enable_command_buffer=+CONVOLUTION --xla_gpu_graph_min_graph_size=1"
SCHEDULING_FLAGS = {
    "CONCURRENT": _CONCURRENT_FLAG,
    # The mode applies only within a command buffer, and a convolution that is not captured ends one.
    "CONCURRENT, with convolutions captured": f"{_CONCURRENT_FLAG} {_CONVOLUTION_FLAGS}",
}
_MAX_DECODED_FILES = 8192


def measure_two_network_rate(*, tiny: bool) -> float:
    """Returns the images per second of Early Cutting's training steps, with two networks at batch size 32."""
    arrays = make_tiny_images() if tiny else workloads.make_images(10_000)
    workload = throughput.create_epoch_workload(load_config("cifar10", tiny=tiny), arrays, validate=False)
    return throughput.measure_rates({"steps": workload}, repeats=3)["steps"]


def _measure_rate_with_flags(xla_flags: str, args: argparse.Namespace) -> float:
    """Calls `measure_two_network_rate` in a subprocess, because XLA reads `XLA_FLAGS` only once."""
    program = f"import {__name__} as module; print(module.measure_two_network_rate(tiny={args.tiny}))"
    environment = os.environ | {"XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {xla_flags}"}
    # It must be killed before this process is, or it would occupy the GPU during the next command.
    timeout = args.deadline - time.time() - 1
    return float(subprocess.check_output([sys.executable, "-c", program], env=environment, timeout=timeout).split()[-1])


def measure_command_buffers(args: argparse.Namespace) -> Iterator[Measurement]:
    baseline = {"the default mode": _measure_rate_with_flags("", args)}
    for label, xla_flags in SCHEDULING_FLAGS.items():
        yield compare_rates(label, _measure_rate_with_flags(xla_flags, args), baseline)


def convolve_pointwise(x: Array, kernel: Array, stride: int) -> Array:
    """Convolves `x[n, h, w, c]` with `kernel[1, 1, c, d]`, as one matrix product."""
    x = x[:, ::stride, ::stride]
    return (x.reshape(-1, x.shape[3]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)


def measure_pointwise_matmul(args: argparse.Namespace) -> Iterator[Measurement]:
    config = throughput.load_imagenet_config(tiny=args.tiny)
    if args.tiny:  # The small CNN has no 1 x 1 convolution, and in float32 a CPU does not call `convolve_with_xla`.
        config.model.update(name="resnet18", width=2)
        config.train.precision = "bfloat16"
    convolve_with_xla = fused.convolve_with_xla
    replaced_shapes = []

    def dispatch_convolution(x: Array, kernel: Array, stride: int) -> Array:
        if len(kernel) > 1:
            return convolve_with_xla(x, kernel, stride)
        replaced_shapes.append(kernel.shape)
        return convolve_pointwise(x, kernel, stride)

    with mock.patch.object(fused, "convolve_with_xla", dispatch_convolution):
        patched = throughput.create_in_memory_workload(config, tiny=args.tiny)
        jax.block_until_ready(patched.function())  # The step must be traced while the patch is active.
    if not replaced_shapes:
        raise AssertionError(f"model.name={config.model.name} passed no 1 x 1 kernel to fused.convolve_with_xla.")
    unpatched = throughput.create_in_memory_workload(config, tiny=args.tiny)
    rates = throughput.measure_rates({"matmul": patched, "convolutions": unpatched}, repeats=1 if args.tiny else 5)
    yield compare_rates("", rates.pop("matmul"), rates)


def _create_torchvision_workload(directory: Path, batch_size: int, device: str) -> throughput.Workload:
    """Returns the decoding of JPEGs from `directory`. They are read beforehand, and are not cropped or resized."""
    import torch
    from torchvision import io

    jpegs = [io.read_file(str(path)) for path in sorted(directory.glob("*/*.jpg"))[:_MAX_DECODED_FILES]]

    def decode_batches() -> None:
        for start in range(0, len(jpegs), batch_size):
            io.decode_jpeg(jpegs[start : start + batch_size], mode=io.ImageReadMode.RGB, device=device)
        if device == "cuda":
            torch.cuda.synchronize()

    return throughput.Workload(decode_batches, len(jpegs))


def measure_gpu_decoding(args: argparse.Namespace) -> Iterator[Measurement]:
    if args.no_torch or not find_spec("torchvision"):
        raise MissingRequirementError("no torchvision")
    with throughput.create_jpeg_dataset(tiny=args.tiny) as config:
        device = "cpu" if args.tiny else "cuda"
        decoder = _create_torchvision_workload(Path(config.data.path), config.train.batch_size, device)
        loader = throughput.create_loader_workload(config)
        rates = throughput.measure_rates({"torchvision": decoder, "the loader, which also reads and crops": loader})
    yield compare_rates("", rates.pop("torchvision"), rates)
