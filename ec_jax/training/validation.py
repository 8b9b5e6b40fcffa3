"""The end of an epoch: the divergence check, validation, and the selector's update."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ec_jax.recipes import gradients
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.sharding import fetch_arrays
from ec_jax.training.evaluation import evaluate_model
from ec_jax.training.stage_context import StageContext
from ec_jax.training.state import Position, Record, StageState

_MAX_TRAIN_LOSS = 1e4


@jax.jit
def _compute_accuracy(predictions: Array, labels: Array, keep: Array) -> Array:
    return jnp.count_nonzero(keep & (predictions == labels)) / jnp.count_nonzero(keep)


def _check_loss(loss: float, limit: float, stage_name: str, position: Position) -> float:
    if not loss < limit:
        epoch = position.epoch + (position.step > 0)
        raise UserError(
            f"Training diverged: the loss reached {loss:.3g} in epoch {epoch} of {stage_name}. Lower "
            "train.learning_rate or raise train.warmup_fraction, and use a new --workdir. Older checkpoints are intact."
        )
    return loss


def check_train_loss(trainer: StageContext, state: StageState) -> float:
    """Returns the mean training loss of the epoch so far. Raises `UserError` if it is NaN or >= 1e4."""
    num_seen = state.position.step * trainer.steps.sizes.train or len(trainer.indices)
    loss = float(fetch_arrays(state.train.loss_sum)) / num_seen
    return _check_loss(loss, _MAX_TRAIN_LOSS, trainer.stage.name, state.position)


def validate_epoch(trainer: StageContext, state: StageState) -> tuple[StageState, Record, bool]:
    """Validates and updates the selector. Returns the state, the epoch's metrics and whether to stop early."""
    context = trainer.context
    stage = trainer.stage
    position = state.position
    record = {"stage": stage.name, "epoch": position.epoch, "train_loss": check_train_loss(trainer, state)}
    state = state._replace(train=state.train._replace(loss_sum=context.devices.put_arrays(np.float32(0))))
    if stage.pretrains:
        return _record_best_epoch(trainer, state, None), record, False

    indices = np.flatnonzero(context.validation)
    result = evaluate_model(trainer.steps.scorer, state.train.learner.weights, context.loader, indices)
    examples = trainer.selector_context
    train_accuracy = _compute_accuracy(state.train.evidence["prediction"], examples.labels, examples.keep)
    record["train_accuracy"] = float(fetch_arrays(train_accuracy))
    record["validation_loss"] = _check_loss(float(result.loss.mean()), math.inf, stage.name, position)
    record["validation_accuracy"] = result.accuracy
    deliver = context.settings.deliver
    prefers_last = stage.resists_memorisation if deliver == "auto" else deliver == "last"
    delivers_last = prefers_last and position.stage == len(context.stages) - 1
    if delivers_last or result.accuracy >= (position.best_accuracy or 0):
        state = _record_best_epoch(trainer, state, result.accuracy)
    has_stalled = 0 < stage.patience <= position.epoch - state.position.best_epoch
    if stage.selector.observe is None or position.epoch < stage.selector.first_epoch:
        return state, record, has_stalled
    state, metrics, done = _update_selector(trainer, state, result.accuracy)
    return state, record | metrics, done or has_stalled


def _record_best_epoch(trainer: StageContext, state: StageState, accuracy: float | None) -> StageState:
    position = state.position._replace(best_epoch=state.position.epoch, best_accuracy=accuracy)
    return state._replace(best=trainer.steps.copy_weights(state.train.learner.weights), position=position)


def _update_selector(trainer: StageContext, state: StageState, accuracy: float) -> tuple[StageState, Record, bool]:
    context = trainer.context
    names = trainer.stage.signals
    evidence = state.train.evidence
    needs_gradients = not gradients.SIGNALS.keys().isdisjoint(names)
    if needs_gradients or context.settings.evidence == "pass":
        view_rng = None if needs_gradients else trainer.create_epoch_rng("views", state.position)
        weights = state.train.learner.weights
        evidence = trainer.steps.scorer.score_examples(weights, context.loader, trainer.indices, names, view_rng)
    epoch, device_accuracy = context.devices.put_arrays((np.int32(state.position.epoch), np.float32(accuracy)))
    selector_context = trainer.selector_context._replace(validation_accuracy=device_accuracy)
    selector_state, verdict = trainer.selector.observe(state.selector, evidence, selector_context, epoch)
    done, metrics = fetch_arrays(verdict)
    advice = context.devices.synchronize_cpu_devices(trainer.selector.advise(selector_state, trainer.selector_context))
    state = state._replace(train=state.train._replace(advice=advice), selector=selector_state)
    return state, {name: value.item() for name, value in metrics.items()}, bool(done)
