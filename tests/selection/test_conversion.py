"""The public functions accept the array types of other libraries."""

import jax
import numpy as np
import pandas as pd
import pytest

from ec_jax import fewshot, selection


class FakeTensor:
    """Like a PyTorch tensor, it cannot be converted while it requires gradients, is on a GPU or is bfloat16."""

    def __init__(self, values, flags=None):
        self.values = np.asarray(values)
        default_flags = {"gradient", "gpu", "bfloat16"} if self.is_floating_point() else {"gpu"}
        self.flags = default_flags if flags is None else flags

    def is_floating_point(self):
        return self.values.dtype.kind == "f"

    def detach(self):
        return FakeTensor(self.values, self.flags - {"gradient"})

    def cpu(self):
        return FakeTensor(self.values, self.flags - {"gpu"})

    def float(self):
        return FakeTensor(np.float32(self.values), self.flags - {"bfloat16"})

    def __array__(self, dtype=None, copy=None):
        if self.flags:
            raise (RuntimeError if "gradient" in self.flags else TypeError)(self.flags)
        return self.values


def convert_to_pandas(array):
    """Uses nullable dtypes, and a reversed index that must be ignored."""
    return (pd.Series if array.ndim == 1 else pd.DataFrame)(array, index=range(len(array), 0, -1)).convert_dtypes()


def run_selectors(convert):
    rng = np.random.default_rng(0)
    loss, margin = (convert(rng.random(8)) for _ in range(2))
    logits = convert(rng.normal(size=(8, 3)))
    labels = convert(rng.integers(3, size=8))
    among = convert(np.arange(8) > 1)
    predictions = convert(rng.integers(3, size=(5, 8)))
    return (
        selection.learning_times(predictions, labels, streak=1),
        selection.update_learning(selection.init_learning(8), among, 1, streak=1),
        selection.early_learned(labels, margin, 3, among=among),
        selection.mee_mask(loss, margin, loss, disagrees=among, candidates=among, loss_fraction=0.5),
        selection.small_loss(loss, 0.5, among=among),
        selection.smallest([labels, loss], 3, among=among),
        selection.label_posterior(selection.init_relabel(3), logits, labels),
    )


@pytest.mark.parametrize(
    "convert", [FakeTensor, convert_to_pandas, np.ndarray.tolist, lambda rows: [FakeTensor(row) for row in rows]]
)
def test_selectors_give_equal_results_for_all_array_types(convert):
    jax.tree.map(np.testing.assert_array_equal, run_selectors(convert), run_selectors(np.asarray))


def test_conversion_accepts_traced_lists_and_scalar_tensors():
    assert jax.jit(selection.small_loss)([0.3, 0.1, 0.2, 0.9], 0.5).tolist() == [False, True, True, False]
    assert selection.init_relabel(FakeTensor(3)).counts.shape == (3, 3)


@pytest.mark.parametrize("invalid", [["cat", "dog"], [[1, 2], [3]], pd.Series([True, None], dtype="boolean"), {"a": 1}])
def test_public_functions_name_a_non_numeric_argument(invalid):
    for package in selection, fewshot:
        for function in (getattr(package, name) for name in package.__all__ if name.islower()):
            with pytest.raises(ValueError, match=r"^[a-z_]+ cannot be read as an array of numbers"):
                function([invalid])
