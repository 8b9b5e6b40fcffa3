"""Applies Bayes' rule to the true class: P(class | x, label) ∝ P(class | x) · P(label | class)."""

from ec_jax.label_noise.anchors import Array


def normalise_joint(joint: Array, axis: int = -1) -> tuple[Array, Array]:
    """Returns the posterior and the label's marginal likelihood, given P(class, label | x) with classes on `axis`."""
    marginal = joint.sum(axis, keepdims=True) + 1e-35
    return joint / marginal, marginal.squeeze(axis)


def compute_posterior(logits: Array, likelihood: Array) -> Array:
    """Returns the posterior `[n, classes]` for the prior softmax(`logits`) and a positive `likelihood[n, classes]`."""
    xp = logits.__array_namespace__()
    log_joint = logits + xp.log(likelihood)
    joint = xp.exp(log_joint - log_joint.max(1, keepdims=True))
    return joint / joint.sum(1, keepdims=True)


def compute_error_log_odds(joint: Array, is_label: Array) -> Array:
    """Returns log P(class ≠ label) - log P(class = label), given an unnormalised posterior and one-hot labels."""
    xp = joint.__array_namespace__()
    return xp.log(xp.where(is_label, 0, joint).sum(1) + 1e-30) - xp.log(xp.where(is_label, joint, 0).sum(1) + 1e-30)
