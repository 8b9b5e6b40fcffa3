"""Writes a model with its preprocessing as ONNX, and verifies the file in ONNX Runtime."""

import functools
import json
from pathlib import Path

import jax
import numpy as np
import onnxruntime

from ec_jax.data.images.decoding import CropSpec
from ec_jax.exporters.export_model import ExportModel
from ec_jax.exporters.graph import Graph
from ec_jax.exporters.image_resize import add_crop_and_resize
from ec_jax.exporters.translation import translate_function
from ec_jax.runtime.errors import UserError

_TOLERANCE = 1e-3
_HINT = "It must have finite weights, compute in float32, and process the examples of a batch independently."


def _verify_outputs(model: ExportModel, path: Path) -> None:
    preprocessing = model.preprocessing
    noise = np.random.default_rng(0).standard_normal((3, *preprocessing.shape))
    examples = noise * preprocessing.std + preprocessing.mean
    examples = (examples.clip(0, 255) if preprocessing.for_images else examples).astype(preprocessing.dtype)
    with jax.default_matmul_precision("highest"):
        expected = np.asarray(jax.jit(model.compute_probabilities)(model.weights, examples))
    try:
        session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
        (actual,) = session.run(None, {session.get_inputs()[0].name: examples})
    except Exception as error:  # ONNX Runtime's errors have no other common base class.
        raise UserError(f"ONNX Runtime cannot run the model, so nothing was written. {_HINT}\n{error}") from error
    difference = np.abs(actual - expected).max()
    if not difference <= _TOLERANCE:
        raise UserError(f"In ONNX Runtime the model is off by {difference:.2g}, so nothing was written. {_HINT}")


def write_onnx(model: ExportModel, path: Path, *, resize: bool) -> None:
    """Writes `model` to `path`. With `resize`, the graph accepts images of any size."""
    preprocessing = model.preprocessing
    shape = preprocessing.shape
    if preprocessing.for_images and resize:
        graph = Graph("images", np.uint8, ["batch", "height", "width", "channels" if shape[2] in (1, 3) else shape[2]])
        inputs = add_crop_and_resize(graph.input, CropSpec(shape, preprocessing.min_area))
    else:
        graph = Graph("images" if preprocessing.for_images else "features", preprocessing.dtype, ["batch", *shape])
        inputs = graph.input
    output = translate_function(functools.partial(model.compute_probabilities, model.weights), inputs, shape)
    metadata = {"class_names": json.dumps(model.class_names), "input_shape": json.dumps(shape)}
    graph.save_model(path, output, "probabilities", ["batch", len(model.class_names)], **metadata)
    _verify_outputs(model, path)
