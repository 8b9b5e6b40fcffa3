"""The path solver, against scikit-learn and the optimality conditions."""

import jax
import numpy as np
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from benchmarks.path import compute_enet_entry_indices, compute_entry_indices
from ec_jax import selection
from ec_jax.runtime.sharding import Devices
from tests import toy

PRECISE_GRID = selection.Grid(num_lambdas=12, smallest=0.03, tolerance=1e-4, max_iterations=5000)


def test_spr_path_entries_match_enet_path():
    features, labels, _ = toy.make_clusters(200, classes=5, width=6)
    path = selection.spr_path(features, labels, 5)
    assert path.converged
    expected = compute_enet_entry_indices(features, labels, 5, precise=True)
    assert np.mean(np.abs(compute_entry_indices(path) - expected) <= 1) >= 0.99
    assert len(np.unique(path.entry)) > 190


@settings(max_examples=15)
@given(st.integers(0, 2**16), st.sampled_from([1e-3, 1.0, 1e3]), st.booleans())
def test_spr_path_satisfies_the_optimality_conditions(seed, scale, rank_deficient):
    features, labels, _ = toy.make_clusters(40, classes=3, width=5, seed=seed)
    features[:, 0] *= scale
    if rank_deficient:
        features[:, 3] = 2 * features[:, 1]
        features[:, 4] = 0
    path = jax.tree.map(np.float64, selection.spr_path(features, labels, 3, return_path=True, grid=PRECISE_GRID))
    basis = scipy.linalg.orth(features.astype(float))
    assert path.converged
    for penalty, beta, norms in zip(path.lambdas, path.coefficients, path.norms, strict=True):
        residual = np.eye(3)[labels] - features @ beta
        residual_norms = np.linalg.norm(residual, axis=1)
        np.testing.assert_allclose(norms, np.maximum(residual_norms - penalty, 0), atol=1e-4)
        np.testing.assert_allclose(basis.T @ (residual * (1 - norms / residual_norms)[:, None]), 0, atol=1e-3 * penalty)
        assert (path.entry[norms > 1e-5] >= penalty * (1 - 1e-5)).all()


@settings(max_examples=10)
@given(st.integers(0, 2**16), st.sampled_from([0.3, 1.0]))
def test_logistic_path_satisfies_the_optimality_conditions(seed, scale):
    features, labels, _ = toy.make_clusters(30, classes=3, width=4, seed=seed)
    features = scale * features / np.linalg.norm(features, axis=0)
    targets = np.eye(3)[labels]
    path = jax.tree.map(np.float64, selection.logistic_path(features, labels, 3, return_path=True, grid=PRECISE_GRID))
    assert path.converged
    assert path.norms[0].max() < 1e-4 < path.norms[-1].max()
    # Given β, each γᵢ is a small separate problem. Solve them for all λ at once, as arrays [classes, λ, examples].
    betas, intercepts = np.split(path.coefficients, [-1], axis=1)
    fitted = (features @ betas + intercepts).transpose(2, 0, 1).copy()
    gamma = np.zeros_like(fitted)
    for _ in range(1000):
        gamma += 2 * (targets.T[:, None] - softmax(fitted + gamma, 0))
        gamma *= np.maximum(0, 1 - 2 * path.lambdas[:, None] / np.linalg.norm(gamma, axis=0))
    np.testing.assert_allclose(path.norms, np.linalg.norm(gamma, axis=0), atol=0.01)
    residuals = targets - softmax(fitted + gamma, 0).transpose(1, 2, 0)
    for penalty, beta, residual in zip(path.lambdas, betas, residuals, strict=True):
        np.testing.assert_allclose(residual.sum(0), 0, atol=0.01 * penalty)
        for gradient, row in zip(features.T @ residual, beta, strict=True):
            if row.any():
                np.testing.assert_allclose(gradient, 0.5 * penalty * row / np.linalg.norm(row), atol=0.01 * penalty)
            assert np.linalg.norm(gradient) <= 0.51 * penalty


def test_spr_path_entries_are_zero_with_more_dimensions_than_rows():
    features, labels, _ = toy.make_clusters(20, classes=3, width=50)
    for path in selection.spr_path(features, labels, 3), selection.spr_path(features, labels, 3, return_path=True):
        assert path.converged
        assert not np.asarray(path.entry).any()


def test_spr_path_reports_non_convergence_at_max_iterations():
    features, labels, _ = toy.make_clusters(40, classes=3, width=5)
    assert not selection.spr_path(features, labels, 3, grid=PRECISE_GRID._replace(max_iterations=1)).converged


def test_spr_path_on_a_sharded_batch_matches_a_single_problem():
    # A piece has the shapes of the test against enet_path, so the two share a compiled program.
    features, labels, _ = toy.make_clusters(8 * 200, classes=5, width=6)
    pieces = features.reshape(8, 200, 6), labels.reshape(8, 200)
    sharded = np.asarray(selection.spr_path(*Devices.create_mesh(8).put_examples(pieces), 5).entry)
    np.testing.assert_allclose(sharded[5], selection.spr_path(pieces[0][5], pieces[1][5], 5).entry, atol=2e-3)


def test_selectors_lower_for_tpu_with_full_precision_and_no_n_by_n_array():
    shapes = jax.ShapeDtypeStruct((7001, 20), np.float32), jax.ShapeDtypeStruct((7001,), np.int32)

    def run_selectors(x, y):
        return selection.spr_path(x, y, 30), selection.knockoffs_spr(x, y, 30, key=jax.random.key(0))

    program = jax.export.export(jax.jit(run_selectors), platforms=["tpu"])(*shapes).mlir_module()
    assert "7001x7001" not in program
    assert all("HIGHEST" in line for line in program.splitlines() if "stablehlo.dot_general" in line)
