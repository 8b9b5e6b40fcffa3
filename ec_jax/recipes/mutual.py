"""Mutual distillation between two networks, each with an EMA of its weights (Yuan et al. 2025, D.4)."""

import jax.numpy as jnp
from jax import Array

from ec_jax.data.batch import Batch
from ec_jax.losses import batch_mean, compute_distillation_loss, cross_entropy
from ec_jax.recipes import networks
from ec_jax.recipes.interface import Parts, Recipe, StepResult
from ec_jax.recipes.optimizer import StepCounter


def build(parts: Parts, *, distillation_weight: float, temperature: float, average_decay: float) -> Recipe:
    """Builds a recipe in which each network minimises CE + w T² KL(target ‖ its softmax at temperature T).

    The target is the mean softened prediction of the other network and that network's EMA. One forward pass serves
    as teacher, student and source of signals, where the reference code makes three.
    """

    def compute_objective(models: networks.Networks, batch: Batch, counter: StepCounter, key: Array) -> StepResult:
        inputs = parts.preprocessing.training_view(key, batch.images)
        ema = [models.forward_ema_eval(i, inputs) for i in range(2)]
        online = [models.train(i, inputs) for i in range(2)]
        losses = jnp.zeros(len(inputs))
        for student, peer in (0, 1), (1, 0):
            teachers = [online[peer].logits, ema[peer].logits]
            losses += cross_entropy(online[student].logits, batch.labels)
            losses += distillation_weight * compute_distillation_loss(online[student].logits, teachers, temperature)
        return StepResult(networks.average_outputs(online + ema), batch_mean(losses, batch.valid) / 2)

    predictors = "params", "averages"
    return networks.build(parts, compute_objective, count=2, average_decay=average_decay, predictors=predictors)
