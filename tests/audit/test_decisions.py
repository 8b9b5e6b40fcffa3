"""Matching decisions to examples, and validating review files."""

import json

import numpy as np
import pytest

from ec_jax import cli
from ec_jax.audit import identity
from ec_jax.audit.review.decisions import Decision, match_decisions
from ec_jax.audit.review.manifest import Manifest
from tests.audit.reviews import create_audit, make_decision

pytestmark = pytest.mark.usefixtures("default_allocator")


def make_manifest(hashes, ids, labels, has_images=False):
    ids = ids.split()
    keys, basis = identity.make_keys(np.uint64(hashes) << 16, np.array(ids), np.array([*labels]), has_images=has_images)
    return Manifest(ids, keys, basis, ["a", "b", "c"], ["abc".index(label) for label in labels], [])


@pytest.mark.parametrize(
    ("before", "after", "answer", "expected_row"),
    [
        pytest.param(([7, 8], "0 1", "ab"), ([9, 7, 8], "0 1 2", "aab"), "keep", 1, id="row prepended"),
        pytest.param(([7, 8], "0 1", "ab"), ([5, 6], "0 1", "ab"), "keep", 0, id="column added"),
        pytest.param(([7, 8, 9], "0 1 2", "aab"), ([8, 9], "0 1", "ab"), "remove", None, id="row deleted"),
        pytest.param(([7, 7, 9], "0 1 2", "aab"), ([7, 9], "0 1", "ab"), "remove", None, id="duplicate row deleted"),
        pytest.param(([7, 7], "p q", "aa", True), ([7], "q", "a", True), "remove", None, id="this duplicate deleted"),
        pytest.param(([7, 7], "p q", "aa", True), ([7], "p", "a", True), "keep", 0, id="other duplicate deleted"),
        pytest.param(([7, 8], "p q", "ab"), ([8, 5], "q p", "ba"), "keep", 1, id="cell edited"),
        pytest.param(([7, 8], "p q", "ab", True), ([5, 8], "p q", "ab", True), "remove", None, id="image replaced"),
        pytest.param(([7, 8], "a/p b/q", "ab", True), ([8, 7], "b/q c/p", "bc", True), "change", 1, id="image moved"),
        pytest.param(([7, 8], "p q", "ab"), ([7, 8], "p q", "bb"), "change", None, id="third label assigned"),
    ],
)
def test_match_decisions_matches_only_the_original_example(before, after, answer, expected_row):
    decision = make_decision(make_manifest(*before), 0, answer, "c" if answer == "change" else None)
    review = match_decisions([decision], make_manifest(*after))
    assert review.get_answers("label") == ({} if expected_row is None else {expected_row: answer})
    assert len(review.decisions) == 1


def test_clean_rejects_invalid_review_and_names_the_file(tmp_path, capsys):
    directory = create_audit(tmp_path)
    path = tmp_path / "r.json"
    unmatched = Decision("unknown", "-ve", "label", "keep", "-ve")._asdict()
    for content, message in (
        ('{"decisions": [', "is damaged"),
        ("[]", "is not a review"),
        ({"format_version": "2", "decisions": []}, "is not a review"),
        ({"format_version": 99, "decisions": []}, "Upgrade"),
        ({"format_version": 2, "decisions": [unmatched | {"answer": "maybe"}]}, "Decision 1"),
        ({"format_version": 2, "decisions": [7]}, "Decision 1"),
        ({"format_version": 2, "decisions": [unmatched]}, "No decision"),
    ):
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        assert cli.main(["clean", str(directory), str(path), f"--out={directory}/c.csv"]) == 1
        stderr = capsys.readouterr().err
        assert message in stderr
        assert "r.json" in stderr
        assert not (directory / "c.csv").exists()
