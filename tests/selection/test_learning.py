"""Learning times and early-learned selection, against plain Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ec_jax import selection

SIZE = 24


@given(arrays(np.int32, (7, SIZE), elements=st.integers(0, 1), fill=st.nothing()), st.integers(1, 8))
def test_learning_times_and_update_learning_match_the_definition(predictions, streak):
    labels = np.arange(SIZE) % 2
    agrees = predictions == labels
    expected = [next((e for e in range(streak, 8) if agrees[e - streak : e, i].all()), 8) for i in range(SIZE)]
    assert selection.learning_times(predictions, labels, streak=streak).tolist() == expected
    state = selection.init_learning(SIZE)
    for epoch, row in enumerate(agrees, 1):
        state = selection.update_learning(state, row, epoch, streak=streak)
    assert state.times(7).tolist() == expected


def test_early_learned_breaks_ties_by_margin_and_ranks_reserved_examples_first():
    times = np.array([3, 9, 9, 9, 4])
    margin = np.array([0.0, -2.0, 1.0, -1.0, 0.0])
    assert selection.early_learned(times, margin, 3).tolist() == [True, False, True, False, True]
    reserved = np.arange(5) == 1
    assert selection.early_learned(times, margin, 2, reserved=reserved).tolist() == [True, True, False, False, False]
