"""The DINOv2 model against a NumPy reference."""

import numpy as np
import pytest
from flax.traverse_util import unflatten_dict
from scipy.special import erf, softmax

from ec_jax.models.dinov2 import PRETRAINED_SPEC, Dinov2Config, build_dinov2, resize_bicubic
from tests import audits


def compute_reference_features(weights, images):
    def apply_layer(name, x):
        weight = weights[f"{name}.weight"]
        bias = weights[f"{name}.bias"]
        if weight.ndim == 2:
            return x @ weight.T + bias
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * weight + bias

    projection = "embeddings.patch_embeddings.projection"
    x = np.einsum("nyaxbc,dcab->nyxd", images.reshape(2, 3, 7, 3, 7, 3), weights[f"{projection}.weight"])
    x += weights[f"{projection}.bias"]
    x = np.concatenate([np.tile(weights["embeddings.cls_token"], (2, 1, 1)), x.reshape(2, 9, 12)], axis=1)
    x += weights["embeddings.position_embeddings"]
    for block in "encoder.layer.0", "encoder.layer.1":
        query, key, value = (
            apply_layer(f"{block}.attention.attention.{name}", apply_layer(f"{block}.norm1", x)).reshape(2, 10, 2, 6)
            for name in ("query", "key", "value")
        )
        attention = softmax(np.einsum("nihd,njhd->nhij", query, key) / 6**0.5, axis=3)
        context = np.einsum("nhij,njhd->nihd", attention, value).reshape(2, 10, 12)
        x += weights[f"{block}.layer_scale1.lambda1"] * apply_layer(f"{block}.attention.output.dense", context)
        hidden = apply_layer(f"{block}.mlp.fc1", apply_layer(f"{block}.norm2", x))
        activations = hidden * (1 + erf(hidden / 2**0.5)) / 2
        x += weights[f"{block}.layer_scale2.lambda1"] * apply_layer(f"{block}.mlp.fc2", activations)
    return apply_layer("layernorm", x)[:, 0]


def test_dinov2_features_match_numpy_reference():
    weights = audits.make_dino_weights()
    images = np.random.default_rng(1).standard_normal((2, 21, 21, 3))
    model = build_dinov2(Dinov2Config.from_transformers_config(audits.DINO), 0, "float32")
    params = unflatten_dict(PRETRAINED_SPEC.convert_weights(weights), ".")
    outputs, _ = model.apply(params, {}, np.float32(images), train=False, key=None)
    np.testing.assert_allclose(outputs.features, compute_reference_features(weights, images), atol=1e-4)


def test_resize_bicubic_matches_cubic_kernel():
    impulse = np.float32(np.diag([0, 0, 1, 0, 0]))[..., None]
    # The cubic kernel with a = -0.75 is 225 / 256 at an offset of a quarter of a pixel.
    assert resize_bicubic(impulse, 10, 10)[4, 4, 0] == pytest.approx((225 / 256) ** 2)
