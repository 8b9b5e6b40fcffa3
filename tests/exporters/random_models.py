"""Writes models with random weights for the export tests."""

from pathlib import Path

import numpy as np

from ec_jax import config
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.runtime.trees import flatten_tree
from ec_jax.storage import model_file
from ec_jax.training.build import UserOverrides, build_stages

CLASS_NAMES = ["cat", 'sea, "lion"', "猫"]


def save_random_model(name, shape, method="cross_entropy", custom_model=None, test_flip=False, **spec):
    """Writes `model.npz` in the current directory, and returns its weights."""
    settings = config.base(method)
    settings.augment.test_flip = test_flip
    settings.model.update(name=name, **{"width": 2} | spec)
    preprocessing = Preprocessing(shape, (120.0,) * shape[-1], (60.0,) * shape[-1], min_area=0.5)
    recipe = build_stages(settings, preprocessing, 3, 0.0, "gpu", UserOverrides(custom_model))[-1].recipe
    rng = np.random.default_rng(0)

    def sample_weight(key, shape):
        if key.endswith(("var", "scale")):
            return rng.uniform(0.5, 1.5, shape)
        return rng.normal(0, np.prod(shape[:-1]) ** -0.5 if key.endswith("kernel") else 0.2, shape)

    abstract_weights = flatten_tree(recipe.infer_weight_shapes())
    weights = {key: sample_weight(key, array.shape).astype(array.dtype) for key, array in abstract_weights.items()}
    model_file.write_network(Path("model.npz"), model_file.SavedNetwork(settings, CLASS_NAMES, preprocessing, weights))
    return weights
