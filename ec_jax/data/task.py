"""Builds the data of one run from a data set: a subset, label noise, a validation split and normalisation."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from ec_jax import models
from ec_jax.data import label_table, noise, readers
from ec_jax.data.dataset import Dataset, Split
from ec_jax.data.images.collection import EncodedImages
from ec_jax.data.images.decoding import CropSpec
from ec_jax.data.inputs import InMemoryInputs, Inputs
from ec_jax.data.labels import UNSEEN
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.data.readers import npz
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.streams import create_rng

_MAX_RESIDENT_BYTES = 2**30
_INSTANCE_NOISE_CROP = CropSpec((32, 32, 3))


@dataclasses.dataclass(frozen=True)
class Task:
    """The data of one run. Only its training inputs and given labels reach the training loop."""

    train: Split
    """Has the given labels, after any added noise, and includes the validation rows."""
    validation: np.ndarray
    """`bool[n]`, true for the validation rows of `train`."""
    tests: dict[str, Split]
    novel: Split | None
    class_names: tuple[str, ...]
    true_labels: np.ndarray | None
    noise_rate: float | None
    """The published or configured fraction of wrong labels. It is never computed from `true_labels`."""
    preprocessing: Preprocessing
    description: str
    unreadable: list[tuple[str, str]]
    """The location and error message of each excluded image file."""
    warnings: tuple[str, ...]

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    def get_class_name(self, label: int) -> str:
        return "(another class)" if label == UNSEEN else self.class_names[label]

    @property
    def wrong(self) -> np.ndarray | None:
        """`bool[n]`, true for wrong labels. None if the true labels are unknown."""
        return None if self.true_labels is None else self.train.labels != self.true_labels

    @property
    def digest(self) -> str:
        """A hash of the class names, inputs, labels and ids."""
        digest = hashlib.sha256("\0".join(self.class_names).encode(errors="replace"))
        for inputs, labels, ids in filter(None, [self.train, *self.tests.values(), self.novel]):
            digest.update(np.ascontiguousarray(inputs.fingerprint).data)
            digest.update(labels.astype("<i4").tobytes())
            digest.update("\0".join(map(str, ids.tolist())).encode(errors="replace"))
        return digest.hexdigest()


def sample_validation_mask(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Returns a mask of a random `fraction` of the rows, leaving at least one training row in every class."""
    order = create_rng(seed, "validation").permutation(len(labels))
    candidates = np.delete(order, np.unique(labels[order], return_index=True)[1])
    if not len(candidates):
        raise UserError("No class has two examples, so none can be held out for validation. Are the labels ids?")
    mask = np.zeros(len(labels), bool)
    mask[candidates[: max(1, round(fraction * len(labels)))]] = True
    return mask


def _compute_mean_and_std(inputs: Inputs) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Returns statistics per feature, or per channel from about 4 million pixels of evenly spaced images."""
    if len(inputs.shape) == 2 and inputs.array is not None:
        blocks = np.array_split(inputs.array, 1 + inputs.array.size // 2**22)
        mean = inputs.array.mean(0, dtype=float)
        std = np.sqrt(sum(np.square(block - mean).sum(0) for block in blocks) / len(inputs))
        return tuple(mean.tolist()), tuple(np.where(std > 1e-7 * np.abs(mean), std, 1).tolist())
    sample = inputs[np.arange(0, len(inputs), 1 + math.prod(inputs.shape[:3]) // 2**22)].reshape(-1, inputs.shape[-1])
    std = np.maximum(sample.std(0, dtype=float), 1)
    return tuple(sample.mean(0, dtype=float).round(2).tolist()), tuple(std.round(2).tolist())


def _limit_training_rows(dataset: Dataset, limit: int, seed: int) -> Dataset:
    if not 0 < limit < len(dataset.train.labels):
        return dataset
    rows = np.sort(create_rng(seed, "limit").permutation(len(dataset.train.labels))[:limit])
    true_labels = None if dataset.true_labels is None else dataset.true_labels[rows]
    return dataclasses.replace(dataset, train=dataset.train.select_rows(rows), true_labels=true_labels)


def _resize_splits(dataset: Dataset, config: ConfigDict, median_side: int) -> Dataset:
    """Sets the crop of image files. Small splits without random crops are decoded once, into memory."""
    side = config.data.image_size or (224 if config.model.stem == "imagenet" else min(64, median_side))

    def resize_split(split: Split) -> Split:
        inputs = split.inputs.with_crop_spec(CropSpec((side, side, 3), config.augment.min_area))
        if config.augment.min_area == 1 and math.prod(inputs.shape) <= _MAX_RESIDENT_BYTES:
            inputs = InMemoryInputs(inputs[np.arange(len(inputs))])
        return split._replace(inputs=inputs)

    tests = {name: resize_split(split) for name, split in dataset.tests.items()}
    novel = resize_split(dataset.novel) if dataset.novel else None
    return dataclasses.replace(dataset, train=resize_split(dataset.train), tests=tests, novel=novel)


def _add_label_noise(dataset: Dataset, kind: str, rate: float, seed: int) -> Dataset:
    """Corrupts the training labels. If there are no true labels, the original ones take their role."""
    inputs, labels, _ = dataset.train
    if inputs.array is None:
        inputs = inputs.with_crop_spec(_INSTANCE_NOISE_CROP)
    num_classes = len(dataset.class_names)
    noisy_labels = noise.corrupt_labels(
        labels, kind, rate, num_classes=num_classes, seed=seed, similar_classes=dataset.similar_classes, images=inputs
    )
    added_rate = noise.compute_expected_rate(kind, rate, num_classes, dataset.similar_classes)
    noise_rate = added_rate + (dataset.noise_rate or 0.0) * (1 - added_rate)
    true_labels = labels if dataset.true_labels is None else dataset.true_labels
    train = dataset.train._replace(labels=noisy_labels)
    return dataclasses.replace(dataset, train=train, true_labels=true_labels, noise_rate=noise_rate)


def _build_preprocessing(config: ConfigDict, inputs: Inputs, min_area: float) -> Preprocessing:
    shape = inputs.shape[1:]
    augment = config.augment
    if len(shape) == 1:
        if config.model.name not in models.VECTOR_MODEL_NAMES:
            raise UserError(
                f"model.name={config.model.name} takes images, but the data are feature vectors. Use model.name=mlp or "
                "configs/features.py. If they are flattened images, save them as [n, height, width, channels]."
            )
        return Preprocessing(shape, *_compute_mean_and_std(inputs), strong_fraction=augment.strong_fraction)
    if augment.shift >= min(shape[:2]):
        raise UserError(f"augment.shift={augment.shift} would move images out of view. It must be < {min(shape[:2])}.")
    pretrained = models.get_pretrained_spec(config.model.name) if config.model.weights and shape[2] == 3 else None
    mean, std = (pretrained.mean, pretrained.std) if pretrained else _compute_mean_and_std(inputs)
    return Preprocessing(shape, mean, std, augment.shift, augment.flip, min_area, augment.strong_fraction)


def build_task(dataset: Dataset, config: ConfigDict) -> Task:
    """Applies the config's `data.limit`, `data.image_size`, `noise` and `data.validation_fraction` to `dataset`."""
    dataset = _limit_training_rows(dataset, config.data.limit, config.seed)
    inputs, labels, _ = dataset.train
    if (labels == labels[0]).all():
        raise UserError(f"Every training label is {dataset.class_names[labels[0]]!r}. At least two classes are needed.")
    warnings = dataset.warnings
    if unreadable := dataset.unreadable:
        details = format_items([f"{path} ({problem})" for path, problem in unreadable])
        warnings += (f"Unreadable images were left out; unreadable.csv lists them all: {details}.",)
    min_area = 1.0
    if isinstance(inputs, EncodedImages):
        min_area = config.augment.min_area
        dataset = _resize_splits(dataset, config, inputs.median_side)
    noun = "feature vectors" if len(inputs.shape) == 2 else "images"
    description = f"{len(labels):,} {noun} in {len(dataset.class_names):,} classes"
    if config.noise.kind != "none":
        dataset = _add_label_noise(dataset, config.noise.kind, config.noise.rate, config.seed)
        description += f", with {config.noise.rate:.0%} {config.noise.kind} label noise added on purpose"
    is_rate_overridden = config.noise.assumed_rate is not None or config.noise.estimate
    return Task(
        train=dataset.train,
        validation=sample_validation_mask(dataset.train.labels, config.data.validation_fraction, config.seed),
        tests=dataset.tests,
        novel=dataset.novel,
        class_names=dataset.class_names,
        true_labels=dataset.true_labels,
        noise_rate=config.noise.assumed_rate if is_rate_overridden else dataset.noise_rate,
        preprocessing=_build_preprocessing(config, dataset.train.inputs, min_area),
        description=description + ".",
        unreadable=unreadable,
        warnings=warnings,
    )


def prepare_task(config: ConfigDict, arrays: Mapping[str, ArrayLike] | Dataset | None = None) -> Task:
    """Builds the task from `arrays` or, without them, from the data set that `config.data` names."""
    if isinstance(arrays, Dataset):
        dataset = arrays
    else:
        dataset = readers.read_dataset(config.data) if arrays is None else npz.build_dataset(arrays, "data")
    if config.data.labels:
        dataset = label_table.apply_label_table(dataset, config.data.labels)
    return build_task(dataset, config)
