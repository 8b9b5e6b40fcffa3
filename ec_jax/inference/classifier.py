"""The network of a finished run, with its preprocessing and class names."""

import functools
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from ec_jax.config import upgrade_config
from ec_jax.data import column_roles, tables
from ec_jax.data.arrays import load_vectors, validate_images
from ec_jax.data.batch import Batch
from ec_jax.data.batch_inference import map_batches_to_host
from ec_jax.data.device_loader import DeviceLoader
from ec_jax.data.images.collection import EncodedImages
from ec_jax.data.images.decoding import CropSpec
from ec_jax.data.images.locating import resolve_image_files
from ec_jax.data.images.scanning import scan_images
from ec_jax.data.images.sources import ImageSource
from ec_jax.data.images.workers import keep_workers_alive
from ec_jax.data.inputs import InMemoryInputs, Inputs
from ec_jax.inference.predictions import Predictions, PredictOptions, collect_predictions
from ec_jax.runtime import process
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import PathLike
from ec_jax.runtime.sharding import Devices, PyTree
from ec_jax.runtime.trees import unflatten_tree
from ec_jax.storage import archive, model_file
from ec_jax.training.build import UserOverrides, build_stages

_BATCH_SIZE_PER_DEVICE = 32
_PATH_HEADERS = "path", "image", "file", "filename", "file_name", "image_id", "image_path"
"""A table with one of these headers may have a single column."""


class Classifier:
    """Classifies new examples in the same way as a finished run classifies its test split.

    Attributes:
        class_names: in the order of the model's outputs.
        preprocessing: the shape and normalisation of the model's inputs.

    Example:
        >>> import ec_jax
        >>> ec_jax.Classifier.load("runs/mine").predict("new_photos").labels  # doctest: +SKIP
        ['cat', 'dog', 'cat']
    """

    def __init__(self, saved: model_file.SavedNetwork, model: Any = None) -> None:
        process.limit_memory_mappings()
        self.class_names = tuple(saved.class_names)
        self.preprocessing = preprocessing = saved.preprocessing
        self._devices = devices = Devices.create_mesh()
        config = upgrade_config(saved.config)
        stages = build_stages(config, preprocessing, len(self.class_names), 0.0, devices.platform, UserOverrides(model))
        recipe = stages[-1].recipe
        self._weights = devices.put_arrays(unflatten_tree(saved.weights, recipe.infer_weight_shapes()))

        def classify_batch(weights: PyTree, batch: Batch, embeddings: bool) -> tuple[Array, Array | None]:
            outputs = recipe.predict(weights, preprocessing.normalise_inputs(batch.images))
            return jax.nn.softmax(outputs.logits), outputs.features if embeddings else None

        self._classify_batch = jax.jit(classify_batch, static_argnames="embeddings")

    @classmethod
    def load(cls, workdir: PathLike, *, model: Any = None) -> "Classifier":
        """Loads the model of a finished run. For a head from `ec-jax fit`, the result has an equivalent `predict`.

        Args:
            workdir: the run's directory or URL, or a copy of its `model.npz`.
            model: the custom model that the run was given, if any.
        """
        metadata, arrays = archive.read_archive(archive.resolve_model_path(workdir))
        if metadata.get("kind") == archive.HEAD_KIND:
            from ec_jax.inference.head_classifier import HeadClassifier

            return HeadClassifier.from_archive(metadata, arrays)  # type: ignore[return-value]
        return cls(model_file.parse_network(metadata, arrays), model)

    @keep_workers_alive()
    def predict(self, images: Any, *, workers: int = -1, **options: Any) -> Predictions:
        """Classifies examples. Images of any size are cropped and resized as in the run's evaluation.

        Args:
            images: a directory, which is searched recursively; a file; a list of files; a table of images; or an array
                `[n, height, width]` or `[n, height, width, channels]`. For a model of feature vectors, an array
                `[n, width]` or a `.npy` file.
            workers: the number of threads or processes that decode images; -1 means one per core.
            **options: `top_k`, `probabilities` and `embeddings`, as for `ec_jax.predict`.
        """
        requested = PredictOptions(**options)
        inputs, ids = self._load_inputs(images, workers)
        ids = ids or [str(row) for row in range(len(inputs))]
        problems = inputs.metadata.problems if isinstance(inputs, EncodedImages) else {}
        rows = np.delete(np.arange(len(ids)), list(problems))
        # Rounding up to a power of two keeps small inputs fast and limits the number of compilations.
        batch_size = min(_BATCH_SIZE_PER_DEVICE * self._devices.count, 1 << (len(rows) - 1).bit_length())
        classify_batch = functools.partial(self._classify_batch, self._weights, embeddings=requested.embeddings)
        loader = DeviceLoader(inputs, None, self._devices)
        blocks = map_batches_to_host(classify_batch, loader, rows, self._devices.pad_length(batch_size))
        return collect_predictions(blocks if len(rows) else (), ids, problems, self.class_names, requested)

    def _load_inputs(self, images: Any, workers: int) -> tuple[Inputs, list[str] | None]:
        """Returns the examples and their ids, which are None for an array."""
        shape = self.preprocessing.shape
        if not self.preprocessing.for_images:
            return InMemoryInputs(load_vectors(images, shape[0])), None
        crop_spec = CropSpec(shape, self.preprocessing.min_area)
        if isinstance(images, np.ndarray | Array):
            pixels = validate_images(np.asarray(images), "images")
            _check_channels(pixels.shape[3], shape[2])
            has_input_size = pixels.shape[1:3] == shape[:2]  # Such arrays are not cropped.
            return InMemoryInputs(pixels, CropSpec(shape) if has_input_size else crop_spec, workers), None
        source, ids = _open_image_source(images)
        _check_channels(3, shape[2])
        return EncodedImages(source, scan_images(source, workers), np.arange(len(source)), workers, crop_spec), ids


def _check_channels(actual: int, expected: int) -> None:
    if actual != expected and {actual, expected} != {1, 3}:
        raise UserError(f"images has {actual} channels, and the model takes {expected}.")


def _open_image_source(images: Any) -> tuple[ImageSource, list[str]]:
    """Returns the source and the ids for a directory, for files, or for a table that contains or names images."""
    if not isinstance(images, str | os.PathLike) or not tables.is_table_file(Path(images)) or Path(images).is_dir():
        files = resolve_image_files(images)
        return files, list(files.names)
    path = Path(images).expanduser()
    table = tables.read_table(path, (*column_roles.ID_HEADERS, *tables.LABEL_HEADERS, *_PATH_HEADERS), required=False)
    if not (column := column_roles.find_images(table, [path])):
        raise UserError(f"This model takes images, and no column of {path} holds or names any.")
    return column.source, column_roles.make_row_ids(table, table.find_column(*column_roles.ID_HEADERS), column).tolist()
