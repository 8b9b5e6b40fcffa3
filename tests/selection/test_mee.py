"""The MEE criterion, against its definition."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ec_jax import selection
from tests.selection.test_ranking import select_by_sorting


@given(st.integers(0, 2**16), st.booleans(), st.tuples(*[st.sampled_from([0.1, 0.2, 0.5, 1.0])] * 3))
def test_mee_mask_matches_its_definition(seed, nested, fractions):
    rng = np.random.default_rng(seed)
    loss, confidence, grad_norm = rng.random((3, 1500), np.float32)
    disagrees = rng.random(1500) < 0.8
    candidates = rng.permutation(1500) < 1000
    high_loss = select_by_sorting([-loss], round(1000 * fractions[0]), candidates)
    pool = high_loss if nested else candidates
    expected = high_loss & disagrees
    for key, fraction in (-confidence, fractions[1]), (grad_norm, fractions[2]):
        expected &= select_by_sorting([key], round(pool.sum() * fraction), pool)
    loss[~candidates] = np.nan
    options = dict(zip(("loss_fraction", "confidence_fraction", "grad_norm_fraction"), fractions, strict=True))
    mask = selection.mee_mask(
        loss, confidence, grad_norm, disagrees=disagrees, candidates=candidates, nested=nested, **options
    )
    np.testing.assert_array_equal(mask, expected)


def test_mee_mask_is_empty_without_candidates():
    values = np.arange(1500, dtype=np.float32)  # The shape of the test above, so that nothing new is compiled.
    assert not any(selection.mee_mask(values, values, values, disagrees=values >= 0, candidates=values < 0).tolist())
