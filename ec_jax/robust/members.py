"""The members of the robust head: logistic regression, boosted trees, and linear and kernel ridge regression."""

import numpy as np
from scipy import linalg
from scipy.optimize import minimize

from ec_jax.detection.trees import import_lightgbm, make_booster_options, predict_booster_logits
from ec_jax.label_noise.posterior import compute_posterior
from ec_jax.robust.parameters import PARAMS
from ec_jax.robust.targets import Arrays, Targets, compute_forward_loss

_CURVATURE = 0.03
"""A typical second derivative of one example's loss. It only scales the variables, so that L-BFGS needs fewer steps."""
_MIN_THREADED_WORK = 2**21  # In cells times trees per round.
_MAX_KERNEL_ROWS = 30_000


def _minimise_loss(x: np.ndarray, likelihood: np.ndarray, variance: float, start: np.ndarray, steps: int) -> np.ndarray:
    """Returns the weights `[d + 1, classes]`, of which the last row is the bias."""
    penalty = np.r_[np.full(x.shape[1], 1 / variance), PARAMS.bias_penalty][:, None]
    scale = (_CURVATURE * np.r_[np.einsum("ij,ij->j", x, x), len(x)][:, None] + penalty) ** -0.5

    def evaluate_objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights = scaled.reshape(start.shape) * scale
        logits = x @ weights[:-1].astype(np.float32) + weights[-1].astype(np.float32)
        loss, d_logits = compute_forward_loss(logits, likelihood, PARAMS.logistic_inverse_temperature)
        gradient = np.r_[x.T @ d_logits, d_logits.sum(0, keepdims=True)] + penalty * weights
        return loss + float((penalty * weights**2).sum()) / 2, (gradient * scale).ravel()

    options = {"maxiter": steps, "ftol": 1e-5}
    result = minimize(evaluate_objective, (start / scale).ravel(), jac=True, method="L-BFGS-B", options=options)
    return result.x.reshape(start.shape) * scale


def fit_logistic(x: np.ndarray, targets: Targets, variance: float, start: Arrays | None = None) -> Arrays:
    """Fits `x[n, d]` to the labels' likelihood, from `start`, with a Gaussian prior of `variance` on the weights."""
    if start is None:  # The loss is not convex, so the initial weights are fitted to the corrected labels.
        zeros = np.zeros((x.shape[1] + 1, targets.likelihood.shape[1]))
        weights = _minimise_loss(x, targets.encode_one_hot(), variance, zeros, PARAMS.initial_steps)
    else:
        weights = np.r_[start["kernel"], start["bias"][None]]
    weights = _minimise_loss(x, targets.likelihood, variance, weights, PARAMS.max_steps).astype(np.float32)
    return {"kernel": weights[:-1], "bias": weights[-1]}


def fit_trees(x: np.ndarray, targets: Targets) -> Arrays:
    """Fits `x[n, d]` to the corrected labels, weighted by their confidence.

    The trees are stored as LightGBM's text, which needs no pickle and opens in its later releases.
    """
    lightgbm = import_lightgbm()
    options = make_booster_options(targets.likelihood.shape[1], len(x) // PARAMS.rows_per_min_leaf_row)
    options |= {
        "learning_rate": PARAMS.tree_learning_rate,
        "num_leaves": PARAMS.tree_leaves,
        "lambda_l2": PARAMS.tree_penalty,
        "feature_fraction_bynode": PARAMS.tree_feature_fraction,
        "num_threads": 1 if x.size * options.get("num_class", 1) < _MIN_THREADED_WORK else 0,  # 0 means all.
    }
    booster = lightgbm.train(options, lightgbm.Dataset(x, targets.corrected, weight=targets.weight), PARAMS.tree_rounds)
    return {"booster": np.frombuffer(booster.model_to_string().encode(), np.uint8)}


def _compute_kernel(x: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """The features' variances sum to 1, so the kernel of a typical pair of examples is 1 / e."""
    half_norms = [np.einsum("ij,ij->i", array, array) / 2 for array in (x, landmarks)]
    return np.exp(np.minimum(x @ landmarks.T - half_norms[0][:, None] - half_norms[1], 0))


def fit_ridge(x: np.ndarray, targets: Targets) -> Arrays:
    """Fits `x[n, d]` by EM, with leave-one-out predictions as the prior of the E-step."""
    gram = (x.T @ x).astype(float) + PARAMS.ridge_penalty * np.eye(x.shape[1])
    smoother = x @ linalg.cho_solve(linalg.cho_factor(gram), np.eye(len(gram))).astype(np.float32)
    leverage = np.einsum("ij,ij->i", smoother, x).clip(0, 0.99)[:, None]
    posterior = targets.encode_one_hot()
    mean = posterior.mean(0)
    scale = PARAMS.ridge_inverse_temperature
    for _ in range(PARAMS.ridge_rounds):
        fitted = x @ (smoother.T @ (posterior - mean)) + mean
        posterior = compute_posterior(scale * (fitted - leverage * posterior) / (1 - leverage), targets.likelihood)
    return {"kernel": scale * smoother.T @ (posterior - mean), "bias": scale * mean}


def fit_kernel_ridge(x: np.ndarray, targets: Targets) -> Arrays:
    """Fits kernel ridge regression by the Nyström method. The rows of `x[n, d]` must be in a random order."""
    rows = np.arange(min(len(x), _MAX_KERNEL_ROWS))
    landmarks = x[: PARAMS.max_landmarks].copy()
    gram = _compute_kernel(landmarks, landmarks).astype(float) + 1e-3 * np.eye(len(landmarks))
    basis = linalg.solve_triangular(linalg.cholesky(gram), np.eye(len(gram))).astype(np.float32)
    model = fit_ridge(_compute_kernel(x[rows], landmarks) @ basis, targets.select_rows(rows))
    return model | {"landmarks": landmarks, "kernel": basis @ model["kernel"]}


def compute_logits(model: Arrays, x: np.ndarray) -> np.ndarray:
    """Returns the logits `[n, classes]` of a `model` that any of the functions above has fitted."""
    if "booster" in model:
        return predict_booster_logits(import_lightgbm().Booster(model_str=model["booster"].tobytes().decode()), x, 20)
    return (_compute_kernel(x, model["landmarks"]) if "landmarks" in model else x) @ model["kernel"] + model["bias"]
