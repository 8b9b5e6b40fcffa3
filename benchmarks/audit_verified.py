"""The part of `benchmarks audit` that runs on human-verified label errors.

The data come from github.com/cleanlab/label-errors (Northcutt et al. 2021): out-of-sample probabilities for test sets,
and five crowd workers' votes on every cleanlab candidate. A label with fewer than three votes is an error.
"""

import json
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks.timing import print_header, print_row
from ec_jax import find_label_errors

TEST_SETS = "cifar10", "20news", "mnist"


def list_files(test_set: str) -> tuple[str, str, str]:
    """Returns the paths, within that repository, of the probabilities, labels and votes of `test_set`."""
    return (
        f"cross_validated_predicted_probabilities/{test_set}_test_set_pyx.npy",
        f"original_test_labels/{test_set}_test_set_original_labels.npy",
        f"mturk/{test_set}_mturk.json",
    )


def print_quality(directory: Path) -> None:
    """Prints a row for every test set."""
    from cleanlab.filter import find_label_issues

    print_header(
        "Set", "Errors", "Estimated", "Found / flagged", "cleanlab", "Average precision", "By the label's probability"
    )
    for test_set in TEST_SETS:
        probabilities_path, labels_path, votes_path = (directory / name for name in list_files(test_set))
        probabilities = np.load(probabilities_path)
        labels = np.load(labels_path).astype(int)
        error_ids = [record["id"] for record in json.loads(votes_path.read_text()) if record["mturk"]["given"] < 3]
        is_wrong = np.isin(np.arange(len(labels)), error_ids)
        result = find_label_errors(labels=labels, pred_probs=probabilities)
        flag_sets = result.flagged, find_label_issues(labels, probabilities, n_jobs=1)
        rankings = result.score, -probabilities[np.arange(len(labels)), labels]
        print_row(
            test_set,
            f"{is_wrong.sum()} ({is_wrong.mean():.2%})",
            "{:.2%} ({:.2%} to {:.2%})".format(result.noise_rate, *result.noise_range),
            *(f"{(flags & is_wrong).sum()} / {flags.sum()}" for flags in flag_sets),
            *(f"{average_precision_score(is_wrong, scores):.3f}" for scores in rankings),
        )
