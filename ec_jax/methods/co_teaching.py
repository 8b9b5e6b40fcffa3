"""Co-teaching (Han et al. 2018): each of two networks trains on the other's lowest-loss examples of a batch.

Departures: the loss is divided by the number of kept examples once, not twice, and both networks predict together.
"""

import jax.numpy as jnp
from jax import Array

from ec_jax.data.batch import Batch
from ec_jax.losses import batch_mean, cross_entropy
from ec_jax.recipes import Signals, StepCounter, StepResult, networks
from ec_jax.stages import Selector, SelectorContext, Settings, Setup, Stage


def defaults() -> Settings:
    return {"ramp_fraction": 9 / 200}


def compute_exchanged_loss(losses: Array, valid: Array, forget_rate: Array) -> Array:
    """Averages `losses[2, batch]`. Each network skips the fraction `forget_rate` with the other's highest losses."""
    ranks = jnp.where(valid[None], losses, jnp.inf).argsort(1).argsort(1)
    keep_count = jnp.maximum(jnp.floor((1 - forget_rate) * valid.sum() + 1e-3), 1)
    return batch_mean(losses, ranks[::-1] < keep_count) * valid.sum() / keep_count


def _broadcast_noise_rate(state: None, context: SelectorContext) -> Signals:
    return {"noise_rate": jnp.full_like(context.labels, context.noise_rate, jnp.float32)}


def build(setup: Setup) -> list[Stage]:
    ramp_epochs = setup.get_epoch_count("method.ramp_fraction")

    def compute_objective(models: networks.Networks, batch: Batch, counter: StepCounter, key: Array) -> StepResult:
        inputs = setup.parts.preprocessing.training_view(key, batch.images)
        members = [models.train(i, inputs) for i in range(2)]
        losses = jnp.stack([cross_entropy(outputs.logits, batch.labels) for outputs in members])
        forget_rate = batch.advice["noise_rate"][0] * jnp.minimum(counter.epoch / ramp_epochs, 1)
        return StepResult(networks.average_outputs(members), compute_exchanged_loss(losses, batch.valid, forget_rate))

    recipe = networks.build(setup.parts, compute_objective, count=2)
    training = Stage("training", recipe, setup.config.train.epochs, Selector(advise=_broadcast_noise_rate))
    return [*setup.finding_noise_rate(), training]
