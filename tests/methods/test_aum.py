import jax.numpy as jnp
import numpy as np
import pytest

from ec_jax.methods import aum
from tests.methods.helpers import StepRunner, build_method_stages
from tests.reference import compute_cross_entropy
from tests.toy import make_selector_context


def test_aum_step_uses_assigned_labels_and_extra_class():
    runner = StepRunner("aum")
    labels = np.random.default_rng(0).integers(5, size=103, dtype=np.int32)
    logits = np.c_[runner.logits[0], runner.features[0] @ runner.params[0]["head_extra"]]
    expected = compute_cross_entropy(logits, labels[:8]).mean()
    assert runner.compute_loss(4, label=labels) == pytest.approx(expected, rel=1e-4)


def test_flag_low_areas_compares_with_percentile_of_threshold_examples():
    areas = jnp.array([-4.0, -2.0, -3.5, -2.5, 1.0])
    assert aum.flag_low_areas(areas, jnp.arange(5) < 2, 50.0)[2:].tolist() == [True, False, False]


def test_aum_removes_only_examples_flagged_in_both_runs():
    context = make_selector_context([0] * 60)
    threshold_masks = []
    expected = np.zeros(60, bool)
    for stage, period in zip(build_method_stages("aum")[:2], (2, 3), strict=True):
        is_threshold = np.array(stage.selector.advise(None, context)["label"] == 2)
        is_clean = np.arange(60) % period == 0
        areas = jnp.where(is_threshold, 0.0, jnp.where(is_clean, 1.0, -1.0))
        context = context._replace(keep=stage.selector.select(areas, context, 2, None).keep)
        expected |= is_clean & ~is_threshold
        threshold_masks.append(is_threshold)
    assert all(mask.any() for mask in threshold_masks)
    assert not np.logical_and(*threshold_masks).any()
    np.testing.assert_array_equal(context.keep, expected)
