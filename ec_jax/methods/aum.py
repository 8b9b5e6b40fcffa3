"""Area under the margin (Pleiss et al. 2020): removes the examples whose margins are as low as mislabelled ones'.

Threshold examples are mislabelled deliberately, with an extra class: one in `num_classes + 1`, as in the paper. An
example's area is the sum of its margins over the epochs.

Departures: the scoring runs use the run's schedule, shortened, and the extra class's logit comes from a separate
layer, so that any model works.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from ec_jax.checks import between
from ec_jax.losses import cross_entropy
from ec_jax.models import Outputs, with_head
from ec_jax.recipes import Signals, signals, supervised
from ec_jax.stages import ScoreFunction, Selection, Selector, SelectorContext, Settings, Setup, Stage, Verdict


def defaults() -> Settings:
    return {"scoring_fraction": 0.5, "percentile": 99.0}


class _ExtraClassHead(nn.Module):
    @nn.compact
    def __call__(self, outputs: Outputs) -> Outputs:
        logits, features, _ = outputs
        extra = features @ self.param("head_extra", nn.initializers.lecun_normal(), (features.shape[1], 1))
        return Outputs(jnp.concatenate([logits, extra], axis=1), features)


def flag_low_areas(areas: Array, is_threshold: Array, percentile: float) -> Array:
    """Returns a mask of the `areas` below `percentile` of the threshold examples' areas."""
    return areas < jnp.nanpercentile(jnp.where(is_threshold, areas, jnp.nan), percentile)


def _build_selector(setup: Setup, run_index: int) -> Selector:
    """Builds the selector of scoring run 0 or 1. Their threshold examples are disjoint.

    An example is removed only if it is flagged in every run in which it is not a threshold example.
    """
    percentile = between(setup.config, "method.percentile", 0, 100)

    def mask_threshold_examples(context: SelectorContext) -> Array:
        groups = jax.random.randint(context.key, context.pool.shape, 0, setup.num_classes + 1)
        return context.pool & (groups == run_index)

    def add_margins(areas: Array, evidence: Signals, context: SelectorContext, epoch: Array) -> tuple[Array, Verdict]:
        margin = jnp.where(mask_threshold_examples(context), evidence["extra_margin"], evidence["margin"])
        return jnp.where(epoch > 1, areas + margin, areas), Verdict()

    def assign_labels(areas: Array, context: SelectorContext) -> Signals:
        return {"label": jnp.where(mask_threshold_examples(context), setup.num_classes, context.labels)}

    def select_examples(areas: Array, context: SelectorContext, epochs: int, score: ScoreFunction) -> Selection:
        is_threshold = mask_threshold_examples(context)
        passed = context.pool & ~is_threshold & ~flag_low_areas(areas, is_threshold, percentile)
        return Selection(passed | context.keep if run_index > 0 else passed, (-areas,))

    return Selector(jnp.zeros, add_margins, assign_labels, select_examples, ("extra_margin",))


def build(setup: Setup) -> list[Stage]:
    def measure_extra_margin(outputs: Outputs, labels: Array) -> Signals:
        extra_labels = jnp.full_like(labels, setup.num_classes)
        return {"extra_margin": signals.compute_standard_signals(outputs, extra_labels)["margin"]}

    parts = setup.parts.with_model(with_head(setup.parts.model, _ExtraClassHead()))
    recipe = supervised.build(parts, lambda outputs, batch, _: cross_entropy(outputs.logits, batch.advice["label"]))
    recipe = recipe._replace(measure=measure_extra_margin)
    epochs = setup.get_epoch_count("method.scoring_fraction", minimum=2)
    runs = [Stage(f"scoring {i + 1}", recipe, epochs, _build_selector(setup, i), sees_removed=True) for i in range(2)]
    return [*runs, setup.build_supervised_stage("final")]
