"""Builds a recipe from an objective, for one or more networks with optional exponential moving averages (EMA).

The networks are a Python list, not a vmapped axis, because XLA runs batched convolutions at half the speed.
"""

import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ec_jax.data.batch import Batch
from ec_jax.models import Outputs
from ec_jax.recipes.interface import Learner, Parts, Recipe, StepResult
from ec_jax.recipes.optimizer import StepCounter
from ec_jax.runtime.sharding import PyTree


class Networks:
    """The networks during one step, indexed from 0."""

    def __init__(self, parts: Parts, weights: PyTree, params: PyTree, key: Array) -> None:
        self._parts = parts
        self._weights = weights
        self._params = params
        self._keys = (jax.random.fold_in(key, index) for index in itertools.count())
        self.stats = list(weights["stats"])
        """Each model's state, such as its batch statistics."""
        self.memory = weights.get("memory")
        """The recipe's custom state, if any. An objective assigns the next value."""

    def __len__(self) -> int:
        return len(self._params)

    def train(self, index: int, inputs: Array, *, keep_state: bool = True) -> Outputs:
        """Runs a differentiable pass in training mode. With `keep_state`, it updates the batch statistics."""
        outputs, state = self._parts.forward_train(self._params[index], self.stats[index], inputs, next(self._keys))
        if keep_state:
            self.stats[index] = state
        return outputs

    def forward_no_grad(self, index: int, inputs: Array) -> Outputs:
        """Runs a pass in training mode that has no gradient and does not update the batch statistics."""
        params = self._weights["params"][index]
        return self._parts.forward_train(params, self._weights["stats"][index], inputs, next(self._keys))[0]

    def forward_ema(self, index: int, inputs: Array) -> Outputs:
        """Runs the EMA weights in training mode, which updates the batch statistics to match them."""
        params = self._weights["averages"][index]
        outputs, self.stats[index] = self._parts.forward_train(params, self.stats[index], inputs, next(self._keys))
        return outputs

    def forward_ema_eval(self, index: int, inputs: Array) -> Outputs:
        """Runs the EMA weights in inference mode."""
        return self._parts.forward_eval(self._weights["averages"][index], self._weights["stats"][index], inputs)


Objective = Callable[[Networks, Batch, StepCounter, Array], StepResult]
"""`objective(networks, batch, counter, key)` returns the predictions and the mean of the networks' losses."""


def average_outputs(members: Sequence[Outputs]) -> Outputs:
    """Returns the mean logits, the first member's features, and all logits `[batch, members, classes]` as `details`."""
    if len(members) == 1:
        return members[0]
    logits = jnp.stack([member.logits for member in members], axis=1)
    return Outputs(logits.mean(1), members[0].features, logits)


def build(
    parts: Parts,
    objective: Objective,
    *,
    count: int = 1,
    average_decay: float | None = None,
    predictors: tuple[str, ...] = ("params",),
    memory: Callable[[], PyTree] | None = None,
) -> Recipe:
    """Builds a recipe that trains `count` networks on `objective`.

    Args:
        parts: the model, preprocessing and optimiser.
        objective: the function that a step minimises.
        count: the number of independently initialised networks.
        average_decay: if given, each network has an EMA of its weights with this decay.
        predictors: which of `params` and `averages` form the ensemble that predicts.
        memory: returns the initial value of `Networks.memory`, which is stored with the weights.
    """

    def init(key: Array) -> Learner:
        params, stats = zip(*map(parts.init_network, jax.random.split(key, count)), strict=True)
        weights = {"params": list(params), "stats": list(stats)}
        if average_decay is not None:
            weights["averages"] = jax.tree.map(jnp.copy, weights["params"])
        if memory is not None:
            weights["memory"] = memory()
        return Learner(weights, parts.optimizer.init(weights["params"]))

    def train_step(learner: Learner, batch: Batch, counter: StepCounter, key: Array) -> tuple[Learner, StepResult]:
        def compute_total_loss(params: PyTree) -> tuple[Array, tuple[StepResult, PyTree, PyTree]]:
            networks = Networks(parts, learner.weights, params, jax.random.fold_in(key, 2**30))
            result = objective(networks, batch, counter, key)
            return count * result.loss, (result, networks.stats, networks.memory)

        grads, (result, stats, next_memory) = jax.grad(compute_total_loss, has_aux=True)(learner.weights["params"])
        params, optimizer_state = parts.optimizer.update(learner.weights["params"], grads, learner.optimizer, counter)
        weights = {"params": params, "stats": stats}
        if memory is not None:
            weights["memory"] = next_memory
        if average_decay is not None:
            # Without this warm-up, a decay of 0.999 would retain the initialisation for thousands of steps.
            decay = jnp.minimum(average_decay, (1 + counter.step) / (10 + counter.step))
            weights["averages"] = optax.incremental_update(params, learner.weights["averages"], 1 - decay)
        return Learner(weights, optimizer_state), result

    def predict(weights: PyTree, inputs: Array) -> Outputs:
        members = [(weights[name][i], weights["stats"][i]) for name in predictors for i in range(count)]
        return average_outputs([parts.forward_eval(params, stats, inputs) for params, stats in members])

    return Recipe(init, train_step, predict)
