"""Selects anchors: a classifier's most confident examples, whose predicted class is assumed to be the true class."""

from typing import Any

Array = Any


def compute_margins(logits: Array) -> Array:
    """Returns the difference `[n]` between the two largest values in each row of `logits[n, classes]`."""
    top = logits.__array_namespace__().partition(logits, -2, axis=1)
    return top[:, -1] - top[:, -2]


def select_anchors(confidence: Array, groups: Array, num_groups: int, fraction: float, *, round_up: bool) -> Array:
    """Returns the mask `[n]` of the `fraction` of each group with the highest `confidence`. Ties favour lower indices.

    `groups[n]` lie in `[0, num_groups)`. A group's anchor count is rounded up if `round_up`, or else to the nearest.
    """
    xp = confidence.__array_namespace__()
    order = xp.lexsort((-confidence, groups))
    bounds = xp.searchsorted(groups[order], xp.arange(num_groups + 1))
    counts = xp.ceil(fraction * xp.diff(bounds) - (0 if round_up else 0.5)).astype(int)
    last_anchor = order[bounds[:-1] + counts - 1][groups]
    threshold = confidence[last_anchor]
    wins_tie = (confidence == threshold) & (xp.arange(len(order)) <= last_anchor)
    return (counts[groups] > 0) & ((confidence > threshold) | wins_tie)


def compute_anchor_weights(confidence: Array, valid: Array, power: int) -> Array:
    """Returns weights `[n]` proportional to the rank of `confidence` raised to `power`, which sum to `valid.sum()`."""
    ranks = ((confidence[:, None] >= confidence[None]) & valid[None]).sum(1) / len(confidence)
    weights = valid * ranks**power
    return weights * valid.sum() / (weights.sum() + 1e-20)
