"""`find_label_errors` against cleanlab on features, raw tables and verified errors; and the coverage of `verify`.

On features, cleanlab uses logistic regression, and the harder cases are derived from the same file. The 100 classes
are pairs of classes: an example is the sum of two examples' features, one of them rotated, and its human label is the
pair of their labels. On tables, cleanlab uses the better of logistic regression and boosting.
"""

import argparse
import collections
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import audit_baseline, audit_tables, audit_verified, feature_files
from benchmarks.feature_files import LabelSets, add_noise
from benchmarks.timing import describe_hardware, print_header, print_row
from ec_jax import find_label_errors
from ec_jax.audit.verification import compute_upper_bound

Case = tuple[str, np.ndarray, np.ndarray, np.ndarray]
"""A name, features, given labels and true labels. The results of cases with the same name are averaged."""


def _sample_long_tail(labels: np.ndarray, head_fraction: float, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Returns the indices of a subset whose class sizes decay geometrically by `ratio` overall."""
    num_classes = int(labels.max()) + 1
    draws = rng.random(len(labels))
    ranks = rng.permutation(num_classes)[labels] / (num_classes - 1)
    return np.flatnonzero(draws < head_fraction * ratio**ranks)


def _generate_cases(features: np.ndarray, label_sets: LabelSets) -> Iterator[Case]:
    rng = np.random.default_rng(7)
    true_labels = label_sets["true"]
    size, width = features.shape
    num_classes = int(true_labels.max()) + 1
    noisy_names = [name for name in label_sets if name.startswith("human") or name == "symmetric40"]
    for name, labels in label_sets.items():
        yield name, features, labels, true_labels
    indices = _sample_long_tail(true_labels, 0.6, 0.02, rng)
    for name in noisy_names:
        yield f"long tail, 50 to 1: {name}", features[indices], label_sets[name][indices], true_labels[indices]
    if num_classes <= 10:
        for name in noisy_names:
            for indices in rng.choice(size, (5, 400), replace=False):
                yield f"400 rows: {name}", features[indices], label_sets[name][indices], true_labels[indices]
    first, second = rng.choice(size, (2, min(10_000, size // 2)), replace=False)
    rotation = np.linalg.qr(rng.standard_normal((width, width)))[0].astype(np.float32)
    for _ in range(3):
        indices = _sample_long_tail(true_labels, 1.0, 0.01, rng)
        labels = add_noise(true_labels[indices], "symmetric", 8)
        yield "long tail, 100 to 1: symmetric8", features[indices], labels, true_labels[indices]
    if num_classes <= 10:
        summed = features[first] + features[second] @ rotation
        paired = {name: num_classes * labels[first] + labels[second] for name, labels in label_sets.items()}
        paired["symmetric40"] = add_noise(paired["true"], "symmetric", 40)
        for name in "true", *noisy_names:
            yield f"{num_classes**2} classes: {name}", summed, paired[name], paired["true"]


def _print_quality(features: np.ndarray, label_sets: LabelSets) -> None:
    results = collections.defaultdict(list)
    for name, case_features, labels, true_labels in _generate_cases(features, label_sets):
        result = find_label_errors(case_features, labels)
        is_wrong = labels != true_labels
        classes, codes = np.unique(labels, return_inverse=True)
        cleanlab_flags, probabilities = audit_baseline.run_cleanlab(audit_baseline.LOGISTIC, case_features, codes)
        flag_sets = result.flagged, cleanlab_flags, classes[probabilities.argmax(1)] != labels
        f1_scores = [audit_baseline.compute_f1(flags, is_wrong) for flags in flag_sets]
        results[name].append([is_wrong.mean(), result.noise_rate, *result.noise_range, *f1_scores])
    print_header("Labels", "Wrong", "Estimated", "Range", "F1", "cleanlab", "Prediction ≠ label")
    for name, values in results.items():
        rate, estimate, low, high, *f1_scores = np.mean(values, 0)
        print_row(name, rate, estimate, f"{100 * low:.1f} to {100 * high:.1f}", *f1_scores)


def _describe_coverage(features: np.ndarray, labels: np.ndarray, true_labels: np.ndarray) -> str:
    """Simulates `verify` on samples of 200 unflagged labels, and says how often its 95% bound holds."""
    result = find_label_errors(features, labels)
    rng = np.random.default_rng(0)
    is_wrong = (labels != true_labels)[~result.flagged]
    compute_bound = functools.cache(lambda error_count: compute_upper_bound(error_count, 200, len(is_wrong), 0.95))
    bounds = np.array([compute_bound(int(rng.choice(is_wrong, 200, replace=False).sum())) for _ in range(5000)])
    return (
        f"{is_wrong.mean():.1%} of the unflagged labels are wrong, and their scores predict "
        f"{result.score[~result.flagged].mean():.1%}. The 95% bound from 200 labels holds in "
        f"{np.mean(bounds >= is_wrong.sum()):.1%} of 5,000 samples; its median is "
        f"{np.median(bounds) / len(is_wrong):.1%}."
    )


def _benchmark_features(path: Path, repeats: int, *, with_quality: bool) -> None:
    features, label_sets = feature_files.read_features(path)
    if repeats:
        labels = label_sets.get("human_aggregate", label_sets["true"])
        for size in len(features), len(features) // 10, 400:
            name = f"{size:,} rows"
            audit_baseline.print_times(name, audit_baseline.LOGISTIC, features[:size], labels[:size], repeats)
    if with_quality:
        for name, labels in label_sets.items():
            if name.startswith("human"):
                print(f"{name}: {_describe_coverage(features, labels, label_sets['true'])}")
        _print_quality(features, label_sets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help=feature_files.HELP)
    parser.add_argument("--tables", type=Path, metavar="DIR", help=audit_tables.HELP)
    parser.add_argument("--verified", type=Path, metavar="DIR", help="label-errors/, from `prepare label-errors`")
    parser.add_argument("--repeats", type=int, default=5, help="timed calls per case, or 0 to skip timing")
    parser.add_argument("--only-times", action="store_true", help="skip the quality tables")
    args = parser.parse_args()
    if not (args.data or args.tables or args.verified):
        parser.error("pass at least one of data, --tables and --verified")
    print(f"{describe_hardware()}\nIn percent. Where no label is wrong, the flagged fraction replaces F1.")
    if args.data:
        _benchmark_features(args.data, args.repeats, with_quality=not args.only_times)
    if args.tables and args.repeats:
        audit_tables.print_times(args.tables, args.repeats)
    if args.tables and not args.only_times:
        audit_tables.print_quality(args.tables)
    if args.verified and not args.only_times:
        audit_verified.print_quality(args.verified)
