"""Supervised training of one network on the given labels."""

from collections.abc import Callable
from typing import Any

from jax import Array

from ec_jax.data.batch import Batch
from ec_jax.losses import batch_mean, cross_entropy
from ec_jax.models import Outputs
from ec_jax.recipes import networks
from ec_jax.recipes.interface import Parts, Recipe, StepResult
from ec_jax.recipes.optimizer import StepCounter

Loss = Callable[[Outputs, Batch, StepCounter], Array]
"""`loss(outputs, batch, counter)` returns one value per example."""


def _compute_cross_entropy(outputs: Outputs, batch: Batch, counter: StepCounter) -> Array:
    return cross_entropy(outputs.logits, batch.labels)


def build(parts: Parts, loss: Loss = _compute_cross_entropy, **options: Any) -> Recipe:
    """Builds a recipe that minimises `loss`. `options` are passed to `networks.build`."""

    def compute_objective(network: networks.Networks, batch: Batch, counter: StepCounter, key: Array) -> StepResult:
        outputs = network.train(0, parts.preprocessing.training_view(key, batch.images))
        return StepResult(outputs, batch_mean(loss(outputs, batch, counter), batch.valid))

    return networks.build(parts, compute_objective, **options)
