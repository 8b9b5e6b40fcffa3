"""Implements `ec-jax verify`: bounds the number of wrong labels among unflagged rows, from a reviewed sample."""

import bisect
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from ec_jax.audit import identity
from ec_jax.audit.review.decisions import Review, match_decisions
from ec_jax.audit.review.directory import StoredAudit, collect_decisions, read_audit
from ec_jax.audit.review.manifest import Manifest
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import write_json


def compute_upper_bound(num_wrong: int, sample_size: int, population_size: int, confidence: float) -> int:
    """Returns a one-sided upper confidence bound on the number of wrong labels among `population_size`.

    A random sample of `sample_size` labels, drawn without replacement, had `num_wrong` wrong ones. The bound inverts
    the hypergeometric distribution function, so its coverage is at least `confidence` for every sample size.
    """
    from scipy.stats import hypergeom

    def is_rejected(count: int) -> bool:
        return hypergeom.cdf(num_wrong, population_size, count, sample_size) <= 1 - confidence

    counts = range(num_wrong, population_size - (sample_size - num_wrong) + 1)
    return counts[bisect.bisect(counts, False, key=is_rejected) - 1]


def draw_sample(
    manifest: Manifest, review: Review, size: int, seed: int, previous: StoredAudit | None
) -> dict[str, Any]:
    """Samples `size` unflagged rows, overlapping the sample of `previous`. Returns entries of `audit.json`."""
    eligible = np.array(manifest.given) >= 0
    eligible[[*manifest.flagged, *review.get_answers("label")]] = False
    # Sampled rows stay eligible after a correction, which would otherwise hide their errors from the bound.
    eligible[list(review.get_answers("sample"))] = True
    population = np.flatnonzero(eligible)
    ranks = np.zeros(len(manifest.ids), int)
    # If rows were added, giving priority to the previous sample would make the inclusion probabilities unequal.
    if previous and previous.record.get("seed", seed) == seed and previous.manifest.label_by_id == manifest.label_by_id:
        previous_ranks = {name: rank for rank, (name, _) in enumerate(previous.record["sample"])}
        ranks = np.array([previous_ranks.get(name, len(ranks)) for name in manifest.ids])
    random_keys = identity.hash_sampling_keys(manifest.keys, seed)
    rows = population[np.lexsort((random_keys[population], ranks[population]))[:size]]
    sample = [[manifest.ids[row], manifest.classes[manifest.given[row]]] for row in rows.tolist()]
    return {"seed": seed, "num_kept": len(population), "sample": sample}


def verify_audit(directory: Path, answers_path: Path | None, confidence: float) -> dict[str, Any]:
    """Computes the bound from the verdicts in `directory` and `answers_path`, and writes `verification.json`.

    An unanswered row counts as wrong, so the bound stays valid if the reviewer skips hard rows or stops early.
    """
    if not 0 < confidence < 1:
        raise UserError(f"--confidence must be between 0 and 1, such as 0.95, got {confidence}.")
    audit = read_audit(directory)
    decisions, _ = collect_decisions(directory, audit, [answers_path] if answers_path else [])
    answers = match_decisions(decisions, audit.manifest).get_answers("sample")
    sample_ids = {name for name, _ in audit.record["sample"]}
    verdicts = [word for row, word in answers.items() if word != "unsure" and audit.manifest.ids[row] in sample_ids]
    if not verdicts:
        raise UserError(
            f"{answers_path or directory} has no verdicts. Check the sample in report.html, save the answers, and run "
            f"ec-jax verify {shlex.quote(str(directory))} answers.csv. Or fill in sample.csv with right and wrong."
        )
    sample_size = len(audit.record["sample"])
    num_kept = audit.record["num_kept"]
    max_wrong = compute_upper_bound(sample_size - verdicts.count("right"), sample_size, num_kept, confidence)
    result = {
        "confidence": confidence,
        "num_kept": num_kept,
        "sample_size": sample_size,
        "num_answered": len(verdicts),
        "num_wrong": verdicts.count("wrong"),
        "observed_rate": verdicts.count("wrong") / len(verdicts),
        "max_wrong": max_wrong,
        "max_rate": max_wrong / num_kept,
    }
    write_json(directory / "verification.json", result)
    return result
