"""Few-shot accuracy over random episodes, from the features of novel classes."""

import functools
import hashlib
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from ec_jax import fewshot
from ec_jax.checks import between, check_choice
from ec_jax.data import labels as label_values
from ec_jax.data.readers import dataset_files
from ec_jax.data.task import Task
from ec_jax.fewshot.credibility import MAX_EPISODE_SIZE
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.files import translate_read_errors, write_json
from ec_jax.runtime.streams import create_rng
from ec_jax.training.outputs.store import RunStore

_EPISODES_PER_BATCH = 250


def find_usable_classes(config: ConfigDict, labels: np.ndarray) -> list[np.ndarray]:
    """Returns the example indices of each class that can fill an episode, after validating `config.fewshot`."""
    settings = config.fewshot
    for key, minimum in ("ways", 2), ("queries", 1), ("unlabeled", 0), ("episodes", 2):
        between(config, f"fewshot.{key}", minimum)
    check_choice(config, "fewshot.reduction", ("lle", "pca"))
    if not settings.shots or not all(isinstance(shots, int) and shots >= 1 for shots in settings.shots):
        raise UserError(f"fewshot.shots must be integers >= 1, as in '(1, 5)', got {settings.shots}.")
    per_class = max(settings.shots) + settings.queries + settings.unlabeled
    if settings.ways * per_class > MAX_EPISODE_SIZE:
        raise UserError(
            f"An episode may hold {MAX_EPISODE_SIZE:,} examples, got {settings.ways * per_class:,}. "
            "Lower fewshot.ways, queries or unlabeled."
        )
    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    usable = [indices for indices in by_class if len(indices) >= per_class]
    if len(usable) < settings.ways:
        raise UserError(
            f"An episode needs {settings.ways} novel classes of {per_class} examples, and there are {len(usable)}. "
            "Lower fewshot.ways, shots, queries or unlabeled, or add data."
        )
    return usable


def sample_episodes(config: ConfigDict, labels: np.ndarray, shots: int) -> list[np.ndarray]:
    """Returns the example indices of the support, query and unlabelled sets, each `[episodes, ways x count]`.

    The support set is ordered by class. The others are shuffled, so that their order does not leak the labels.
    """
    settings = config.fewshot
    classes = find_usable_classes(config, labels)
    rng = create_rng(config.seed, "episodes", shots)
    counts = [shots, settings.queries, settings.unlabeled]
    indices = np.empty((settings.episodes, settings.ways, sum(counts)), int)
    for episode in indices:
        chosen = rng.permutation(len(classes))[: settings.ways]
        episode[:] = [rng.choice(classes[k], sum(counts), replace=False) for k in chosen]
    support, *others = (part.reshape(len(indices), -1) for part in np.split(indices, np.cumsum(counts)[:-1], axis=2))
    return [support, *(np.take_along_axis(part, rng.random_sample(part.shape).argsort(1), 1) for part in others)]


class Episodes(NamedTuple):
    """A batch of episodes, along the first axis of every array. An episode's classes are numbered from 0."""

    support: Array
    support_labels: Array
    queries: Array
    query_labels: np.ndarray
    unlabeled: Array | None
    unlabeled_labels: np.ndarray

    def compute_accuracy(self, predicted: Array) -> np.ndarray:
        """Returns, for each episode, the fraction of its queries that are `predicted` correctly."""
        return (np.asarray(predicted) == self.query_labels).mean(1)


def iterate_episode_batches(
    config: ConfigDict, features: np.ndarray, labels: np.ndarray, shots: int
) -> Iterator[Episodes]:
    """Yields the config's episodes in batches of equal size. The last batch is padded with the first episodes."""
    settings = config.fewshot
    indices = sample_episodes(config, labels, shots)
    size = min(_EPISODES_PER_BATCH, settings.episodes)
    for start in range(0, settings.episodes, size):
        support, queries, unlabeled = (part[np.arange(start, start + size) % settings.episodes] for part in indices)
        classes = labels[support[:, None, ::shots]]
        support_labels, query_labels, unlabeled_labels = (
            (labels[part][..., None] == classes).argmax(2) for part in (support, queries, unlabeled)
        )
        unlabeled_features = jnp.asarray(features[unlabeled]) if settings.unlabeled else None
        task = jnp.asarray(features[support]), jnp.asarray(support_labels), jnp.asarray(features[queries])
        yield Episodes(*task, query_labels, unlabeled_features, unlabeled_labels)


def evaluate_episodes(config: ConfigDict, features: np.ndarray, labels: np.ndarray) -> list[dict[str, Any]]:
    """Returns each classifier's mean accuracy and the half-width of its 95% interval, for each number of shots."""
    settings = config.fewshot
    records = []

    def run_classifiers(batch: Episodes) -> list[np.ndarray]:
        task = batch.support, batch.support_labels, batch.queries, settings.ways
        ici = functools.partial(fewshot.ici, *task, unlabeled=batch.unlabeled, reduction=settings.reduction)
        return list(map(batch.compute_accuracy, (fewshot.support_only(*task), ici(), ici(variant="logistic"))))

    for shots in settings.shots:
        results = np.hstack(list(map(run_classifiers, iterate_episode_batches(config, features, labels, shots))))
        for name, scores in zip(("support_only", "ICIR", "ICIC"), results[:, : settings.episodes], strict=True):
            interval = 1.96 * scores.std(ddof=1) / np.sqrt(len(scores))
            records.append({"shots": shots, "classifier": name, "accuracy": scores.mean(), "interval": interval})
    return records


def read_features(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Reads the arrays `features` and `labels` of an `.npz` file. The labels are returned as class indices."""
    path = Path(name).expanduser()
    if not path.is_file():
        raise UserError(f"fewshot.features={name} is not a file. Give an .npz with the arrays features and labels.")
    with (
        translate_read_errors(path, TypeError),
        zipfile.ZipFile(path) as archive,
        np.load(path, allow_pickle=False) as saved,
    ):
        dataset_files.check_size(path, sum(member.file_size for member in archive.infolist()))
        if missing := {"features", "labels"} - set(saved.files):
            raise UserError(f"{path} has no array named {min(missing)}. It holds: {format_items(saved.files)}.")
        features = saved["features"].astype(np.float32)
        names = label_values.convert_to_names(saved["labels"], f"labels in {path}")
    if features.shape[:-1] != names.shape:
        raise UserError(f"{path} should hold features [n, d] and n labels, not {features.shape} and {names.shape}.")
    invalid = np.flatnonzero(~np.isfinite(features).all(1)).tolist()
    if invalid:
        raise UserError(f"features in {path} are NaN or infinite in rows {format_items(invalid)}.")
    return features, label_values.encode_labels(names, label_values.list_classes(names), str(path))


def uses_saved_features(config: ConfigDict) -> bool:
    """Whether the config asks only for episodes on saved features."""
    return "fewshot" in config and bool(config.fewshot.features)


def run_on_saved_features(config: ConfigDict, store: RunStore) -> dict[str, Any]:
    """Evaluates episodes on `fewshot.features`, without training, and returns the summary."""
    features, labels = read_features(config.fewshot.features)
    find_usable_classes(config, labels)
    digest = hashlib.sha256(features.tobytes() + labels.tobytes()).hexdigest()
    if summary := store.bind_data(digest, ("summary.json", "timing.json")):
        return summary
    start_time = time.perf_counter()
    summary = {"test_accuracy": None, "fewshot": evaluate_episodes(config, features, labels)}
    timing = {"epochs": 0, "selection": round(time.perf_counter() - start_time, 3)}
    return store.write_results(summary, lambda directory: write_json(directory / "timing.json", timing))


def check_novel_classes(config: ConfigDict, task: Task) -> None:
    """Raises `UserError` if the config has episodes that the data cannot fill."""
    if "fewshot" in config:
        if task.novel is None:
            raise UserError("Episodes need novel classes. Use data.name=few_shot, or give fewshot.features.")
        find_usable_classes(config, task.novel.labels)
