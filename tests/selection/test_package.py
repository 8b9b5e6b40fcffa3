"""Properties of all selectors: support for jit and sharding, argument errors, and light imports."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from ec_jax import selection
from ec_jax.runtime.sharding import Devices


def test_selectors_are_invariant_to_jit_and_sharding():
    rng = np.random.default_rng(0)
    inputs = rng.integers(2, size=(800, 6)), rng.integers(2, size=800), rng.random(800, np.float32)

    def run_selectors(predictions, labels, loss):
        times = selection.learning_times(predictions.T, labels)
        early = selection.early_learned(times, -loss, 500)
        cut = selection.mee_mask(loss, loss, -loss, disagrees=labels == 0, candidates=early)
        return times, early, cut, selection.small_loss(loss, 0.25)

    expected = jax.device_get(run_selectors(*inputs))
    devices = Devices.create_mesh(8)
    assert expected[2].any()
    assert expected[3].sum() == 200
    for result, reference in zip(jax.jit(run_selectors)(*devices.put_examples(inputs)), expected, strict=True):
        np.testing.assert_array_equal(result, reference)
        assert result.sharding.is_equivalent_to(devices.by_example, 1)


def test_selectors_support_explicit_mesh_axes():
    loss = np.random.default_rng(0).random(800, np.float32)  # The size of the test above, to share its programs.
    mesh = jax.make_mesh((8,), ("data",))
    sharded = jax.device_put(loss, jax.NamedSharding(mesh, jax.P("data")))

    def run_selectors(loss):
        labels = (loss > 0.5).astype(int)
        times = selection.learning_times(jax.numpy.stack([labels, labels * 0]), labels, streak=2)
        early = selection.early_learned(times, loss, 625)
        return selection.mee_mask(loss, loss, -loss, disagrees=loss > 0, candidates=early)

    expected = np.asarray(run_selectors(loss))
    assert expected.any()
    with jax.set_mesh(mesh):
        np.testing.assert_array_equal(jax.jit(run_selectors)(sharded), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: selection.learning_times(x, x), "predictions"),
        (lambda x: selection.learning_times(x[None], x, streak=0), "streak"),
        (lambda x: selection.mee_mask(x, x, x[:2], disagrees=x, candidates=x), "grad_norm"),
        (lambda x: selection.small_loss(x, 60), "keep_fraction must be between 0 and 1"),
    ],
)
def test_selectors_name_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.arange(4))


def test_importing_selection_loads_only_jax_and_numpy():
    program = (
        "import sys, jax, jax.numpy; before = set(sys.modules); import ec_jax.selection;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - set(sys.stdlib_module_names))"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) - {"jax", "numpy"} == {"ec_jax"}
