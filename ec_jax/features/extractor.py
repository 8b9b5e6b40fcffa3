"""Runs a pretrained DINOv2 on batches of pixels, with settings for each device type."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jax import Array

from ec_jax import models
from ec_jax.data.images import workers
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.models import attention, dinov2
from ec_jax.runtime.sharding import Devices
from ec_jax.runtime.trees import Arrays

_CPU_TOKENS = 2**9  # Patches per call. On a CPU they should fit into the cache.
_ACCELERATOR_TOKENS = 2**15


class FeatureExtractor:
    """Maps images `uint8[batch_size, height, width, 3]` to their class tokens, `float32[batch_size, width]`.

    `config` and `weights` are in Transformers' format, and images are resized to `side` pixels. An accelerator computes
    in bfloat16, with fused attention where available. On a CPU each core runs a separate sub-batch in a thread, because
    cores that share one call synchronise after every layer.
    """

    def __init__(self, config: Mapping[str, Any], weights: Arrays, side: int, devices: Devices) -> None:
        sizes = dinov2.Dinov2Config.from_transformers_config(config)
        spec = dinov2.PRETRAINED_SPEC
        on_cpu = devices.platform == "cpu"
        patch_count = (side // sizes.patch) ** 2
        self._thread_count = workers.resolve_worker_count(-1) if on_cpu and devices.count == 1 else 1
        sub_batch_size = max(1, (_CPU_TOKENS if on_cpu else _ACCELERATOR_TOKENS) // patch_count)
        self.batch_size = sub_batch_size * self._thread_count * devices.count
        attention_function: attention.Attention = attention.compute_attention
        if devices.platform == "gpu":
            shape = self.batch_size, 1 + patch_count, sizes.heads, sizes.width // sizes.heads
            attention_function = attention.select_attention(shape, devices.by_example)
        model = dinov2.build_dinov2(sizes, 0, "float32" if on_cpu else "bfloat16", attention_function)
        self._model = models.add_input_resize(model, side)
        self._params = devices.put_arrays(unflatten_dict(spec.convert_weights(weights), sep="."))
        self._normalise = jax.jit(Preprocessing((side, side, 3), spec.mean, spec.std).normalise_inputs)

    def _extract_tokens(self, pixels: Array | np.ndarray) -> Array:
        return self._model.apply(self._params, {}, self._normalise(pixels), train=False, key=None)[0].features

    def __call__(self, pixels: Array | np.ndarray) -> Array:
        if self._thread_count == 1:
            return self._extract_tokens(pixels)
        with ThreadPoolExecutor(self._thread_count) as pool:
            sub_batches = np.split(np.asarray(pixels), self._thread_count)
            parts = pool.map(lambda sub_batch: np.asarray(self._extract_tokens(sub_batch)), sub_batches)
            return jnp.asarray(np.concatenate(list(parts)))
