import jax.numpy as jnp

from tests.methods.helpers import build_method_stages
from tests.toy import make_selector_context


def test_small_loss_keeps_clean_fraction_with_lowest_losses():
    selector = build_method_stages("small_loss")[0].selector
    scores = {"loss": jnp.array([0.3, 2.0, 0.1, 0.5])}
    selection = selector.select(None, make_selector_context([0] * 4, 0.5), 1, lambda *_: scores)
    assert selection.keep.tolist() == [True, False, True, False]
