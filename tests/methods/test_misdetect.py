import jax.numpy as jnp
import numpy as np

from tests.methods.helpers import build_method_stages
from tests.toy import make_selector_context


def test_misdetect_removes_largest_early_losses_except_least_influential():
    stages = build_method_stages("misdetect")
    context = make_selector_context([0] * 40, 0.5)
    losses = jnp.arange(40.0)
    for round_index, expected in (0, [35, 36, 37, 38, 39]), (3, [35, 36, 37, 38]):
        selection = stages[round_index].selector.select(losses, context, 1, lambda *_: {"weight_grad_norm": -losses})
        assert np.flatnonzero(~selection.keep).tolist() == expected
