"""Counts how often the recovery theorem's conditions hold in few-shot episodes, and ICI's accuracy gain when they do.

This is the experiment in Wang et al. 2021. The conditions are evaluated for ICI's first regularisation path, on the
pseudo-labels of a classifier fitted to the support set only.
"""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from ec_jax import fewshot, selection
from ec_jax.fewshot import embedding
from ec_jax.runtime import charts, files
from ec_jax.selection.arrays import use_highest_precision
from ec_jax.training import episodes

# The groups partition the episodes. In the last, which the paper does not have, the conditions are vacuous.
GROUPS = ("None", "C1", "C1 and C2", "All", "No wrong pseudo-label")
# The paper's numbers of improved episodes and of all episodes, for one shot.
_PUBLISHED_COUNTS = {"C1": (424, 793), "C1 and C2": (1035, 1164), "All": (40, 43)}
_NUM_DIMENSIONS = 5

Record = dict[str, Any]


@functools.partial(jax.jit, static_argnums=(0, 1))
@use_highest_precision
def _assign_groups(ways: int, reduction: str, points: Array, labels: Array, true_labels: Array) -> Array:
    """Returns each episode's index in `GROUPS`."""

    def assign_group(episode: tuple[Array, Array, Array]) -> Array:
        points, labels, true_labels = episode
        points = embedding.normalise_rows(points)
        coordinates = embedding.reduce_dimensions(points @ points.T, reduction, _NUM_DIMENSIONS)
        conditions = selection.recovery_conditions(coordinates, labels, true_labels, ways)
        num_satisfied = sum(satisfied.astype(int) for satisfied in conditions[:3])
        return jnp.where((labels == true_labels).all(), len(GROUPS) - 1, num_satisfied)

    return jax.lax.map(assign_group, (points, labels, true_labels))


def _evaluate_batch(batch: episodes.Episodes, ways: int, reduction: str) -> np.ndarray:
    """Returns `[3, num_episodes]`: the group indices, and the accuracies before and after ICIR."""
    support_set = (batch.support, batch.support_labels)
    before = fewshot.support_only(*support_set, batch.queries, ways)
    after = fewshot.ici(*support_set, batch.queries, ways, unlabeled=batch.unlabeled, reduction=reduction)
    is_transductive = batch.unlabeled is None
    pool = batch.queries if batch.unlabeled is None else batch.unlabeled
    pseudo_labels = before if is_transductive else fewshot.support_only(*support_set, pool, ways)
    labels = np.hstack([batch.support_labels, pseudo_labels])
    true_labels = np.hstack([batch.support_labels, batch.query_labels if is_transductive else batch.unlabeled_labels])
    groups = _assign_groups(ways, reduction, np.hstack([batch.support, pool]), labels, true_labels)
    return np.stack([groups, batch.compute_accuracy(before), batch.compute_accuracy(after)])


def _summarize_group(before: np.ndarray, after: np.ndarray) -> Record:
    return {
        "episodes": len(before),
        "improved": int((after > before).sum()),
        "worsened": int((after < before).sum()),
        "accuracy_before": float(before.mean()) if len(before) else None,
        "accuracy_after": float(after.mean()) if len(after) else None,
    }


def _format_markdown(records: list[Record]) -> Iterator[str]:
    yield "| Shots | Conditions met | Episodes | Improved | Worsened | Accuracy before, % | After ICI | Published |"
    yield "|---" * 8 + "|"
    for record in records:
        count = record["episodes"]
        improved, total = _PUBLISHED_COUNTS.get(record["conditions"], (0, 0))
        cells = [str(record["shots"]), record["conditions"], f"{count:,}"]
        cells += [f"{record[key]:,} ({record[key] / count:.1%})" if count else "" for key in ("improved", "worsened")]
        cells += [f"{100 * record[key]:.1f}" if count else "" for key in ("accuracy_before", "accuracy_after")]
        cells += [f"{improved:,} of {total:,} ({improved / total:.1%})" if total and record["shots"] == 1 else ""]
        yield f"| {' | '.join(cells)} |"
    yield "\nPublished: the episodes that ICI improved, among the authors' own 2,000 (Wang et al. 2021)."


def _plot_outcomes(records: list[Record], figure: Figure) -> None:
    panels = figure.subplots(1, len(records) // len(GROUPS), sharey=True, squeeze=False)[0]
    for index, axes in enumerate(panels):
        rows = records[index * len(GROUPS) : (index + 1) * len(GROUPS)]
        improved, worsened, total = np.array([[row["improved"], row["worsened"], row["episodes"]] for row in rows]).T
        axes.barh(GROUPS, improved, label="improved")
        axes.barh(GROUPS, worsened, left=improved, label="worsened")
        axes.barh(GROUPS, total - improved - worsened, left=improved + worsened, color="lightgrey", label="unchanged")
        axes.set(title=f"{rows[0]['shots']}-shot", xlabel="episodes", ylim=(len(GROUPS) - 0.5, -0.5))
    panels[-1].legend()


def evaluate_conditions(config: ConfigDict, features: np.ndarray, labels: np.ndarray, directory: Path) -> Record:
    """Writes `conditions.md`, `.json` and `.png` into `directory`, and returns the contents of the JSON file."""
    records = []
    for shots in config.fewshot.shots:
        batches = episodes.iterate_episode_batches(config, features, labels, shots)
        outcomes = [_evaluate_batch(batch, config.fewshot.ways, config.fewshot.reduction) for batch in batches]
        groups, before, after = np.hstack(outcomes)[:, : config.fewshot.episodes]
        for index, name in enumerate(GROUPS):
            mask = groups == index
            records.append({"shots": shots, "conditions": name} | _summarize_group(before[mask], after[mask]))
    files.write_json(directory / "conditions.json", {"groups": records})
    with files.open_atomic(directory / "conditions.md") as file:
        file.write("\n".join(_format_markdown(records)) + "\n")
    with charts.save_figure(directory / "conditions.png") as figure:
        _plot_outcomes(records, figure)
    return {"groups": records}
