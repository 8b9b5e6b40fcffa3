"""ICI on transductive 5-way 1-shot episodes with 15 queries per class, against ICIR built from scikit-learn."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.preprocessing import normalize

from benchmarks import feature_files
from benchmarks.path import compute_enet_entry_indices
from benchmarks.timing import describe_hardware, time_interleaved
from ec_jax import fewshot, load_config
from ec_jax.training import episodes

_EPISODE_COUNT = 200


def run_sklearn_icir(support: np.ndarray, labels: np.ndarray, queries: np.ndarray, num_classes: int) -> np.ndarray:
    """Returns the predicted classes of one episode's `queries`, with the estimators that the authors use."""
    features = normalize(np.concatenate([support, queries]))
    support_size = len(support)
    with warnings.catch_warnings(action="ignore"):
        reduced = LocallyLinearEmbedding(n_neighbors=5, n_components=5, eigen_solver="dense").fit_transform(features)
    is_selected = np.arange(len(features)) < support_size
    model = LogisticRegression(C=10, max_iter=1000).fit(features[:support_size], labels)
    while not is_selected.all():
        pseudo_labels = np.concatenate([labels, model.predict(features[support_size:])])
        order = np.argsort(-compute_enet_entry_indices(reduced, pseudo_labels, num_classes), kind="stable")
        for label in range(num_classes):
            candidates = order[~is_selected[order] & (pseudo_labels[order] == label)]
            is_selected[candidates[:5]] = True
        model.fit(features[is_selected], pseudo_labels[is_selected])
    return model.predict(features[support_size:])


def _run_sklearn_episodes(support: np.ndarray, labels: np.ndarray, queries: np.ndarray, num_classes: int) -> Any:
    return [run_sklearn_icir(*episode, num_classes) for episode in zip(support, labels, queries, strict=True)]


def main() -> None:
    args = feature_files.create_parser(__doc__).parse_args()
    features, label_sets = feature_files.read_features(args.data)
    true_labels = label_sets["true"]
    config = load_config("fewshot", [f"--config.fewshot.episodes={_EPISODE_COUNT}"])
    support, queries, _ = episodes.sample_episodes(config, true_labels, 1)
    arrays = features[support], np.tile(np.arange(5), (_EPISODE_COUNT, 1)), features[queries]
    classifiers: dict[str, Callable[..., Any]] = {
        "support only": fewshot.support_only,
        "ICIR": fewshot.ici,
        "ICIR, PCA": functools.partial(fewshot.ici, reduction="pca"),
        "ICIC": functools.partial(fewshot.ici, variant="logistic"),
        "ICIR, scikit-learn": _run_sklearn_episodes,
    }
    predictions = {}

    def run_classifier(name: str) -> None:
        predictions[name] = np.array(classifiers[name](*arrays, 5))

    timings = time_interleaved({name: functools.partial(run_classifier, name) for name in classifiers}, args.repeats)
    print(f"{describe_hardware()}; {_EPISODE_COUNT} episodes")
    for name, timing in timings.items():
        predicted_labels = np.take_along_axis(true_labels[support], predictions[name], 1)
        accuracy = 100 * (predicted_labels == true_labels[queries]).mean(1)
        milliseconds = 1e3 * timing.median / _EPISODE_COUNT
        interval = 1.96 * accuracy.std(ddof=1) / _EPISODE_COUNT**0.5
        print(f"{name:19} {accuracy.mean():.1f} ± {interval:.1f}%; {milliseconds:.1f} ms per episode; {timing}")
