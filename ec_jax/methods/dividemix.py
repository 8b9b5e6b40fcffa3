"""DivideMix (Li et al. 2020): each of two networks' losses determine the other's labelled set in MixMatch.

Departures: the losses are those of the last epoch's training steps; the mixture is initialised by a split at the mean,
not by k-means; small classes are protected; and the warm-up has no entropy penalty, because a method does not know the
noise type. `recipes/mixmatch.py` lists the other departures.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ec_jax.checks import between
from ec_jax.losses import cross_entropy
from ec_jax.models import Outputs
from ec_jax.recipes import Signals, StepCounter, mixmatch
from ec_jax.selection.pieces import rank_within_groups
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage, Verdict

_RAMP_FRACTION = 16 / 300


def defaults() -> Settings:
    return {"warmup_fraction": 0.1, "mix_alpha": 4.0, "sharpening": 0.5, "unlabelled_weight": 25.0}


def estimate_clean_probability(losses: Array, among: Array) -> Array:
    """Returns each loss's posterior probability for the lower component of a two-component Gaussian mixture.

    The mixture is fitted by ten EM iterations to the losses in the mask `among`, scaled to [0, 1].
    """
    low = losses.min(where=among, initial=jnp.inf)
    high = losses.max(where=among, initial=-jnp.inf)
    x = jnp.where(among, (losses - low) / (high - low + 1e-12), 0)[None]

    def run_em_step(responsibilities: Array, _: None) -> tuple[Array, Array]:
        responsibilities *= among[None]
        sizes = responsibilities.sum(1, keepdims=True) + 1e-6
        means = (responsibilities * x).sum(1, keepdims=True) / sizes
        stds = jnp.sqrt((responsibilities * jnp.square(x - means)).sum(1, keepdims=True) / sizes + 5e-4)
        return jax.nn.softmax(jnp.log(sizes) + jax.scipy.stats.norm.logpdf(x, means, stds), axis=0), means

    is_low = x[0] <= x[0].mean(where=among)
    responsibilities, means = jax.lax.scan(run_em_step, jnp.stack([is_low, ~is_low], dtype=jnp.float32), length=10)
    return responsibilities[means[-1].argmin()]


def _mask_small_classes(sizes: Array) -> Array:
    return (sizes > 0) & (2 * sizes <= sizes.max())


def find_protected_labels(trusted: Array, losses: Array, labels: Array, among: Array, num_classes: int) -> Array:
    """Returns a mask of the labels to train on even if they are not `trusted`, so that no class is rejected entirely.

    All losses of a small or hard class are high, yet every class receives a similar number of wrong labels. So a class
    that is at most half as large as the largest, or is trusted less than half as often as the others, loses no more
    labels than the other classes do on average, and at most half of its labels.
    """
    sizes = jnp.zeros(num_classes).at[labels].add(among)
    kept = jnp.zeros(num_classes).at[labels].add(among & trusted)
    other_sizes = sizes.sum() - sizes
    other_kept = kept.sum() - kept
    at_risk = _mask_small_classes(sizes) | (2 * kept * other_sizes < sizes * other_kept)
    max_rejected = jnp.minimum((other_sizes - other_kept) / jnp.maximum((sizes > 0).sum() - 1, 1), sizes // 2)
    loss_ranks = rank_within_groups(jnp.where(among, labels, num_classes), num_classes + 1, -losses)
    return among & at_risk[labels] & (loss_ranks >= max_rejected[labels])


def estimate_label_trust(losses: Array, labels: Array, among: Array, num_classes: int) -> Array:
    """Returns each label's clean probability under the mixture, or 1 if the label is protected."""
    imbalanced = _mask_small_classes(jnp.zeros(num_classes).at[labels].add(among)).any()
    # With imbalanced classes the mixture separates them even on clean data, so the label's probability is a floor.
    trust = jnp.maximum(estimate_clean_probability(losses, among), jnp.where(imbalanced, jnp.exp(-losses), 0))
    return jnp.where(find_protected_labels(trust > 0.5, losses, labels, among, num_classes), 1, trust)


def build_stage(setup: Setup, semi_supervised: bool = True, **options: Any) -> Stage:
    """Builds DivideMix's stage. `options` are passed to `mixmatch.build`.

    If `semi_supervised` is false, there is no MixUp and the rejected examples have no loss.
    """
    warmup_epochs = setup.get_epoch_count("method.warmup_fraction")
    weight = between(setup.config, "method.unlabelled_weight", 0)

    def get_loss_options(counter: StepCounter) -> mixmatch.LossOptions:
        ramped = mixmatch.compute_ramped_options(counter, warmup_epochs, weight, _RAMP_FRACTION)
        return ramped if semi_supervised else ramped._replace(use_mixup=False, unlabelled_weight=jnp.zeros(()))

    def measure_member_losses(outputs: Outputs, labels: Array) -> Signals:
        return {"member_loss": jax.vmap(cross_entropy, (1, None), 1)(outputs.details, labels)}

    def update_trust(trust: Array, evidence: Signals, context: SelectorContext, epoch: Array) -> tuple[Array, Verdict]:
        estimate = jax.vmap(lambda x: estimate_label_trust(x, context.labels, context.keep, setup.num_classes), 1, 1)
        peer_losses = evidence["member_loss"][:, ::-1]
        trust = jnp.where(epoch >= warmup_epochs, estimate(peer_losses), trust)
        return trust, Verdict(metrics={"num_kept": (context.keep & (trust.mean(1) > 0.5)).sum()})

    def select_examples(trust: Array, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
        return Selection(context.keep & (trust.mean(1) > 0.5), (-trust.mean(1),), {"trust": trust.mean(1)})

    recipe = mixmatch.build(setup.parts, schedule=get_loss_options, **mixmatch.read_options(setup.config), **options)
    selector = Selector(
        lambda n: jnp.ones((n, 2)), update_trust, lambda trust, _: {"trust": trust}, select_examples, ("member_loss",)
    )
    return Stage("training", recipe._replace(measure=measure_member_losses), setup.config.train.epochs, selector)


def build(setup: Setup) -> list[Stage]:
    return [build_stage(setup)]
