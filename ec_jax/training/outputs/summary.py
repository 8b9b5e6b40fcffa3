"""`summary.json`, `timing.json` and `examples.csv`. True labels are compared with the selection only here."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from ec_jax.data.labels import UNSEEN
from ec_jax.data.task import Task
from ec_jax.runtime.files import write_csv
from ec_jax.training.evaluation import Evaluation
from ec_jax.training.state import RunState

_ROWS_PER_BLOCK = 65_536
_MAX_CONFUSIONS = 100
_MIN_RELIABLE_ACCURACY = 0.85
"""A model that agrees with fewer of the validation labels makes enough mistakes to hide many wrong labels."""


def summarise_run(
    config: ConfigDict, task: Task, run: RunState, evaluation: Evaluation, tests: dict[str, Evaluation]
) -> dict[str, Any]:
    """Returns the contents of `summary.json`. `evaluation` is that of the final model on every training example."""
    is_train = ~task.validation
    keep = is_train & (run.removed_in == 0)

    def compute_noise_rate(mask: np.ndarray) -> float | None:
        return None if task.wrong is None else float(task.wrong[mask].mean())

    def summarise_round(number: int, record: dict[str, Any]) -> dict[str, Any]:
        cut = run.get_mark("cut") & (run.removed_in == number)
        kept = keep | (run.removed_in > number)
        return record | {
            "num_cut": int(record.get("num_cut", 0)),
            "num_cut_mislabelled": None if task.wrong is None else int(task.wrong[cut].sum()),
            # If a later round restored examples, what this one kept is no longer known.
            "kept_noise_rate": compute_noise_rate(kept) if kept.sum() == record["num_kept"] else None,
        }

    sizes, kept = (np.bincount(task.train.labels[mask], minlength=task.num_classes) for mask in (is_train, keep))
    selections = [record for record in run.stages if "num_kept" in record]
    return {
        "method": config.method.name,
        "test_accuracy": next((test.accuracy for test in tests.values()), None),
        "tests": {name: {"top1": test.accuracy, "top5": test.top5_accuracy} for name, test in tests.items()},
        "validation_accuracy": run.stages[-1]["validation_accuracy"],
        "delivered_epoch": run.stages[-1]["best_epoch"],
        "num_train": int(is_train.sum()),
        "num_validation": int(task.validation.sum()),
        "num_unreadable": len(task.unreadable),
        "num_kept": int(keep.sum()),
        "assumed_noise_rate": run.noise_rate,
        "noise_range": run.stages[-1].get("noise_range"),
        "noise_rate_estimated": run.noise_rate != task.noise_rate,
        "train_noise_rate": compute_noise_rate(is_train),
        "kept_noise_rate": compute_noise_rate(keep),
        "rounds": [summarise_round(number, record) for number, record in enumerate(selections, 1)],
        "classes": [
            {"name": name, "num_train": int(size), "num_kept": int(count)}
            for name, size, count in zip(task.class_names, sizes, kept, strict=True)
        ],
        "confusions": _count_confusions(task, run, is_train & ~keep),
        "warnings": _collect_warnings(task, run, evaluation),
    }


def _collect_warnings(task: Task, run: RunState, evaluation: Evaluation) -> list[str]:
    is_train = ~task.validation
    keeps_nearly_all = (run.removed_in[is_train] == 0).sum() >= 0.99 * is_train.sum()
    accuracy = run.stages[-1]["validation_accuracy"]
    warnings = list(task.warnings)
    if not Evaluation(*(values[task.validation] for values in evaluation)).beats_random_baseline:
        warnings.append(
            "On the validation labels the model does no better than a random guess, so right and wrong labels "
            "could not be told apart. The labels may be random, the training too short or the validation set too small."
        )
    elif run.noise_rate == 0 and task.noise_rate != 0 and keeps_nearly_all and accuracy < _MIN_RELIABLE_ACCURACY:
        warnings.append(
            f"The estimated noise rate is 0. But a model that agrees with only {accuracy:.0%} of the validation "
            "labels cannot rule wrong ones out. Try `ec-jax audit`, or state noise.assumed_rate."
        )
    if uncontrolled := run.metrics[-1].get("num_uncontrolled"):
        warnings.append(
            f"In some classes no threshold met method.q, so {uncontrolled:,} of the kept examples are SPR's half "
            "of their class, and the false-selection rate says nothing about them."
        )
    return warnings


def summarise_timing(run: RunState) -> dict[str, float]:
    """Returns the contents of `timing.json`."""
    epochs = sum(record["seconds"] for record in run.metrics)
    waited = sum(record.get("seconds_waiting_for_input", 0) for record in run.metrics)
    timing = {"epochs": epochs, "selection": run.selection_seconds, "share_waiting_for_input": waited / (epochs or 1)}
    return {name: round(value, 3) for name, value in timing.items()}


def _count_confusions(task: Task, run: RunState, rejected: np.ndarray) -> list[dict[str, Any]]:
    """Returns the most frequent pairs of a rejected label and its suggested label, if the method suggests any."""
    if "suggested_label" not in run.columns:
        return []
    pairs = zip(task.train.labels[rejected].tolist(), run.columns["suggested_label"][rejected].tolist(), strict=True)
    return [
        {"given": task.class_names[given], "suggested": task.class_names[suggested], "size": size}
        for (given, suggested), size in collections.Counter(sorted(pairs)).most_common(_MAX_CONFUSIONS)
    ]


def write_examples(path: Path, task: Task, run: RunState, evaluation: Evaluation) -> None:
    """Writes one row for each training example, in the data's order."""
    names = np.array([task.get_class_name(k) for k in (*range(task.num_classes), UNSEEN)], dtype=object)
    cut = run.get_mark("cut")

    def iterate_columns(indices: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        removed_in = run.removed_in[indices]
        yield "id", task.train.ids[indices]
        yield "given_label", names[task.train.labels[indices]]
        yield "keep", np.where(removed_in == 0, "true", "false")
        yield "removed_in_round", np.where(removed_in == 0, "", removed_in.astype(str))
        yield "cut", np.where(cut[indices], "true", "false")
        yield "predicted_label", names[evaluation.prediction[indices]]
        for name, values in {"confidence": evaluation.confidence, **dict(sorted(run.columns.items()))}.items():
            if name.endswith("_label"):
                yield name, names[values[indices]]
            else:
                yield name, values[indices].astype(float).round(4) if values.dtype.kind == "f" else values[indices]
        if task.true_labels is not None:
            yield "true_label", names[task.true_labels[indices]]

    def iterate_rows(indices: np.ndarray) -> Iterator[tuple[object, ...]]:
        for start in range(0, len(indices), _ROWS_PER_BLOCK):
            columns = iterate_columns(indices[start : start + _ROWS_PER_BLOCK])
            yield from zip(*(values.tolist() for _, values in columns), strict=True)

    train_indices = np.flatnonzero(~task.validation)
    write_csv(path, [name for name, _ in iterate_columns(train_indices[:1])], iterate_rows(train_indices))
