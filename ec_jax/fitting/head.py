"""Fits a noise-robust classification head to the features and label errors of an audit."""

import sys
from collections.abc import Iterable, Iterator

import numpy as np

from ec_jax.audit.run import AuditResult
from ec_jax.robust.accuracy import AccuracyEstimate
from ec_jax.robust.head import RobustHead, fit_robust_head

MEMBER_DESCRIPTIONS = {
    "logistic": "logistic regression",
    "ridge": "ridge regression",
    "kernel": "kernel regression",
    "trees": "boosted trees",
}


def _report_progress(member_names: Iterable[str]) -> Iterator[str]:
    for name in member_names:
        print(f"Fitting {MEMBER_DESCRIPTIONS[name]}.", file=sys.stderr, flush=True)
        yield name


def fit_head(audit: AuditResult, seed: int, held_out: np.ndarray | None = None) -> tuple[RobustHead, AccuracyEstimate]:
    """Fits a head on the rows outside the mask `held_out`. For images it is a dense layer on unnormalised features."""
    return fit_robust_head(
        audit.features if audit.feature_norms is None else audit.features * audit.feature_norms,
        audit.labels,
        audit.label_errors,
        confirmed=audit.confirmed,
        removed=audit.removed if held_out is None else audit.removed | held_out,
        only_linear=audit.feature_norms is not None,
        seed=seed,
        progress=_report_progress,
    )
