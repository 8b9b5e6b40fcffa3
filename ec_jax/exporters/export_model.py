"""The model of a finished run as a pure float32 function, the input of both exporters."""

import copy
from typing import Any

import jax
import numpy as np
from jax import Array

from ec_jax.config import upgrade_config
from ec_jax.runtime.sharding import PyTree
from ec_jax.runtime.trees import flatten_tree, unflatten_tree
from ec_jax.storage.model_file import SavedNetwork
from ec_jax.training.build import UserOverrides, build_stages


class ExportModel:
    """The `predict` function and weights of a run's last recipe. `model` is the run's custom model, if any."""

    def __init__(self, saved: SavedNetwork, model: Any = None) -> None:
        self.config = copy.deepcopy(upgrade_config(saved.config))
        self.config.train.precision = "float32"
        self.class_names = list(saved.class_names)
        self.preprocessing = saved.preprocessing
        # The CPU layers expand convolutions into matrix products. Other runtimes run the GPU layers faster.
        stages = build_stages(self.config, self.preprocessing, len(self.class_names), 0.0, "gpu", UserOverrides(model))
        self._recipe = stages[-1].recipe
        self.weights = unflatten_tree(saved.weights, self._recipe.infer_weight_shapes())

    def compute_probabilities(self, weights: PyTree, examples: Array) -> Array:
        """`examples` are pixels from 0 to 255 in the model's input shape, or feature vectors."""
        return jax.nn.softmax(self._recipe.predict(weights, self.preprocessing.normalise_inputs(examples)).logits)

    def find_used_weights(self) -> dict[str, np.ndarray]:
        """Returns the arrays that prediction reads, by names such as `averages.0.head.bias`."""
        example = jax.ShapeDtypeStruct((1, *self.preprocessing.shape), np.float32)
        jaxpr = jax.make_jaxpr(self.compute_probabilities)(self.weights, example).jaxpr
        used = {id(variable) for equation in jaxpr.eqns for variable in equation.invars}
        inputs = zip(flatten_tree(self.weights).items(), jaxpr.invars, strict=False)
        return {name: array for (name, array), variable in inputs if id(variable) in used}
