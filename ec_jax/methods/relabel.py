"""Relabel: one network, trained once on soft labels from a teacher and a learned noise model.

`selection.relabel` computes the targets. As in Mean Teacher (Tarvainen and Valpola 2017) a teacher is the EMA of a
network's weights, and as in FixMatch (Sohn et al. 2020) it gets a weak view while the network trains on a strong view.

Network 0 is delivered, and on a large dataset it is its own teacher. On a small one it would memorise a wrong label and
then confirm it, so the teachers are cross-fitted: network k >= 1 never trains on fold k, and is that fold's teacher.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from ml_collections.config_dict import placeholder

from ec_jax import selection
from ec_jax.checks import between
from ec_jax.data.batch import Batch
from ec_jax.losses import batch_mean
from ec_jax.models import Outputs
from ec_jax.recipes import Recipe, Signals, StepCounter, StepResult, networks
from ec_jax.runtime.sharding import PyTree
from ec_jax.selection.relabelling import bound_noise_rate
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage, Verdict

_TEACHER_SIGNALS = ("score", "suggested_label", "teacher_confidence", "teacher_disagrees")


class RelabelOptions(NamedTuple):
    """The settings of one stage, as `docs/relabel.md` explains them. With `folds=0`, network 0 teaches itself."""

    warmup_fraction: float | None
    sharpening: float
    average_decay: float
    hard_fraction: float
    alignment: float
    folds: int


AFTER_SELECTION = RelabelOptions(0.2, 0.3, 0.99, hard_fraction=0.0, alignment=0.0, folds=0)
"""The options of another method's final stage, whose warm-up trains on the labels that its rounds selected."""


def defaults() -> Settings:
    targets = {"warmup_fraction": placeholder(float), "sharpening": 0.3, "hard_fraction": 0.8, "alignment": 1.0}
    return targets | {"average_decay": 0.99, "folds": 3, "cross_fit_limit": 5000}


def _assign_folds(context: SelectorContext, num_folds: int) -> Array:
    """Returns `int[n]` from 0 to `num_folds - 1`: random, but independent of the padding and so of the device count."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(context.key, jnp.arange(len(context.labels)))
    return jax.vmap(lambda key: jax.random.randint(key, (), 0, num_folds))(keys)


def _build_recipe(setup: Setup, options: RelabelOptions) -> Recipe:
    """Builds a recipe whose `Outputs.details` are the noise state and the logits `[batch, teachers, classes]`."""
    parts = setup.parts
    teachers = range(1, 1 + options.folds) or range(1)

    def compute_objective(network: networks.Networks, batch: Batch, counter: StepCounter, key: Array) -> StepResult:
        teacher_key, student_key = jax.random.split(key)
        # The batch statistics come from the EMA's pass, so they match the EMA weights and undistorted images.
        weak_view = parts.preprocessing.make_weak_view(teacher_key, batch.images)
        averages = [network.forward_ema(index, weak_view) for index in range(len(network))]
        teacher_logits = jnp.stack([averages[index].logits for index in teachers], axis=1)
        folds = batch.advice.get("fold", jnp.zeros_like(batch.labels))
        logits = jnp.take_along_axis(teacher_logits, folds[:, None, None], axis=1)[:, 0]
        network.memory, targets = selection.relabel(
            network.memory,
            logits,
            batch.labels,
            progress=counter.progress,
            num_examples=counter.steps_per_epoch * len(batch.labels),
            valid=batch.valid,
            believed=batch.advice["keep"],
            memorising=batch.advice["memorising"][0],
            warmup=options.warmup_fraction,
            sharpening=options.sharpening,
            hard_fraction=options.hard_fraction,
            alignment=options.alignment,
        )
        inputs = parts.preprocessing.training_view(student_key, batch.images)

        def compute_loss(index: int) -> Array:
            losses = optax.softmax_cross_entropy(network.train(index, inputs, keep_state=False).logits, targets)
            return batch_mean(losses, batch.valid & (folds != index - 1))

        loss = sum(map(compute_loss, range(len(network)))) / len(network)
        return StepResult(Outputs(logits, averages[0].features, (network.memory, teacher_logits)), jnp.asarray(loss))

    def predict(weights: PyTree, inputs: Array) -> Outputs:
        members = zip(weights["averages"], weights["stats"], strict=True)
        outputs = [parts.forward_eval(params, stats, inputs) for params, stats in members]
        teacher_logits = jnp.stack([outputs[index].logits for index in teachers], axis=1)
        return outputs[0]._replace(details=(weights["memory"], teacher_logits))

    def score_labels(state: PyTree, logits: Array, labels: Array) -> Signals:
        posterior = selection.label_posterior(state, logits, labels, sharpening=options.sharpening)
        alternatives = jnp.where(jax.nn.one_hot(labels, setup.num_classes, dtype=bool), 0, posterior)
        score = jnp.minimum(alternatives.sum(1), 1)
        suggested = jnp.where(score > 0.5, alternatives.argmax(1), labels)
        values = score, suggested, jax.nn.softmax(logits).max(1), logits.argmax(1) != labels
        return dict(zip(_TEACHER_SIGNALS, values, strict=True))

    def drop_teachers(weights: PyTree) -> PyTree:
        return weights | {name: weights[name][:1] for name in ("params", "stats", "averages")}

    create_state = functools.partial(selection.init_relabel, setup.num_classes)
    recipe = networks.build(
        parts, compute_objective, count=1 + options.folds, average_decay=options.average_decay, memory=create_state
    )
    score_by_teacher: Callable[..., Signals] = jax.vmap(score_labels, (None, 1, None), 1)
    return recipe._replace(
        predict=predict,
        measure=lambda outputs, labels: score_by_teacher(*outputs.details, labels),
        prune_weights=drop_teachers,
    )


def _update_state(state: Array, evidence: Signals, context: SelectorContext, epoch: Array) -> tuple[Array, Verdict]:
    """The state is the scalar `selection.memorisation`, broadcast to every example."""
    agreement = jnp.mean(evidence["prediction"] == context.labels, where=context.pool)
    memorising = selection.memorisation(
        agreement, context.validation_accuracy, num_held_out=context.num_validation, epochs=epoch
    )
    return jnp.full_like(state, memorising), Verdict(metrics={"memorising": memorising})


@functools.partial(jax.jit, static_argnums=(2, 3))
def _summarise_scores(signals: Signals, context: SelectorContext, num_folds: int, num_classes: int) -> Selection:
    """Rejects the labels that are more probably wrong than right, given each teacher's `signals` `[n, teachers]`."""
    folds = _assign_folds(context, max(num_folds, 1))
    score, suggested, confidence, disagrees = (
        jnp.take_along_axis(signals[name], folds[:, None], axis=1)[:, 0] for name in _TEACHER_SIGNALS
    )
    unseen = context.pool if num_folds else jnp.asarray(context.validation)
    bounds = bound_noise_rate(confidence, disagrees, unseen, num_classes)
    # Memorised labels lower the mean score, so it is held to within two standard errors of the mean on unseen labels.
    lowest = score.mean(where=unseen) - 2 * score.std(where=unseen) / jnp.sqrt(unseen.sum())
    rate = jnp.maximum(score.mean(where=context.pool), lowest)
    bounds = jnp.stack([jnp.minimum(bounds[0], rate), jnp.maximum(bounds[1], rate)])
    columns = {"score": score, "suggested_label": suggested}
    return Selection(context.pool & (score <= 0.5), (score,), columns, noise_rate=rate, noise_range=bounds)


def build_stage(setup: Setup, name: str, options: RelabelOptions) -> Stage:
    """Builds a stage on all examples. Labels that earlier stages removed contribute only through the posterior."""

    def get_step_inputs(state: Array, context: SelectorContext) -> Signals:
        folds = {"fold": _assign_folds(context, options.folds)} if options.folds else {}
        return {"keep": context.keep, "memorising": state} | folds

    def select_examples(state: Array, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
        signals = score(context.pool | context.validation, _TEACHER_SIGNALS)
        return _summarise_scores(signals, context, options.folds, setup.num_classes)

    selector = Selector(jnp.zeros, None if options.folds else _update_state, get_step_inputs, select_examples)
    stage = Stage(name, _build_recipe(setup, options), setup.config.train.epochs, selector, sees_removed=True)
    return stage._replace(resists_memorisation=options.folds > 0)


def build(setup: Setup) -> list[Stage]:
    config = setup.config
    folds = between(config, "method.folds", 2, 10)
    cross_fit_limit = between(config, "method.cross_fit_limit", 0)
    options = RelabelOptions(
        None if config.method.warmup_fraction is None else between(config, "method.warmup_fraction", 0, 1),
        between(config, "method.sharpening", 0, 10),
        between(config, "method.average_decay", 0, 1, open_high=True),
        between(config, "method.hard_fraction", 0, 1),
        between(config, "method.alignment", 0, 3),
        folds if setup.num_examples is not None and setup.num_examples <= cross_fit_limit else 0,
    )
    return [build_stage(setup, "training", options)]
