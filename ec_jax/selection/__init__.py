"""Pure functions that choose which examples of a noisily labelled data set to train on.

- By training dynamics: `learning_times`, `early_learned`, `mee_mask` and `small_loss`.
- By how well features predict the labels: `spr` and `knockoffs_spr`, which build on `spr_path`.

In shapes, n counts examples, d feature dimensions and c classes. A selection is a mask `bool[n]`, so its shape never
depends on the data. Every function works under `jax.jit` and on arrays sharded by example; an argument marked
"static" must be a Python value there. An array may be anything that NumPy can convert, or a PyTorch tensor; results
are jax arrays. This package imports only jax, numpy and the standard library.
"""

from ec_jax.selection.knockoffs import KnockoffSelection, knockoffs_spr
from ec_jax.selection.learning import (
    LearningState,
    early_learned,
    init_learning,
    learning_times,
    mee_mask,
    update_learning,
)
from ec_jax.selection.path import logistic_path, spr_path
from ec_jax.selection.ranking import small_loss, smallest
from ec_jax.selection.recovery import Recovery, recovery_conditions
from ec_jax.selection.relabelling import RelabelState, init_relabel, label_posterior, memorisation, relabel
from ec_jax.selection.solver import Grid, Path
from ec_jax.selection.sparsity import SPRSelection, spr

__all__ = [
    "Grid",
    "KnockoffSelection",
    "LearningState",
    "Path",
    "Recovery",
    "RelabelState",
    "SPRSelection",
    "early_learned",
    "init_learning",
    "init_relabel",
    "knockoffs_spr",
    "label_posterior",
    "learning_times",
    "logistic_path",
    "mee_mask",
    "memorisation",
    "recovery_conditions",
    "relabel",
    "small_loss",
    "smallest",
    "spr",
    "spr_path",
    "update_learning",
]
