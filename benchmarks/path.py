"""The SPR path of 45,000 examples in pieces of 375, against scikit-learn's `enet_path` on the n x n projection.

Both get the same ten principal components, 40% symmetric noise and all cores. `enet_path` is timed at its default
tolerance and, in its favour, stops at the λ at which all examples have entered; the authors run all 100 values. The
entry points Z are compared at a tolerance of 1e-8. Complete `spr` and `knockoffs_spr` calls are timed too.
"""

import warnings
from collections.abc import Callable

import jax
import numpy as np
from joblib import Parallel, delayed
from sklearn.decomposition import PCA
from sklearn.linear_model import enet_path

from benchmarks import feature_files
from benchmarks.timing import describe_hardware, time_interleaved
from ec_jax import selection

_PIECE_COUNT = 120
_PIECE_SIZE = 375
_COMPARED_PIECE_COUNT = 24


def compute_enet_entry_indices(
    features: np.ndarray, labels: np.ndarray, num_classes: int, *, precise: bool = False, num_lambdas: int = 100
) -> np.ndarray:
    """Returns the index of the first λ at which γᵢ is non-zero, or `num_lambdas` if there is none.

    Only the first `num_lambdas` of the 100 values of λ are solved. `precise` sets the tolerance to 1e-8.
    """
    projection = np.eye(len(features)) - features.astype(float) @ np.linalg.pinv(features.astype(float))
    targets = projection @ np.eye(num_classes)[labels]
    alphas = np.linalg.norm(targets, axis=1).max() / len(targets) * np.geomspace(1, 1e-3, 100)[:num_lambdas]
    options = {"tol": 1e-8, "max_iter": 100_000} if precise else {}
    with warnings.catch_warnings(action="ignore"):
        _, coefficients, _ = enet_path(projection, targets, l1_ratio=1.0, alphas=alphas, **options)
    is_active = np.abs(coefficients).sum(0) > 0
    return np.where(is_active.any(1), is_active.argmax(1), num_lambdas)


def compute_entry_indices(path: selection.Path) -> np.ndarray:
    """Returns the same indices from the interpolated entry points of `path`."""
    return (np.asarray(path.lambdas)[..., None, :] >= np.asarray(path.entry)[..., None]).sum(-1)


def main() -> None:
    args = feature_files.create_parser(__doc__).parse_args()
    features, label_sets = feature_files.read_features(args.data)
    num_classes = int(label_sets["true"].max()) + 1
    labels = feature_files.add_noise(label_sets["true"], "symmetric", 40)
    size = _PIECE_COUNT * _PIECE_SIZE
    piece_features = PCA(10, random_state=0).fit_transform(features[:size]).reshape(_PIECE_COUNT, _PIECE_SIZE, -1)
    piece_labels = labels[:size].reshape(_PIECE_COUNT, _PIECE_SIZE)
    key = jax.random.key(0)
    actual = compute_entry_indices(selection.spr_path(piece_features, piece_labels, num_classes))
    lambda_counts = np.minimum(actual.max(1) + 2, 100)
    jax.clear_caches()
    with Parallel(-1) as parallel:

        def solve_enet_paths(piece_count: int, *, precise: bool = False) -> np.ndarray:
            solve_path = delayed(compute_enet_entry_indices)
            pieces = zip(piece_features, piece_labels, lambda_counts[:piece_count], strict=False)
            jobs = (solve_path(x, y, num_classes, precise=precise, num_lambdas=count) for x, y, count in pieces)
            return np.array(parallel(jobs))

        functions: dict[str, Callable[[], object]] = {
            "spr_path": lambda: selection.spr_path(piece_features, piece_labels, num_classes),
            "enet_path, stopped early": lambda: solve_enet_paths(_PIECE_COUNT),
            "spr": lambda: selection.spr(features, labels, num_classes, key=key),
            "knockoffs_spr": lambda: selection.knockoffs_spr(features, labels, num_classes, key=key),
        }
        timings = time_interleaved(functions, args.repeats)
        expected = solve_enet_paths(_COMPARED_PIECE_COUNT, precise=True)
    print(describe_hardware())
    for name, timing in timings.items():
        print(f"{name:24} {timing}")
    print(f"spr_path is {timings['enet_path, stopped early'].median / timings['spr_path'].median:.0f}x as fast")
    gaps = np.abs(actual[:_COMPARED_PIECE_COUNT] - expected)
    print(f"Of {gaps.size:,} examples: same grid point {np.mean(gaps == 0):.2%}, within one {np.mean(gaps <= 1):.2%}")
