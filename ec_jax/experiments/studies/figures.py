"""Studies of when wrong labels are learned, and of their features and images (Yuan et al. 2025, Figures 1 to 4, 8)."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ec_jax.experiments.studies.runner import StudyRunner
from ec_jax.runtime import charts
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.sharding import fetch_examples
from ec_jax.runtime.streams import create_rng

_QUINTILE_NAMES = ("earliest", "second", "third", "fourth", "latest")
_MAX_POINTS = 2000
_IMAGES_PER_ROW = 12


def plot_learning_times(runner: StudyRunner, figure: Figure) -> dict[str, Any]:
    """Compares the epochs at which correct and wrong labels are first learned (Figure 1b)."""
    times = runner.baseline.learning_times
    groups = {"right label": runner.clean, "wrong label": runner.mislabelled}
    charts.plot_learning_times(figure, times, runner.num_epochs, groups)
    clean_median = np.median(times[runner.clean])
    return {
        "median_learning_time": {name: float(np.median(times[mask])) for name, mask in groups.items()},
        "never_learned": {name: float(np.mean(times[mask] > runner.num_epochs)) for name, mask in groups.items()},
        "wrong_labels_learned_by_the_median_right_one": float(np.mean(times[runner.mislabelled] <= clean_median)),
    }


def plot_accuracy_by_quintile(runner: StudyRunner, figure: Figure) -> dict[str, Any]:
    """Measures test accuracy after training on the correct labels plus one quintile at a time (Figures 1a and 2)."""
    if not runner.task.tests:
        raise UserError("The study harm needs a test split, but the data set has none.")
    curves = {
        name: runner.train_subset(f"right_labels_and_the_{name}_fifth", rows).test_accuracy
        for name, rows in zip(_QUINTILE_NAMES, runner.quintiles, strict=True)
    }
    curves["none"] = runner.train_subset("right_labels", None).test_accuracy
    curve_axes, final_axes = figure.subplots(1, 2)
    for name, curve in curves.items():
        curve_axes.plot(np.arange(1, runner.num_epochs + 1), 100 * curve, label=name)
        final_axes.plot(name, 100 * curve[-1], "o")
    curve_axes.set(title="Test accuracy, %, by the fifth of wrong labels added")
    curve_axes.legend(ncols=2)
    charts.format_epoch_axis(curve_axes, "epoch")
    final_axes.set(title="At the last epoch", xlabel="fifth, in learning order")
    return {"last_test_accuracy": {name: float(curve[-1]) for name, curve in curves.items()}}


def plot_relearning_curves(runner: StudyRunner, figure: Figure) -> dict[str, Any]:
    """Measures how fast a model pretrained on only the correct labels then learns each quintile (Figure 3)."""
    weights = runner.train_subset("right_labels", None).weights[runner.num_epochs]
    epochs = np.arange(1, runner.num_epochs + 1)
    axes = figure.subplots()
    medians = {}
    for name, rows in zip(_QUINTILE_NAMES, runner.quintiles, strict=True):
        times = runner.train_subset(f"the_{name}_fifth_after_right_labels", rows, weights).learning_times[rows]
        medians[name] = float(np.median(times))
        axes.plot(epochs, 100 * (times <= epochs[:, None]).mean(1), label=name)
    axes.set(title="Wrong labels learned, %, by a model that first saw only right ones")
    axes.legend(title="fifth, in the first model's order")
    charts.format_epoch_axis(axes, "epoch")
    return {"median_learning_time": medians}


def compute_distance_ratios(points: np.ndarray, given_labels: np.ndarray, true_labels: np.ndarray) -> np.ndarray:
    """Divides the distance to the given class's centroid by that to the true class's. Centroids use `true_labels`."""
    one_hot = np.eye(max(given_labels.max(), true_labels.max()) + 1)[true_labels]
    centroids = one_hot.T @ points / np.maximum(one_hot.sum(0), 1)[:, None]
    given_distances = np.linalg.norm(points - centroids[given_labels], axis=1)
    return given_distances / np.maximum(np.linalg.norm(points - centroids[true_labels], axis=1), 1e-12)


def _plot_ratio_histogram(axes: Axes, ratios: np.ndarray, groups: dict[str, np.ndarray]) -> None:
    for name, mask in groups.items():
        axes.hist(ratios[mask].clip(0.03, 30), np.geomspace(0.03, 30, 25).tolist(), alpha=0.6, label=name)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", title="Distance to given class / to true class")
    axes.set_xticks([0.1, 1, 10], ["0.1", "1", "10"])
    axes.legend()


def plot_feature_space(runner: StudyRunner, figure: Figure) -> dict[str, Any]:
    """Plots a t-SNE embedding and the distance ratios at each snapshot epoch."""
    from sklearn.manifold import TSNE

    candidates = np.flatnonzero((runner.mislabelled | runner.clean) & (runner.true_labels >= 0))
    rows = np.sort(create_rng(runner.seed, "study").permutation(candidates)[:_MAX_POINTS])
    loader = runner.context.loader.select_rows(rows)
    true_labels = runner.true_labels[rows]
    is_easy = np.isin(rows, runner.quintiles[0])
    groups = {"MEEs": is_easy, "other wrong labels": runner.mislabelled[rows] & ~is_easy}
    figure.set_size_inches(10.5, 3.1 * len(runner.snapshot_epochs))
    panels = figure.subplots(len(runner.snapshot_epochs), 3, squeeze=False)
    results = {}
    for epoch, (given_axes, true_axes, ratio_axes) in zip(runner.snapshot_epochs, panels, strict=True):
        weights = runner.steps.load_weights(runner.baseline.weights[epoch])
        scores = runner.steps.scorer.score_examples(weights, loader, np.arange(len(rows)), ("features",))
        features = fetch_examples(scores["features"], len(rows))
        points = TSNE(perplexity=min(30, len(rows) / 4), max_iter=500, random_state=runner.seed).fit_transform(features)
        for axes, name, labels in (given_axes, "given", loader.labels), (true_axes, "true", true_labels):
            axes.scatter(*points.T, c=labels % 10, s=4, cmap="tab10", vmin=-0.5, vmax=9.5, linewidths=0)
            axes.set(title=f"Epoch {epoch}, by {name} label", xticks=[], yticks=[])
        true_axes.scatter(*points[is_easy].T, c="black", marker="x", s=9, linewidths=0.6, label="MEEs")
        true_axes.legend()
        spaces = {"tsne": points, "features": features}
        ratios = {space: compute_distance_ratios(x, loader.labels, true_labels) for space, x in spaces.items()}
        _plot_ratio_histogram(ratio_axes, ratios["tsne"], groups)
        results[f"epoch {epoch}"] = {
            f"{name}, {space}": {"median_ratio": float(np.median(x[mask])), "below_1": float(np.mean(x[mask] < 1))}
            for space, x in ratios.items()
            for name, mask in groups.items()
            if mask.any()
        }
    return results


def plot_gallery(runner: StudyRunner, figure: Figure) -> dict[str, Any]:
    """Shows the first mislabelled images learned in each interval between snapshot epochs, and returns their ids."""
    task = runner.task
    order = runner.sort_by_learning_time(runner.mislabelled)
    times = runner.baseline.learning_times[order]
    figure.set_size_inches(10.5, 1.55 * len(runner.snapshot_epochs))
    subfigures = figure.subfigures(len(runner.snapshot_epochs), 1, squeeze=False)[:, 0]
    ids = {}
    for subfigure, (start, end) in zip(subfigures, itertools.pairwise([0, *runner.snapshot_epochs]), strict=True):
        rows = order[(start < times) & (times <= end)][:_IMAGES_PER_ROW]
        title = f"Learned in epochs {start + 1} to {end}: given label above, true label below"
        subfigure.suptitle(title, x=0, ha="left")
        panels = subfigure.subplots(1, _IMAGES_PER_ROW, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
        for axes, row, pixels in zip(panels, rows, task.train.inputs[rows], strict=False):
            axes.imshow(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0], cmap="gray")
            axes.set_title(task.get_class_name(task.train.labels[row])[:12], fontsize=8, color="#c05621", loc="center")
            axes.set_xlabel(task.get_class_name(runner.true_labels[row])[:12], fontsize=8)
        ids[f"epoch {end}"] = task.train.ids[rows].tolist()
    return ids
