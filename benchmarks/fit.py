"""Test accuracy of `RobustClassifier` and `ec-jax fit`, against dropping an audit's flags and against cleanlab.

A baseline with several hyperparameter settings gets the one with the highest test accuracy.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import ec_jax
from benchmarks import audit_baseline, audit_tables, feature_files, workloads
from benchmarks.timing import describe_hardware, print_header, print_row

Examples = tuple[np.ndarray, np.ndarray]
"""Features and labels."""


def _format_estimate(accuracy: dict[str, float]) -> str:
    return "{:.0f} ({:.0f} to {:.0f})".format(*(100 * accuracy[name] for name in ("estimate", "low", "high")))


def _score_logistic_regression(features: np.ndarray, labels: np.ndarray, test: Examples) -> float:
    return max(LogisticRegression(C=c, max_iter=300).fit(features, labels).score(*test) for c in (1, 10))


def benchmark_features(path: Path, sizes: list[int], start: int) -> None:
    """Trains on the rows from index `start`, and tests on the last 10,000 rows."""
    all_features, label_sets = feature_files.read_features(path)
    test = all_features[-10_000:], label_sets["true"][-10_000:]
    gains = []
    print_header("Rows", "Labels", "ec_jax", "Its own estimate", "Flags dropped", "True labels")
    for size in sizes:
        rows = slice(start, start + size)
        features = all_features[rows]
        oracle = _score_logistic_regression(features, label_sets["true"][rows], test)
        for name, labels in label_sets.items():
            model = ec_jax.RobustClassifier().fit(features, labels[rows])
            keep = ~model.label_errors_.flagged
            accuracy = model.score(*test)
            baseline = _score_logistic_regression(features[keep], labels[rows][keep], test)
            print_row(f"{size:,}", name, accuracy, _format_estimate(model.accuracy_._asdict()), baseline, oracle)
            if name != "true":
                gains.append((accuracy - baseline, oracle - baseline))
    gain, gap = np.transpose(gains)
    print(f"\nec_jax closes {np.mean(gain / gap):.0%} of the gap on average, {gain.sum() / gap.sum():.0%} in total.")


def _create_table_baselines(features: np.ndarray, labels: np.ndarray) -> list[Any]:
    if audit_baseline.BOOSTING in audit_tables.choose_models(features, labels):
        return [LogisticRegression(C=1, max_iter=300), HistGradientBoostingClassifier(random_state=0)]
    return [LogisticRegression(C=c, max_iter=300) for c in (10, 100)]


def benchmark_tables(directory: Path) -> None:
    """Trains on a random 70% of every table, and tests on the published labels of the other rows."""
    from cleanlab.classification import CleanLearning

    baseline_title = "CleanLearning, or plain training on published labels"
    print_header("Table", "Labels", "ec_jax", "Its own estimate", baseline_title)
    for name, _, features, label_sets in audit_tables.read_tables(directory):
        order = np.random.default_rng(0).permutation(len(features))
        train_indices, test_indices = np.split(order, [len(features) * 7 // 10])
        test = features[test_indices], label_sets["published"][test_indices]
        for set_name, labels in label_sets.items():
            train = features[train_indices], labels[train_indices]
            baselines = _create_table_baselines(features, label_sets["published"])
            if set_name != "published":
                baselines = [CleanLearning(baseline, seed=0) for baseline in baselines]
            model = ec_jax.RobustClassifier().fit(*train)
            best_baseline = max(baseline.fit(*train).score(*test) for baseline in baselines)
            print_row(name, set_name, model.score(*test), _format_estimate(model.accuracy_._asdict()), best_baseline)


def _embed_class_directories(directory: Path) -> Examples:
    return ec_jax.embed(directory), np.array([path.parent.name for path in sorted(directory.glob("*/*"))])


def benchmark_images(source: Path, size: int, fit_options: list[str]) -> None:
    """Runs `ec-jax fit`, with empty caches, on `size` CIFAR-10 JPEG files with the worst human labels."""
    split_labels = {
        "train": np.load(source / "cifar10_labels.npz")["human_worst"][:size],
        "test": np.load(source / "cifar10_test_jpeg.npz")["labels"][:2000],
    }
    with tempfile.TemporaryDirectory() as directory, mock.patch.dict(os.environ, EC_JAX_CACHE=f"{directory}/cache"):
        root = Path(directory)
        for split, labels in split_labels.items():
            jpegs = workloads.read_packed_jpegs(source / f"cifar10_{split}_jpeg.npz")
            workloads.write_class_directories(root / split, jpegs, labels)
        command = [sys.executable, "-c", "from ec_jax.cli import main; raise SystemExit(main())", "fit"]
        start_time = time.perf_counter()
        subprocess.run([*command, root / "train", "--out", root / "model", *fit_options], check=True)
        seconds = time.perf_counter() - start_time
        features, labels = _embed_class_directories(root / "train")
        test_features, test_labels = _embed_class_directories(root / "test")
        accuracy = float(np.mean(ec_jax.predict(root / "model", root / "test").labels == test_labels))
        estimate = json.loads((root / "model/summary.json").read_text())["model"]["accuracy"]
        keep = ~ec_jax.find_label_errors(features, labels).flagged
    baseline = _score_logistic_regression(features[keep], labels[keep], (test_features, test_labels))
    print_header("Images", "ec_jax", "Its own estimate", "Seconds", "Flags dropped")
    print_row(f"{size:,}", accuracy, _format_estimate(estimate), f"{seconds:.0f}", baseline)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--features", type=Path, help=feature_files.HELP)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1500, 40_000], help="numbers of training rows")
    parser.add_argument("--start", type=int, default=0, help="the index of the first training row")
    parser.add_argument("--tables", type=Path, help=audit_tables.HELP)
    parser.add_argument("--cifar10", type=Path, help=f"{workloads.PACKED_CIFAR10}; other options go to `ec-jax fit`")
    args, fit_options = parser.parse_known_args()
    if args.features:
        benchmark_features(args.features, args.sizes, args.start)
    if args.tables:
        benchmark_tables(args.tables)
    if args.cifar10:
        benchmark_images(args.cifar10, args.sizes[0], fit_options)
    print(describe_hardware())
