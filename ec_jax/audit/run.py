"""Runs the steps of `ec-jax audit`: load, embed, detect, optionally fit, and write."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ec_jax.audit import identity, verification
from ec_jax.audit.findings import Findings, add_findings_to_manifest, summarize_findings, write_examples
from ec_jax.audit.loading import AuditDataset, AuditInput, load_audit_dataset
from ec_jax.audit.problems import other_splits, search
from ec_jax.audit.report import page
from ec_jax.audit.review import corrections, directory
from ec_jax.audit.review.decisions import Review, match_decisions
from ec_jax.audit.review.directory import StoredAudit
from ec_jax.audit.review.manifest import Manifest
from ec_jax.data.labels import EncodedLabels, factorize_names
from ec_jax.detection.api import find_label_errors
from ec_jax.detection.inputs import validate_matrix
from ec_jax.detection.result import LabelErrors
from ec_jax.features import feature_cache
from ec_jax.features.defaults import DEFAULT_BACKBONE
from ec_jax.migrations import read_format_1_page
from ec_jax.runtime import locking
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import write_csv, write_json


class AuditOptions(NamedTuple):
    """The options of an audit that do not describe its input."""

    backbone: str = DEFAULT_BACKBONE
    """The DINOv2 model that embeds images."""
    image_size: int = 0
    """The side length in pixels at which images are embedded, or 0 to choose it from their sizes."""
    sample: int = 200
    """The number of unflagged examples to draw for `ec-jax verify`."""
    q: float | None = None
    """The false-selection rate for the `trusted` column, or None to omit that column."""
    seed: int = 0
    """Seeds the cross-validation folds, the sample and Knockoffs-SPR."""
    review: Sequence[str] = ()
    """Review files to apply, in addition to those in the output directory."""


class AuditResult(NamedTuple):
    """The inputs from which a model is fitted after an audit."""

    dataset: AuditDataset
    features: np.ndarray
    """`[n, d]`. Image embeddings have unit norm."""
    feature_norms: np.ndarray | None
    """`[n, 1]`: the norms of the image embeddings before normalisation, or None if the input provided `features`."""
    labels: EncodedLabels
    """The labels after the review. Rows that were removed, or marked wrong without a correction, are unlabelled."""
    confirmed: np.ndarray
    """`bool[n]`: the rows whose label the reviewer kept or chose."""
    removed: np.ndarray
    """`bool[n]`: the rows that the reviewer removed."""
    label_errors: LabelErrors
    """The detector's output for `labels`."""


class _PreparedInputs(NamedTuple):
    dataset: AuditDataset
    labels: EncodedLabels
    features: np.ndarray
    feature_norms: np.ndarray | None
    input_hashes: np.ndarray
    manifest: Manifest


def _encode_labels(names: np.ndarray, source: str) -> EncodedLabels:
    # Labels from tables are normalised already, and class directories named `1` and `1.0` must stay distinct.
    labels = factorize_names(names, source)
    if len(labels.classes) < 2:
        raise UserError(f"Expected at least two classes in {source}, but every label is {labels.classes[0]!r}.")
    return labels


def _compute_features(dataset: AuditDataset, options: AuditOptions) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the `features` and `feature_norms` of `AuditResult`."""
    features = dataset.features
    norms = None
    if features is None and dataset.images is not None:
        from ec_jax.features.image_embedding import embed_images

        features = embed_images(dataset.images, options.backbone, options.image_size)
        norms = feature_cache.normalise_rows_in_place(features)
    return validate_matrix(features, "features", len(dataset.ids)), norms


def _hash_examples(dataset: AuditDataset, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns two hashes of each example: of the model's inputs, and of everything except its id and label."""
    if dataset.digests is not None:
        return dataset.digests[:, 0], dataset.digests[:, 1]
    hashes = identity.hash_array_rows(features) if dataset.images is None else identity.hash_images(dataset.images)
    return hashes, hashes


def _create_manifest(dataset: AuditDataset, labels: EncodedLabels, hashes: np.ndarray) -> Manifest:
    keys, basis = identity.make_keys(hashes, dataset.ids, dataset.labels, has_images=dataset.images is not None)
    paths = None if dataset.paths is None else dataset.paths.tolist()
    positions = None if dataset.positions is None else dataset.positions.tolist()
    classes = labels.classes.tolist()
    return Manifest(dataset.ids.tolist(), keys, basis, classes, labels.codes.tolist(), [], paths, positions)


def _prepare_inputs(audit_input: AuditInput, options: AuditOptions) -> _PreparedInputs:
    dataset = load_audit_dataset(audit_input)
    labels = _encode_labels(dataset.labels, audit_input.source)
    features, norms = _compute_features(dataset, options)
    input_hashes, identity_hashes = _hash_examples(dataset, features)
    manifest = _create_manifest(dataset, labels, identity_hashes)
    return _PreparedInputs(dataset, labels, features, norms, input_hashes, manifest)


def _detect_problems(
    inputs: _PreparedInputs, splits: list[other_splits.OtherSplit], review: Review, options: AuditOptions
) -> tuple[AuditResult, Findings]:
    """Finds label errors and data problems after applying `review`."""
    dataset, input_labels, features, norms, input_hashes, _ = inputs
    corrected = corrections.correct_labels(dataset.labels, review)
    labels = _encode_labels(corrected.names, "the labels after the review") if review.latest else input_labels
    errors = find_label_errors(features, labels, q=options.q, seed=options.seed)
    errors = corrections.unflag_confirmed_rows(errors, corrected.confirmed)
    result = AuditResult(dataset, features, norms, labels, corrected.confirmed, corrected.removed, errors)

    labels_in_input_classes = corrections.encode_with_input_classes(corrected, input_labels)
    problems = search.find_data_problems(dataset, features, input_hashes, labels_in_input_classes, splits)
    input_errors = corrections.restore_input_labels(errors, corrected, dataset.labels)
    rows_by_score = np.lexsort((input_errors.unlabelled, -input_errors.score))
    return result, Findings(dataset, input_errors, problems, splits, review, corrected.status, rows_by_score)


def _create_record(
    audit_input: AuditInput, options: AuditOptions, manifest: Manifest, review: Review, previous: StoredAudit | None
) -> dict[str, Any]:
    """Returns the entries of `audit.json` for the sample and for the namespaces of the report's browser storage."""
    record = verification.draw_sample(manifest, review, options.sample, options.seed, previous)
    source = str(Path(audit_input.source).expanduser().resolve())
    stores = [identity.hash_repr((source, audit_input.labels, audit_input.label_column, audit_input.split))]
    if previous:
        stores += previous.record.get("stores", ())
        record["first_format_page"] = read_format_1_page(previous.directory / "report.html", previous.record)
    return record | {"stores": list(dict.fromkeys(stores))}


def _write_audit(audit: StoredAudit, previous: StoredAudit | None, findings: Findings, summary: dict[str, Any]) -> None:
    with directory.replace_audit(audit, findings.review, previous) as warnings:
        summary["warnings"] += warnings
        if findings.unreadable:
            write_csv(audit.directory / "unreadable.csv", ("path", "problem"), findings.unreadable)
        write_examples(audit.directory / "examples.csv", audit.manifest, findings)
    page.write_report(audit, findings, summary)
    write_json(audit.directory / "summary.json", summary)


def audit_dataset(
    audit_input: AuditInput,
    output_directory: Path,
    options: AuditOptions,
    fit_model: Callable[[AuditResult], dict[str, Any]] | None = None,
) -> dict[str, Any]:
    """Audits `audit_input`, writes the results to `output_directory`, and returns the contents of `summary.json`.

    A previous audit in `output_directory` is replaced, and its decisions are applied. `fit_model`, if given, fits and
    saves a model, and its return value becomes the summary's `model`.
    """
    with locking.lock_directory(output_directory, "--out"):
        input_paths = [Path(path).expanduser() for path in (audit_input.source, audit_input.labels) if path]
        review_paths = [Path(path).expanduser() for path in options.review]
        previous = directory.read_previous_audit(output_directory, input_paths)
        decisions, imported_checksums = directory.collect_decisions(output_directory, previous, review_paths)

        inputs = _prepare_inputs(audit_input, options)
        same_data = previous is not None and directory.is_same_dataset(previous.manifest, inputs.manifest)
        if previous and not same_data and directory.collect_decisions(output_directory, previous)[0]:
            raise UserError(f"--out={output_directory} holds answers for an audit of other data. Choose another --out.")
        review = match_decisions(decisions, inputs.manifest)

        splits, split_warnings = other_splits.read_other_splits(audit_input, inputs.dataset)
        result, findings = _detect_problems(inputs, splits, review, options)
        summary = summarize_findings(findings, audit_input.source)
        summary["warnings"] += split_warnings
        if fit_model:
            summary["model"] = fit_model(result)

        manifest = add_findings_to_manifest(inputs.manifest, findings)
        record = _create_record(audit_input, options, manifest, review, previous if same_data else None)
        record["absorbed"] = imported_checksums
        _write_audit(StoredAudit(output_directory, record, manifest), previous, findings, summary)
        return summary
