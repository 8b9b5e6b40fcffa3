import jax.numpy as jnp

from ec_jax.methods import me_momentum
from tests import toy


def test_select_predicted_labels_restores_removed_examples():
    scores = {"prediction": jnp.array([0, 1, 0]), "loss": jnp.zeros(3)}
    context = toy.make_selector_context([0, 1, 1], keep=[False, True, True])
    assert me_momentum.select_predicted_labels(None, context, 1, lambda *_: scores).keep.tolist() == [True, True, False]


def test_me_momentum_reinitializes_weights_only_at_restarts(toy_file, tmp_path, monkeypatch):
    starts = toy.record_stage_starts(toy.make_config(toy_file, "me_momentum", train__epochs=10), tmp_path, monkeypatch)
    assert [name for name, continued in starts.items() if not continued] == [f"network {i}, step 1" for i in (1, 2, 3)]
