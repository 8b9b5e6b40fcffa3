"""Radix selection, against a stable sort."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ec_jax import selection

SIZE = 24
MASKS = arrays(bool, SIZE)
FLOATS = arrays(np.float32, SIZE, elements=st.floats(width=32) | st.sampled_from([0.0, -0.0, 1.0, -1.0]))
INTEGERS = arrays(np.int32, SIZE, elements=st.integers(-2, 2) | st.sampled_from([-(2**31), 2**31 - 1]))


def select_by_sorting(keys, count, among):
    order = [row for row in np.lexsort(keys[::-1]) if among[row]]
    return np.isin(np.arange(len(among)), order[:count])


@given(INTEGERS, FLOATS, st.integers(0, SIZE + 2), MASKS)
def test_smallest_matches_a_stable_sort(first, second, count, among):
    selected = selection.smallest([first, second], count, among=among)
    np.testing.assert_array_equal(selected, select_by_sorting([first, second], count, among))


@given(
    FLOATS, arrays(np.int32, 3, elements=st.integers(0, 10)), MASKS, arrays(np.int32, SIZE, elements=st.integers(0, 2))
)
def test_smallest_selects_the_count_of_each_group(key, counts, among, groups):
    expected = np.any([select_by_sorting([key], counts[k], among & (groups == k)) for k in range(3)], axis=0)
    np.testing.assert_array_equal(selection.smallest([key], counts, among=among, groups=groups), expected)
