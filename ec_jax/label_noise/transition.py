"""Estimates the transition matrix T[k, y] = P(label y | true class k), from `counts[k, y]` or from a posterior."""

from collections.abc import Sequence

from ec_jax.label_noise.anchors import Array


def compute_noise_rate(counts: Array) -> Array:
    """Returns the off-diagonal fraction of `counts`, with one pseudo-count on the diagonal."""
    return 1 - (counts.trace() + 1) / (counts.sum() + 1)


def estimate_transition(counts: Array, pseudo_counts: Array) -> Array:
    """Returns the posterior mean of T under a Dirichlet prior with `pseudo_counts[k, y]`."""
    counts = counts + pseudo_counts
    return counts / counts.sum(1, keepdims=True)


def _shrink_counts(counts: Array, expected: Array) -> Array:
    """Sets `counts` within two standard errors of `expected` to `expected`, and barely moves distant ones."""
    excess = counts - expected
    variance = (counts + expected) / 2 + 0.5
    shrinkage = (4 * variance / (excess * excess + 1e-6)).clip(max=1)
    return expected + excess * (1 - shrinkage * shrinkage)


def estimate_shrunk_transition(counts: Array) -> Array:
    """Returns T, shrunk towards one noise rate for all classes that is spread over the labels as all errors are.

    Only a significant deviation from that prior remains. So a frequent confusion is kept, while the sampling error
    of the other counts, which is large with many classes or much noise, is removed.
    """
    xp = counts.__array_namespace__()
    rate = compute_noise_rate(counts)
    diagonal = xp.eye(len(counts), dtype=bool)
    errors_by_label = xp.where(diagonal, 0, counts).sum(0, keepdims=True)
    errors_by_label = xp.where(diagonal, 0, _shrink_counts(errors_by_label, errors_by_label.mean()) + 1)
    prior = xp.where(diagonal, 1 - rate, rate * errors_by_label / errors_by_label.sum(1, keepdims=True))
    class_sizes = counts.sum(1, keepdims=True)
    counts = _shrink_counts(counts, class_sizes * prior)
    # The counts that are neither on the diagonal nor significant confusions are rescaled to restore each row's total.
    background = xp.where(diagonal, 0, xp.minimum(counts, class_sizes * prior))
    remainder = (class_sizes - (counts - background).sum(1, keepdims=True)).clip(0)
    return estimate_transition(counts, background * (remainder / (background.sum(1, keepdims=True) + 1e-6) - 1) + prior)


def estimate_confusion_weights(
    classes: Array, posterior: Array, previous: Array, weights: Array, num_classes: int, strengths: Sequence[float]
) -> Array:
    """Returns P(label | candidate class, label is wrong) relative to a uniform distribution, `[candidates, n]`.

    This is a sparse M-step for T. Each example is left out of its own counts, or a rare confusion would be evidence
    for itself. Shapes depend on the data, so it does not work under `jax.jit`.

    Args:
        classes: `int[candidates, n]`, each example's candidate classes, with the label first.
        posterior: `[candidates, n]`, the probability that each is the true class.
        previous: the confusion weights with which `posterior` was computed.
        weights: `[n]`, the sample weights.
        num_classes: the size of T.
        strengths: pseudo-counts for the uniform prior. The one with the highest leave-one-out likelihood is used.
    """
    xp = posterior.__array_namespace__()
    pairs = classes[1:].astype(int) * num_classes + classes[:1]
    if num_classes**2 > pairs.size:  # Count only the pairs that occur.
        pairs = xp.unique(pairs, return_inverse=True)[1]
    error_mass = posterior[1:] * weights[None]
    pair_counts, class_counts = (
        (xp.bincount(keys.ravel(), error_mass.ravel()).astype(xp.float32)[keys] - error_mass).clip(0)
        for keys in (pairs, classes[1:])
    )
    unweighted = (posterior / previous)[1:]

    def smooth_counts(strength: float, rows: slice = slice(None)) -> Array:
        return ((num_classes - 1) * pair_counts[:, rows] + strength) / (class_counts[:, rows] + strength)

    def compute_log_likelihood(strength: float) -> float:
        rows = slice(None, None, 1 + len(weights) // 8192)
        marginal = posterior[0, rows] + (unweighted[:, rows] * smooth_counts(strength, rows)).sum(0)
        return weights[rows] @ xp.log(marginal + 1e-30)

    return xp.concatenate([xp.ones_like(posterior[:1]), smooth_counts(max(strengths, key=compute_log_likelihood))])
