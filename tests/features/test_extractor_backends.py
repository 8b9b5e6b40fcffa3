"""`FeatureExtractor` returns the same features with CPU threads and with the accelerator code path."""

import dataclasses

import jax
import numpy as np

from ec_jax.data.images import workers
from ec_jax.features.extractor import FeatureExtractor
from ec_jax.runtime.sharding import Devices
from tests import audits

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)


def extract_features(devices):
    return np.asarray(FeatureExtractor(audits.DINO, audits.make_dino_weights(), 21, devices)(PIXELS))


def test_feature_extractor_agrees_across_thread_counts_and_with_fused_bfloat16_attention(monkeypatch):
    devices = Devices.create_mesh(1)
    monkeypatch.setattr(workers, "resolve_worker_count", lambda _: 1)
    expected = extract_features(devices)
    monkeypatch.setattr(workers, "resolve_worker_count", lambda _: 3)
    np.testing.assert_allclose(extract_features(devices), expected, atol=1e-5)

    calls = []
    original_attention = jax.nn.dot_product_attention

    def attend_without_cudnn(q, k, v, *, implementation):
        calls.append((len(q), q.dtype.name, implementation))
        return original_attention(q, k, v)

    monkeypatch.setattr(jax.nn, "dot_product_attention", attend_without_cudnn)
    np.testing.assert_allclose(extract_features(dataclasses.replace(devices, platform="gpu")), expected, atol=0.1)
    assert (len(PIXELS), "bfloat16", "cudnn") in calls
