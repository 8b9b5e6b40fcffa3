"""Runs cleanlab, and times it against `find_label_errors`, for `benchmarks audit`.

cleanlab gets five-fold probabilities from scikit-learn. Its time is that of its fastest thread and process setting.
"""

import functools
import subprocess
import sys
import tempfile
import warnings
from typing import Any

import numpy as np

from benchmarks.timing import time_interleaved

# These are source code, so that the same program runs in this process and, for the cold time, in a new one.
LOGISTIC = "from sklearn.linear_model import LogisticRegression\nmodel = LogisticRegression(max_iter=200)"
BOOSTING = "from sklearn.ensemble import HistGradientBoostingClassifier\nmodel = HistGradientBoostingClassifier()"

_EC_JAX = "import ec_jax; flagged = ec_jax.find_label_errors(features, labels).flagged"
_CLEANLAB = """{model}
from cleanlab.filter import find_label_issues
from sklearn.model_selection import cross_val_predict
from threadpoolctl import threadpool_limits
with threadpool_limits({threads}):
    probabilities = cross_val_predict(model, features, labels, cv=5, method="predict_proba", n_jobs={jobs})
flagged = find_label_issues(labels, probabilities, n_jobs=1)"""


def _execute_program(program: str, features: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Returns the global variables of `program` after it has run."""
    namespace = {"features": features, "labels": labels}
    with warnings.catch_warnings(action="ignore"):
        exec(program, namespace)
    return namespace


def run_cleanlab(model: str, features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns cleanlab's flags and the out-of-fold probabilities of `model`, which is `LOGISTIC` or `BOOSTING`."""
    namespace = _execute_program(_CLEANLAB.format(model=model, threads=1, jobs=1), features, labels)
    return namespace["flagged"], namespace["probabilities"]


def compute_f1(flagged: np.ndarray, is_wrong: np.ndarray) -> float:
    """Returns the F1 score of `flagged` or, if no label is wrong, the flagged fraction."""
    if not is_wrong.any():
        return flagged.mean()
    return 2 * (flagged & is_wrong).sum() / (flagged.sum() + is_wrong.sum())


def print_times(name: str, model: str, features: np.ndarray, labels: np.ndarray, repeats: int) -> None:
    """Prints the median times of both tools, warm and in a new process."""
    settings: list[tuple[int | None, int]] = [(1, 1), (1, -1)]
    if model == BOOSTING:  # Threads only slow logistic regression down.
        settings.append((None, 1))
    programs = _EC_JAX, *(_CLEANLAB.format(model=model, threads=threads, jobs=jobs) for threads, jobs in settings)
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, features=features, labels=labels)
        preamble = f"import numpy; globals().update(numpy.load({file.name!r}))\n"
        runners = {
            "warm": lambda program: _execute_program(program, features, labels)["flagged"],
            "in a new process": lambda program: subprocess.check_call([sys.executable, "-c", preamble + program]),
        }
        for mode, run_program in runners.items():
            functions = {program: functools.partial(run_program, program) for program in programs}
            seconds, *cleanlab_times = (timing.median for timing in time_interleaved(functions, repeats).values())
            baseline = min(cleanlab_times)
            print(f"{name}, {mode}: {seconds:.2f} s, cleanlab {baseline:.2f} s, {baseline / seconds:.1f}x", flush=True)
