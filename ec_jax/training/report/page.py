"""A run's `report.html`, which runs no script."""

from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from ec_jax.config import flatten_settings
from ec_jax.data.task import Task
from ec_jax.runtime import pages
from ec_jax.training.evaluation import Evaluation
from ec_jax.training.state import RunState

_MAX_CUT = 300
_MAX_REJECTED = 60
_THUMBNAIL_SIZE = 96
_CURVES = {
    "validation_accuracy": "Agreement with validation labels",
    "train_loss": "Training loss",
    "num_learned": "Examples learned",
    "num_kept": "Examples kept",
}
_REASONS = {
    "score": "their labels are more likely wrong than right",
    "trust": "their losses were like those of wrong labels",
    "entry": "a linear model on the network's features fitted their labels badly",
    "learning_time": "the network learned them late or never",
    "early_loss": "their losses were the largest early in training",
    "loss": "their losses were the largest",
    "vog": "their gradients varied most in training",
}
"""Why a selector rejects examples, by the column in which it records its evidence."""
_ROUND_COLUMNS = {
    "epochs": "Epochs",
    "num_examples": "Examples",
    "num_removed": "Removed",
    "num_cut": "Of those, cut",
    "num_cut_mislabelled": "Cut and wrong",
    "num_kept": "Kept",
    "kept_noise_rate": "Wrong labels left",
}


def _build_rounds_table(summary: dict[str, Any]) -> dict[str, list[Any]]:
    """Returns the table of rounds by column header, without the columns that this run cannot fill."""
    rounds = [row | {"num_removed": max(0, row["num_examples"] - row["num_kept"])} for row in summary["rounds"]]
    has_cuts = any(row["num_cut"] for row in rounds)
    columns = {key: [row[key] for row in rounds] for key in _ROUND_COLUMNS if has_cuts or "cut" not in key}
    return {_ROUND_COLUMNS[key]: cells for key, cells in columns.items() if any(cell is not None for cell in cells)}


def _build_gallery(task: Task, run: RunState, evaluation: Evaluation, mask: np.ndarray, limit: int) -> dict[str, Any]:
    """Returns cards for the `limit` examples in `mask` with the highest score or, without scores, the highest loss."""
    indices = np.flatnonzero(mask)
    scores = run.columns.get("score", evaluation.loss)
    shown = indices[np.lexsort((-evaluation.loss[indices], -scores[indices]))[:limit]]
    suggested = run.columns.get("suggested_label", evaluation.prediction)
    cards = [
        {
            "id": task.train.ids[index],
            "thumbnail": pages.encode_data_url(pixels, _THUMBNAIL_SIZE) if task.preprocessing.for_images else None,
            "given": task.class_names[task.train.labels[index]],
            "predicted": task.class_names[suggested[index]],
            "score": run.columns["score"][index] if "score" in run.columns else None,
            "true": None if task.true_labels is None else task.get_class_name(task.true_labels[index]),
            "round": run.removed_in[index],
        }
        for index, pixels in zip(shown, task.train.inputs[shown], strict=True)
    ]
    return {"total": len(indices), "cards": cards}


def write_report(
    path: Path, config: ConfigDict, summary: dict[str, Any], task: Task, run: RunState, evaluation: Evaluation
) -> None:
    """Writes the report of a finished run."""
    from ec_jax.runtime import charts  # Matplotlib takes half a second to import.

    histogram = None
    if "learning_time" in run.columns:
        in_second_group = run.removed_in > 0 if task.wrong is None else task.wrong
        first, second = ("kept", "removed") if task.wrong is None else ("right label", "wrong label")
        groups = {first: ~task.validation & ~in_second_group, second: ~task.validation & in_second_group}
        num_epochs = summary["rounds"][0]["epochs"]
        histogram = charts.render_svg(charts.plot_learning_times, run.columns["learning_time"], num_epochs, groups)
    reasons = (text for column, text in _REASONS.items() if column in run.columns)
    pages.write_page(
        path,
        "training/report/page.html",
        summary=summary,
        dataset=config.data.name,
        description=task.description,
        settings=flatten_settings(config),
        curves=[
            charts.render_svg(charts.plot_metric, run.metrics, key, title)
            for key, title in _CURVES.items()
            if any(key in record for record in run.metrics)
        ],
        rounds=_build_rounds_table(summary),
        reason=next(reasons, "the method did not trust them"),
        histogram=histogram,
        cut=_build_gallery(task, run, evaluation, run.get_mark("cut"), _MAX_CUT),
        rejected=_build_gallery(task, run, evaluation, (run.removed_in > 0) & ~run.get_mark("cut"), _MAX_REJECTED),
    )
