"""Loading pretrained weights into a recipe's networks."""

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from ec_jax import models
from ec_jax.models import hub
from ec_jax.runtime.errors import UserError
from ec_jax.training import backbone
from tests import toy


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (("conv1", "bn1"), "stem"),
        (("layer2.0.conv3", "layer2.0.bn3"), "block2_1.conv3"),
        (("layer4.0.downsample.0", "layer4.0.downsample.1"), "block4_1.shortcut"),
        ("resnet.embedder.embedder", "stem"),
        ("resnet.encoder.stages.2.layers.5.layer.0", "block3_6.conv1"),
        ("resnet.encoder.stages.0.layers.0.shortcut", "block1_1.shortcut"),
    ],
)
def test_convert_weights_maps_resnet_names_to_backbone_names(tmp_path, source, expected):
    conv, norm = source if isinstance(source, tuple) else (f"{source}.convolution", f"{source}.normalization")
    kernel = np.arange(120, dtype=np.float32).reshape(5, 4, 3, 2)
    norm_fields = "weight", "bias", "running_mean", "running_var"
    norm_arrays = {f"{norm}.{name}": np.float32([i]) for i, name in enumerate(norm_fields)}
    path = tmp_path / "model.safetensors"
    save_file({f"{conv}.weight": kernel, "fc.weight": kernel[0, 0], **norm_arrays}, path)
    arrays = models.get_pretrained_spec("resnet50").convert_weights(hub.read_safetensors(path))
    assert arrays.pop(f"{expected}.kernel")[2, 1, 3, 4] == kernel[4, 3, 2, 1]
    assert arrays == {f"{expected}.norm.{name}": i for i, name in enumerate(("scale", "bias", "mean", "var"))}
    model = models.build_model("resnet50", 2, models.ComputeOptions(), stem="imagenet")
    params, _ = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, 8, 8, 3)))
    assert f"{expected}.kernel" in backbone.extract_backbone({"params": params})


def test_run_rejects_missing_or_incompatible_pretrained_weights(toy_file, tmp_path):
    save_file({"conv1.weight": np.zeros((64, 3, 7, 7), np.float32)}, tmp_path / "model.safetensors")
    for path, message in (tmp_path, "does not fit"), (tmp_path / "none", "does not exist"), (toy_file, "safetensors"):
        with pytest.raises(UserError, match=message):
            toy.run_training(toy.make_config(toy_file, model__name="resnet18", model__weights=path), tmp_path / "run")
    with pytest.raises(UserError, match="got small_cnn"):
        toy.run_training(toy.make_config(toy_file, model__weights=tmp_path), tmp_path / "run")


def test_insert_backbone_updates_every_network_but_not_heads():
    network = {"stem": {"kernel": 0}, "head": {"kernel": 0}}
    weights = {"params": [network] * 2, "averages": network, "projector": network}
    weights = backbone.insert_backbone({"stem.kernel": 1}, weights)
    assert weights["params"] == [weights["averages"]] * 2 == [network | {"stem": {"kernel": 1}}] * 2
    assert weights["projector"] == network
