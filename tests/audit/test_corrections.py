"""Applying a review in a new audit."""

import numpy as np
import pandas as pd
import pytest

from ec_jax.audit.loading import AuditInput
from ec_jax.audit.review.decisions import write_decisions
from ec_jax.audit.review.manifest import read_manifest
from ec_jax.audit.run import AuditOptions, audit_dataset
from ec_jax.runtime.files import unescape_csv_cell
from tests.audit.reviews import FRAME, NAMES, create_audit, make_decision
from tests.audits import RIGHT, Y

pytestmark = pytest.mark.usefixtures("default_allocator")


def test_audit_applies_review_and_passes_corrected_labels_to_fit(tmp_path):
    directory = create_audit(tmp_path)
    manifest = read_manifest(directory)
    kept, changed, removed, retracted = np.flatnonzero(~RIGHT)[:4]
    wrong = manifest.ids.index(unescape_csv_cell(pd.read_csv(directory / "sample.csv").id[0]))
    new_label = NAMES[Y[changed] - 1]
    internal = [make_decision(manifest, kept, "keep"), make_decision(manifest, retracted, "", time=2)]
    external = [
        make_decision(manifest, changed, "change", new_label),
        make_decision(manifest, removed, "remove"),
        make_decision(manifest, retracted, "remove"),
        make_decision(manifest, wrong, "wrong", question="sample"),
    ]
    write_decisions(directory / "review.json", internal)
    write_decisions(tmp_path / "external.json", external)
    results = []

    def fit_model(result):
        results.append(result)
        accuracy = dict.fromkeys(("estimate", "low", "high", "agreement"), 1)
        return {"accuracy": accuracy, "description": "", "num_reviewed": 0}

    for review in [str(tmp_path / "external.json")], []:  # The second audit reads them from decisions.json.
        summary = audit_dataset(AuditInput(str(tmp_path / "a.csv")), directory, AuditOptions(review=review), fit_model)
        assert list(summary["review"].values()) == [1, 1, 1, 1, 0]
    assert set(np.flatnonzero(results[-1].confirmed)) == {kept, changed}
    assert np.flatnonzero(results[-1].removed).tolist() == [removed]
    assert results[-1].labels.values[[changed, removed, wrong]].tolist() == [new_label, "", ""]
    rows = pd.read_csv(directory / "examples.csv", converters={"id": unescape_csv_cell}, index_col="id").loc[FRAME.id]
    assert rows.flagged.iloc[[kept, changed, removed, retracted, wrong]].tolist() == [False, False, False, True, True]
    assert rows.given_label.map(unescape_csv_cell).tolist() == FRAME.label.tolist()
    assert rows.review.iloc[[kept, changed, removed]].tolist() == ["kept", "changed", "removed"]
