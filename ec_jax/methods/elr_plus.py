"""ELR+ (Liu et al. 2020): early-learning regularisation with two networks, EMA weights and MixUp.

Each network minimises CE + λ log(1 - ⟨p, t⟩) on mixed examples. An example's target t is a moving average, over epochs,
of the predictions of the other network's EMA, so it retains the predictions from before memorisation.

Departures: the networks share their batches, and each example has a separate MixUp weight. The EMAs predict, and their
decay warms up as in `networks.build`. The settings are the reference code's for CIFAR-10: on CIFAR-100 it also ramps
λ up and multiplies the labels by t. The targets take 12 bytes per example and class.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ec_jax.checks import between
from ec_jax.data.augmentation import apply_mixup, sample_mixup_weights
from ec_jax.data.batch import Batch
from ec_jax.losses import batch_mean
from ec_jax.models import Outputs
from ec_jax.recipes import Signals, StepCounter, StepResult, networks
from ec_jax.stages import Selector, SelectorContext, Settings, Setup, Stage, Verdict


def defaults() -> Settings:
    return {"penalty": 3.0, "target_decay": 0.7, "mix_alpha": 1.0, "average_decay": 0.997}


def _compute_regularizer(logits: Array, targets: Array) -> Array:
    """Returns log(1 - ⟨p, t⟩) per example. Clipping keeps it finite."""
    agreement = (jnp.clip(jax.nn.softmax(logits), 1e-4, 1 - 1e-4) * targets).sum(1)
    return jnp.log(jnp.maximum(1 - agreement, 1e-4))


def _measure_probabilities(outputs: Outputs, labels: Array) -> Signals:
    return {"probabilities": jax.nn.softmax(outputs.details).astype(jnp.float16)}


def build(setup: Setup) -> list[Stage]:
    penalty = between(setup.config, "method.penalty", 0)
    alpha = between(setup.config, "method.mix_alpha", 0, open_low=True)
    target_decay = between(setup.config, "method.target_decay", 0, 1, open_high=True)
    decay = between(setup.config, "method.average_decay", 0, 1, open_high=True)

    def update_targets(history: Array, probs: Array) -> Array:
        """Both arguments are `[examples, networks, classes]`."""
        return target_decay * history.astype(jnp.float32) + (1 - target_decay) * probs.astype(jnp.float32)

    def compute_objective(models: networks.Networks, batch: Batch, counter: StepCounter, key: Array) -> StepResult:
        view_key, mix_key = jax.random.split(key)
        inputs = setup.parts.preprocessing.training_view(view_key, batch.images)
        ema_outputs = networks.average_outputs([models.forward_ema(i, inputs) for i in range(2)])
        targets = update_targets(batch.advice["history"], jax.nn.softmax(ema_outputs.details))
        labels = jax.nn.one_hot(batch.labels, setup.num_classes)
        losses = jnp.zeros(len(inputs))
        for i, weights in enumerate(sample_mixup_weights(mix_key, alpha, (2, len(inputs)))):
            logits = models.train(i, apply_mixup(inputs, weights), keep_state=False).logits
            losses += optax.softmax_cross_entropy(logits, apply_mixup(labels, weights))
            losses += penalty * _compute_regularizer(logits, apply_mixup(targets[:, 1 - i], weights))
        return StepResult(ema_outputs, batch_mean(losses, batch.valid) / 2)

    def init_history(num_examples: int) -> Array:
        return jnp.zeros((num_examples, 2, setup.num_classes), jnp.float16)

    def update_history(history: Array, evidence: Signals, _: SelectorContext, epoch: Array) -> tuple[Array, Verdict]:
        return update_targets(history, evidence["probabilities"]).astype(history.dtype), Verdict()

    recipe = networks.build(setup.parts, compute_objective, count=2, average_decay=decay, predictors=("averages",))
    selector = Selector(init_history, update_history, lambda state, _: {"history": state}, signals=("probabilities",))
    return [Stage("training", recipe._replace(measure=_measure_probabilities), setup.config.train.epochs, selector)]
