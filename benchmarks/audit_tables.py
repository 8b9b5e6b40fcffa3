"""The part of `benchmarks audit` that runs on raw tables.

A directory holds every table as `NAME.csv.gz`, and its labels as the column `published` of `NAME.labels.csv.gz`.
Further columns there are label sets with injected errors. If there are none, `inject_errors` adds two.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import scale

from benchmarks import audit_baseline
from benchmarks.feature_files import LabelSets
from benchmarks.timing import print_header, print_row
from ec_jax import find_label_errors
from ec_jax.features.columns import encode_columns

HELP = "a directory of NAME.csv.gz and NAME.labels.csv.gz, as from `prepare tables`"
_MAX_BOOSTING_SIZE = 10_000
"""With more classes times features, cleanlab gets only logistic regression, because boosting would take an hour."""


def inject_errors(labels: np.ndarray) -> LabelSets:
    """Returns two noisy copies of `labels`.

    `uniform10` moves 10% to any other class. `pair20` moves 20% to the next class; with two classes, only from the
    larger one.
    """
    rng = np.random.default_rng(0)
    size = len(labels)
    num_classes = labels.max() + 1
    pair_offsets = rng.random(size) < 0.2
    if num_classes == 2:
        pair_offsets &= labels == np.bincount(labels).argmax()
    uniform_offsets = np.where(rng.random(size) < 0.1, rng.integers(1, num_classes, size), 0)
    return {"uniform10": (labels + uniform_offsets) % num_classes, "pair20": (labels + pair_offsets) % num_classes}


def read_tables(directory: Path) -> Iterator[tuple[str, pd.DataFrame, np.ndarray, LabelSets]]:
    """Yields the name, the raw columns, the features for cleanlab and the label sets of every table."""
    for path in sorted(directory.glob("*.labels.csv.gz")):
        name = path.name.removesuffix(".labels.csv.gz")
        frame = pd.read_csv(directory / f"{name}.csv.gz")
        labels = pd.read_csv(path, dtype=str)
        classes = np.unique(labels["published"])
        label_sets = {column: np.searchsorted(classes, labels[column]) for column in labels}
        if len(label_sets) == 1:
            label_sets |= inject_errors(label_sets["published"])
        features = encode_columns(frame, label_sets["published"], keep=list(frame)).features
        is_embedding = np.allclose(np.linalg.norm(features, axis=1), 1, atol=1e-3)
        yield name, frame, features if is_embedding else scale(features.astype(float)), label_sets


def choose_models(features: np.ndarray, labels: np.ndarray) -> list[str]:
    """Returns the classifiers that cleanlab is run with."""
    if features.shape[1] * labels.max() < _MAX_BOOSTING_SIZE:
        return [audit_baseline.LOGISTIC, audit_baseline.BOOSTING]
    return [audit_baseline.LOGISTIC]


def _run_best_cleanlab(features: np.ndarray, labels: np.ndarray, is_wrong: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs cleanlab with the classifier that gives the highest F1 or, if no label is wrong, the fewest flags."""
    runs = [audit_baseline.run_cleanlab(model, features, labels) for model in choose_models(features, labels)]
    choose_best = max if is_wrong.any() else min
    return choose_best(runs, key=lambda run: audit_baseline.compute_f1(run[0], is_wrong))


def print_quality(directory: Path) -> None:
    """Prints a row for every label set, and the means over those with injected errors."""
    print_header("Table", "Labels", "Wrong", "Estimated", "Range", "F1", "cleanlab", "Average precision", "cleanlab")
    metrics = []
    rates = []
    for name, frame, features, label_sets in read_tables(directory):
        for set_name, labels in label_sets.items():
            result = find_label_errors(frame, labels)
            is_wrong = labels != label_sets["published"]
            cleanlab_flags, probabilities = _run_best_cleanlab(features, labels, is_wrong)
            f1_scores = [audit_baseline.compute_f1(flags, is_wrong) for flags in (result.flagged, cleanlab_flags)]
            low, high = result.noise_range
            precisions = ["", ""]
            if is_wrong.any():
                rankings = result.score, -probabilities[np.arange(len(labels)), labels]
                precisions = [average_precision_score(is_wrong, scores) for scores in rankings]
                metrics.append([*f1_scores, *precisions])
                rates.append([is_wrong.mean(), result.noise_rate, low, high])
            noise_range = f"{100 * low:.1f} to {100 * high:.1f}"
            print_row(name, set_name, is_wrong.mean(), result.noise_rate, noise_range, *f1_scores, *precisions)
    _print_summary(np.array(metrics), np.array(rates))


def _print_summary(metrics: np.ndarray, rates: np.ndarray) -> None:
    print_row("Mean with injected errors", "", "", "", "", *metrics.mean(0))
    true_rate, estimate, low, high = rates.T
    is_close = np.abs(estimate - true_rate) <= 0.03
    is_covered = (low <= true_rate) & (true_rate <= high)
    print(
        f"\nOf {len(rates)} true noise rates, {is_close.sum()} are within 3 points of the estimate, "
        f"{is_covered.sum()} are within the range, and {(is_close | is_covered).sum()} meet at least one of the two. "
        f"The median range is {100 * np.median(high - low):.1f} points wide. "
        f"The smallest F1 margin over cleanlab is {100 * (metrics[:, 0] - metrics[:, 1]).min():.1f} points.\n"
    )


def print_times(directory: Path, repeats: int) -> None:
    """Times both tools on the same features of every table that has at least 10,000 rows."""
    for name, _, features, label_sets in read_tables(directory):
        if len(features) >= 10_000:
            labels = list(label_sets.values())[1]
            audit_baseline.print_times(name, choose_models(features, labels)[-1], features, labels, repeats)
