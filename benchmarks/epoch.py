"""One Early Cutting epoch of ResNet-18 at batch size 32, with evidence and validation, against eager PyTorch.

The images are random, with CIFAR-10's shape: an epoch's time does not depend on their content.
"""

import argparse
import os

from benchmarks import workloads
from benchmarks.timing import describe_hardware, time_interleaved
from ec_jax import load_config, runtime
from ec_jax.runtime.sharding import Devices

_VARIANTS = {"ec_jax": "seed=0", "a separate pass": "train.evidence=pass", "one network": "method.networks=1"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, help="including validation; default: 320 on a CPU, 50,000 on a GPU")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch uses the same GPU.
    runtime.configure()  # The allocator settings apply to PyTorch too.

    from benchmarks.torch_baseline import Baseline

    devices = Devices.create_mesh(1)
    arrays = workloads.make_images(args.examples or (320 if devices.platform == "cpu" else 50_000))
    functions = {}
    for name, setting in _VARIANTS.items():
        trainer = workloads.create_trainer(load_config("cifar10", [f"--config.{setting}"]), arrays, devices)
        functions[name] = workloads.make_epoch_runner(trainer)
    validation = trainer.context.validation
    baseline = Baseline(arrays["images"], trainer.context.loader.labels, validation, devices.platform)
    timings = time_interleaved(functions | {"PyTorch": lambda: baseline.run_epoch(32)}, args.repeats)

    train_size = len(trainer.indices)
    print(f"{describe_hardware()}; {train_size:,} training and {validation.sum():,} validation images")
    for name, timing in timings.items():
        speedup = timings["PyTorch"].median / timing.median
        print(f"{name:16} {timing}; {train_size / timing.median:.1f} images/s, {speedup:.2f}x")
