"""The types that every recipe uses."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from ec_jax.data.batch import Batch
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.models.interface import Model, Outputs, wrap_linen_module
from ec_jax.recipes.optimizer import Optimizer, StepCounter
from ec_jax.runtime.sharding import PyTree


class Learner(NamedTuple):
    """A recipe's state, which each step replaces. `weights` is all that `Recipe.predict` needs."""

    weights: PyTree
    optimizer: optax.OptState


class StepResult(NamedTuple):
    """A step's outputs for its batch."""

    outputs: Outputs
    """The recipe's prediction for each example, from before the update."""
    loss: Array
    """The scalar that the step minimises."""


class Recipe(NamedTuple):
    """Functions that initialise, train and apply one or more networks. `networks.build` derives them from a loss."""

    init: Callable[[Array], Learner]
    """`init(key)` returns the initial state."""
    step: Callable[[Learner, Batch, StepCounter, Array], tuple[Learner, StepResult]]
    """`step(learner, batch, counter, key)` trains on one batch."""
    predict: Callable[[PyTree, Array], Outputs]
    """`predict(weights, inputs)` runs on normalised inputs in inference mode: no example may affect another."""
    measure: Callable[[Outputs, Array], dict[str, Array]] = lambda *_: {}
    """`measure(outputs, labels)` returns signals `[batch, ...]` in addition to `compute_standard_signals`."""
    prune_weights: Callable[[PyTree], PyTree] = lambda weights: weights
    """`prune_weights(weights)` returns the part of the weights that `model.npz` stores."""

    def infer_weight_shapes(self) -> PyTree:
        """Returns the shapes and dtypes of the weights without allocating them."""
        return jax.eval_shape(lambda: self.init(jax.random.key(0)).weights)


class Parts:
    """The model, preprocessing and optimiser that recipes are built from.

    The functions that call the model are jitted, so that all networks in a recipe share one trace. `init_network`
    returns `(params, state)`, `forward_train` returns `(outputs, new state)` and `forward_eval` returns the outputs.
    """

    def __init__(self, model: Model, preprocessing: Preprocessing, optimizer: Optimizer) -> None:
        self.model = model
        self.preprocessing = preprocessing
        self.optimizer = optimizer
        self.init_network = jax.jit(self._init_network)
        self.forward_train = jax.jit(self._forward_train)
        self.forward_eval = jax.jit(self._forward_eval)

    def with_model(self, model: Model | nn.Module) -> "Parts":
        """Returns a copy with another `model` that returns `Outputs`, such as one from `models.with_head`."""
        model = wrap_linen_module(model) if isinstance(model, nn.Module) else model
        return Parts(model, self.preprocessing, self.optimizer)

    def _init_network(self, key: Array) -> tuple[PyTree, PyTree]:
        return self.model.init(key, jnp.zeros((1, *self.preprocessing.shape)))

    def _forward_train(self, params: PyTree, state: PyTree, inputs: Array, key: Array) -> tuple[Outputs, PyTree]:
        return self.model.apply(params, state, inputs, train=True, key=key)

    def _forward_eval(self, params: PyTree, state: PyTree, inputs: Array) -> Outputs:
        return Outputs(*self.model.apply(params, state, inputs, train=False, key=None)[0])
