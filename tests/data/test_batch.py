import numpy as np
import pytest

from ec_jax.data import batch


@pytest.mark.parametrize("steps_per_dispatch", [1, 4])
def test_batch_plan_visits_each_row_once_with_at_most_two_dispatch_lengths(steps_per_dispatch):
    for size in 1, 8, 32, 64, 103:
        plan = batch.plan_batches(np.arange(size) + 5, 8)
        dispatches = list(plan.iterate_dispatches(steps_per_dispatch))
        visited = np.concatenate([plan.rows[steps][plan.valid[steps]] for steps in dispatches])
        assert visited.tolist() == list(range(5, size + 5))
        assert {steps.stop - steps.start for steps in dispatches} <= {1, steps_per_dispatch}
        assert list(plan.iterate_dispatches(steps_per_dispatch, dispatches[-1].start)) == dispatches[-1:]
