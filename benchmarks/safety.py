"""`relabel` beside cross-entropy with the same settings, on small datasets, weak teachers and heavy noise.

Fashion-MNIST uses the settings of fashion_mnist_fast_cpu, CIFAR arrays those of cifar10n_fast_cpu, image files those of
image_folder with the small CNN at 64 pixels, and feature vectors those of features. Cross-entropy delivers its best
epoch on the validation labels. Other arguments, such as --config.method.alignment=0, override the settings of all runs.
"""

import argparse
import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

import ec_jax
from benchmarks import feature_files, workloads
from benchmarks.timing import describe_hardware
from ec_jax import runtime
from ec_jax.config import base
from ec_jax.data import readers

Arrays = dict[str, np.ndarray]

_FAST_CONFIG = "fashion_mnist_fast_cpu"
_SYMMETRIC = "noise.kind=symmetric noise.rate="
_NUM_VECTORS = 1500
_NUM_TEST_EXAMPLES = 5000
_COLUMNS = {
    "Test accuracy, %": "test_accuracy",
    "Wrong, %": "train_noise_rate",
    "Estimated, %": "assumed_noise_rate",
    "Low, %": "low",
    "High, %": "high",
    "Kept, %": "kept",
}


class Case(NamedTuple):
    config_name: str
    overrides: str = ""
    load_arrays: Callable[[int], Arrays | None] = lambda seed: None
    """Returns the data for a seed, or None if the config names its own."""


def _load_fashion_subset(class_fractions: np.ndarray, seed: int) -> Arrays:
    """Returns a fixed sample of `class_fractions` of each training class, and all test images of those classes."""
    dataset = readers.read_dataset(ConfigDict({"name": "fashion_mnist", "path": ""}))
    train = dataset.train
    test = dataset.tests["test"]
    rows = np.flatnonzero(np.random.default_rng(0).random(len(train.labels)) < class_fractions[train.labels])
    test_rows = np.flatnonzero(class_fractions[test.labels])
    arrays = {"images": train.inputs[rows], "labels": train.labels[rows]}
    return arrays | {"test_images": test.inputs[test_rows], "test_labels": test.labels[test_rows]}


def _load_vectors(path: Path, label_set: str, seed: int) -> Arrays:
    """Returns a random training subset of a feature file, with its last rows as the test split."""
    features, label_sets = feature_files.read_features(path)
    true = label_sets["true"]
    rows = np.random.default_rng(seed).choice(len(true) - _NUM_TEST_EXAMPLES, _NUM_VECTORS, replace=False)
    arrays = {"features": features[rows], "labels": label_sets[label_set][rows], "true_labels": true[rows]}
    return arrays | {"test_features": features[-_NUM_TEST_EXAMPLES:], "test_labels": true[-_NUM_TEST_EXAMPLES:]}


def _write_photographs(cifar10: Path, directory: Path, label_set: str, count: int) -> Case:
    """Writes class directories of the first `count` training JPEGs and of test JPEGs, and returns their case."""
    train_labels = np.load(cifar10 / "cifar10_labels.npz")[label_set][:count]
    test_labels = np.load(cifar10 / "cifar10_test_jpeg.npz")["labels"][:_NUM_TEST_EXAMPLES]
    for split, labels in ("train", train_labels), ("test", test_labels):
        jpegs = workloads.read_packed_jpegs(cifar10 / f"cifar10_{split}_jpeg.npz")
        workloads.write_class_directories(directory / split, jpegs, labels)
    return Case("image_folder", f"model.name=small_cnn data.image_size=64 data.path={directory}")


def _iterate_cases(args: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, Case]]:
    yield "digits", Case("quickstart")
    if args.features:
        for label_set in "symmetric40", "human_worst", "true":
            load_vectors = functools.partial(_load_vectors, args.features, label_set)
            yield f"vectors {label_set}", Case("features", "", load_vectors)
    yield "true labels", Case(_FAST_CONFIG, "noise.rate=0")
    yield "40% instance", Case(_FAST_CONFIG)
    yield "40% pairflip", Case(_FAST_CONFIG, "noise.kind=pairflip")
    yield "80% symmetric", Case(_FAST_CONFIG, f"{_SYMMETRIC}0.8")
    long_tail = 20.0 ** (-np.arange(10) / 9)
    yield "long tail", Case(_FAST_CONFIG, f"{_SYMMETRIC}0.2", functools.partial(_load_fashion_subset, long_tail))
    shirts = np.isin(np.arange(10), (0, 6))
    yield "two classes", Case(_FAST_CONFIG, f"{_SYMMETRIC}0.3", functools.partial(_load_fashion_subset, shirts))
    if args.cifar100:
        overrides = f"{_SYMMETRIC}0.4 data.limit=12000 data.label_set="
        yield "100 classes", Case("cifar10n_fast_cpu", overrides, lambda seed: dict(np.load(args.cifar100)))
    if args.cifar10:
        read_arrays = functools.cache(workloads.read_cifar10n)
        yield "human labels", Case("cifar10n_fast_cpu", "data.label_set=", lambda seed: read_arrays(args.cifar10))
        yield "600 photographs", _write_photographs(args.cifar10, scratch / "noisy", "human_worst", 600)
        yield "1,500 true labels", _write_photographs(args.cifar10, scratch / "true", "true", 1500)


def _run_case(case: Case, method: str, seed: int, extra_overrides: list[str]) -> dict[str, Any]:
    overrides = [f"--config.{override}" for override in f"{case.overrides} seed={seed}".split()]
    name = f"{case.config_name}:{'relabel' if method == 'cross_entropy' else method}"
    config = ec_jax.load_config(name, overrides + extra_overrides)
    if method == "cross_entropy":
        config.method = base(method).method
        config.train.deliver = "best"
    arrays = case.load_arrays(seed)
    start_time = time.perf_counter()
    with tempfile.TemporaryDirectory() as workdir:
        summary = ec_jax.run(config, workdir, data=arrays, quiet=True)
    low, high = summary["noise_range"] or (None, None)
    kept = summary["num_kept"] / summary["num_train"]
    return summary | {"kept": kept, "low": low, "high": high, "seconds": time.perf_counter() - start_time}


def _format_percentages(runs: list[dict[str, Any]], key: str) -> str:
    values = [100 * run[key] for run in runs if run[key] is not None]
    return f"{statistics.mean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})" if values else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--cifar10", type=Path, metavar="DIR", help=workloads.PACKED_CIFAR10)
    parser.add_argument("--cifar100", type=Path, metavar="FILE", help="an .npz file, as for data.name=npz")
    parser.add_argument("--features", type=Path, metavar="FILE", help=feature_files.HELP)
    parser.add_argument("--methods", nargs="+", default=["relabel", "cross_entropy"])
    parser.add_argument("--cases", nargs="+", help="default: all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args, overrides = parser.parse_known_args()
    runtime.configure()
    print(f"| Case | Method | {' | '.join(_COLUMNS)} | Seconds |\n" + "|---" * (len(_COLUMNS) + 3) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in _iterate_cases(args, Path(scratch)):
            if args.cases and name not in args.cases:
                continue
            for method in args.methods:
                runs = [_run_case(case, method, seed, overrides) for seed in args.seeds]
                cells = [_format_percentages(runs, key) for key in _COLUMNS.values()]
                seconds = ", ".join(f"{run['seconds']:.0f}" for run in runs)
                print(f"| {name} | {method} | {' | '.join(cells)} | {seconds} |", flush=True)
    print(describe_hardware())
