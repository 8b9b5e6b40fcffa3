"""Exported ONNX models give the same probabilities as `predict`."""

import json
import tarfile
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import ec_jax
from ec_jax import cli
from ec_jax.data.images.decoding import CropSpec, crop_and_resize
from ec_jax.exporters import graph, image_resize, translation
from ec_jax.exporters.api import export
from ec_jax.runtime.errors import UserError
from tests import toy
from tests.exporters.random_models import CLASS_NAMES, save_random_model

onnxruntime = pytest.importorskip("onnxruntime", reason="It has no build for this Python.")


def run_exported_model(examples):
    session = onnxruntime.InferenceSession("model.onnx")
    return session.run(["probabilities"], {session.get_inputs()[0].name: examples})[0]


def assert_export_matches_predict(workdir, examples):
    expected = ec_jax.predict(workdir, examples, probabilities=True).probabilities
    np.testing.assert_allclose(run_exported_model(examples), expected, atol=1e-5)
    assert np.ptp(expected, axis=0).max() > 1e-4


def sample_pixels(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize("crop_spec", [CropSpec((12, 12, 3), 0.5), CropSpec((9, 14, 1))])
def test_add_crop_and_resize_matches_opencv(crop_spec):
    resize_graph = graph.Graph("images", np.uint8, ["n", "height", "width", "channels"])
    output = image_resize.add_crop_and_resize(resize_graph.input, crop_spec)
    resize_graph.save_model(Path("resize.onnx"), output, "pixels", ["n", *crop_spec.shape])
    session = onnxruntime.InferenceSession("resize.onnx")
    differences = []
    for size in (1, 1), (5, 7), (13, 14), (20, 28), (36, 56), (55, 55), (54, 84), (10, 90), (131, 97):
        for images in sample_pixels(2, *size, 1), sample_pixels(2, *size, 3):
            expected = np.stack([crop_and_resize(image, crop_spec) for image in images])
            differences.append(session.run(None, {"images": images})[0] - expected)
    assert np.abs(differences).max() <= 1
    assert np.mean(np.array(differences) != 0) < 0.002


def test_export_command_converts_a_format_1_model(capsys):
    with tarfile.open(Path(__file__).parents[1] / "stored/format_1.tar.xz") as archive:
        archive.extract("early_cutting_finished/model.npz", filter="data")
    assert cli.main(["export", "early_cutting_finished", "--format=onnx", "--out=model.onnx"]) == 0
    assert capsys.readouterr().out == "Wrote model.onnx.\n"
    assert_export_matches_predict("early_cutting_finished", toy.make_images(5)[0][..., None])


def test_onnx_ensemble_accepts_any_image_size_and_stores_class_names(monkeypatch):
    monkeypatch.setattr(graph, "_MAX_BYTES", 1000)
    save_random_model("resnet18", (8, 8, 3), "early_cutting", stem="imagenet", width=4)
    assert export("model.npz", "model.onnx").files == [Path("model.onnx"), Path("model.onnx.data")]
    for images in sample_pixels(4, 8, 8, 3), sample_pixels(4, 15, 13, 1):
        assert_export_matches_predict("model.npz", images)
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["class_names"]) == CLASS_NAMES


def test_onnx_export_supports_feature_vectors_and_a_custom_last_layer():
    save_random_model("mlp", (5,), "student_loss")
    export("model.npz", "model.onnx")
    assert_export_matches_predict("model.npz", np.float32(sample_pixels(4, 5)))


@pytest.mark.parametrize(
    ("name", "side", "spec"),
    [
        ("dinov2", 8, {"input_size": 14}),
        ("tiny_vit", 8, {}),
        ("resnet12", 5, {}),
        ("small_cnn", 37, {}),
        ("wide_cnn", 13, {"test_flip": True}),
        ("wide_cnn", 13, {"stem": "imagenet"}),
        ("inception_resnet_v2", 75, {"width": 1}),
    ],
)
def test_onnx_export_matches_jax_for_every_architecture(name, side, spec, monkeypatch):
    monkeypatch.setattr("ec_jax.exporters.onnx_file._TOLERANCE", 1e-5)
    save_random_model(name, (side, side, 3), **spec)
    export("model.npz", "model.onnx", resize=False)
    assert run_exported_model(sample_pixels(1, side, side, 3)).sum() == pytest.approx(1)


class ActivatedDense(nn.Module):
    activation: object

    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(self.activation(x))


def test_onnx_export_writes_nothing_for_an_unsupported_or_incorrect_translation(monkeypatch):
    save_random_model("custom", (5,), custom_model=ActivatedDense(jnp.tanh))
    with pytest.raises(UserError, match="operation 'sort'"):
        export("model.npz", "new/model.onnx", model=ActivatedDense(jnp.sort))
    monkeypatch.setitem(translation._ELEMENTWISE_OPS, "tanh", "Sin")
    with pytest.raises(UserError, match="off by"):
        export("model.npz", "new/model.onnx", model=ActivatedDense(jnp.tanh))
    assert list(Path().iterdir()) == [Path("model.npz")]
