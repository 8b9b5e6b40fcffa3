import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from ec_jax.exporters.api import export
from ec_jax.models import dinov2, resnet
from ec_jax.runtime.errors import UserError
from tests import audits
from tests.exporters.random_models import CLASS_NAMES, save_random_model


def test_safetensors_export_renames_and_pads_a_resnet_for_timm():
    weights = save_random_model("resnet18", (8, 8, 3), "relabel", stem="imagenet")
    files, notes = export("model.npz", "timm", format="safetensors")
    assert files == [Path("timm/model.safetensors"), Path("timm/config.json")]
    assert notes == []
    arrays = load_file("timm/model.safetensors")
    head = {"head.kernel": arrays["fc.weight"].T, "head.bias": arrays["fc.bias"]}
    actual = resnet.PRETRAINED_SPEC.convert_weights(arrays) | head
    expected = {key.split(".", 2)[2]: array for key, array in weights.items() if key.startswith(("averages", "stats"))}
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name][tuple(map(slice, array.shape))], array)
        assert np.count_nonzero(actual[name]) == array.size
    assert arrays["layer2.0.downsample.0.weight"].shape == (128, 64, 1, 1)
    assert json.loads(Path("timm/config.json").read_text())["label_names"] == CLASS_NAMES


def test_safetensors_export_renames_dinov2_for_transformers():
    weights = save_random_model("dinov2", (8, 8, 3), input_size=14)
    for _ in range(2):  # An export may replace an earlier one.
        assert "interpolate(inputs, 14" in export("model.npz", "dino/model.safetensors").notes[0]
    arrays = load_file("dino/model.safetensors")
    backbone_shapes = {(f"dinov2.{name}", array.shape) for name, array in audits.make_dino_weights().items()}
    assert backbone_shapes < {(name, array.shape) for name, array in arrays.items()}
    for name, array in dinov2.PRETRAINED_SPEC.convert_weights(arrays).items():
        np.testing.assert_array_equal(array, weights[f"params.0.{name}"])
    padded_head = np.pad(weights["params.0.head.kernel"], [(0, 12), (0, 0)])
    np.testing.assert_array_equal(arrays["classifier.weight"].T, padded_head)
    config = json.loads(Path("dino/config.json").read_text())
    parse_config = dinov2.Dinov2Config.from_transformers_config
    assert parse_config(config) == parse_config(audits.DINO)
    assert list(config["id2label"].values()) == CLASS_NAMES
    assert json.loads(Path("dino/preprocessor_config.json").read_text())["crop_size"] == {"height": 14, "width": 14}
    assert export("model.npz", "standalone.safetensors").files == [Path("standalone.safetensors")]
    with safe_open("standalone.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["class_names"]) == CLASS_NAMES


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("resnet18", "early_cutting", "4 networks together.*--format onnx.*relabel"),
        ("resnet18", "student_loss", "method.name=student_loss has a custom last layer"),
        ("small_cnn", "cross_entropy", "not model.name=small_cnn"),
    ],
)
def test_safetensors_export_rejects_unsupported_models(name, method, message):
    save_random_model(name, (8, 8, 3), method)
    with pytest.raises(UserError, match=message):
        export("model.npz", "new/model.safetensors")
    assert list(Path().iterdir()) == [Path("model.npz")]
