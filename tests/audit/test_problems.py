"""Duplicates, leaks into other splits, outliers and blank images."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ec_jax.audit import identity
from ec_jax.audit.loading import AuditDataset, AuditInput, load_audit_dataset
from ec_jax.audit.problems import neighbours, other_splits
from ec_jax.audit.problems.search import find_data_problems
from ec_jax.data import labels
from tests import audits, photos, toy
from tests.audits import X, Y

pytestmark = pytest.mark.usefixtures("default_allocator")


def find_feature_problems(features, codes):
    given = labels.factorize_exact_values(codes, "")
    return find_data_problems(AuditDataset(codes, codes), features, identity.hash_array_rows(features), given, [])


def test_find_data_problems_detects_duplicate_leaked_and_blank_images(tmp_path):
    root = photos.make_class_directories(tmp_path / "train", images_per_class=12)
    originals = [Image.open(root / f"red/red_{i:02}.jpg") for i in range(4)]
    photos.write_image(root / "blue/same.jpg", (root / "red/red_00.jpg").read_bytes())
    photos.write_image(root / "red/worse.jpg", photos.encode_image(originals[1], quality=80))
    photos.write_image(root / "red/larger.png", photos.encode_image(originals[2].resize((100, 75)), "PNG"))
    photos.write_image(root / "red/black.jpg", photos.encode_image(Image.new("RGB", (40, 30))))
    photos.write_image(root / "green/white.png", photos.encode_image(Image.new("L", (9, 9), 250), "PNG"))
    photos.write_image(tmp_path / "test/7.png", photos.encode_image(originals[3].resize((32, 24)), "PNG"))
    photos.write_image(tmp_path / "test/8.jpg")
    audit_input = AuditInput(str(tmp_path))
    dataset = load_audit_dataset(audit_input)
    (split,), _ = other_splits.read_other_splits(audit_input, dataset)
    features = X[: len(dataset.ids)]
    given = labels.factorize_names(dataset.labels, "")
    problems = find_data_problems(dataset, features, identity.hash_images(dataset.images), given, [split])
    assert [dataset.ids[group].tolist() for group in problems.duplicates] == [
        ["blue/same.jpg", "red/red_00.jpg"],
        ["red/larger.png", "red/red_02.jpg"],
        ["red/red_01.jpg", "red/worse.jpg"],
    ]
    assert np.flatnonzero(problems.conflict).tolist() == problems.duplicates[0]
    assert {dataset.ids[row]: split.names[k] for row, k in problems.leaks.items()} == {"red/red_03.jpg": "test/7.png"}
    assert dataset.ids[problems.blank & problems.outlier].tolist() == ["green/white.png", "red/black.jpg"]


@pytest.mark.parametrize("exact", [True, False])
def test_find_data_problems_detects_near_duplicates_and_clustered_outliers(monkeypatch, exact):
    if not exact:
        monkeypatch.setattr(neighbours, "_MAX_EXACT_MULTIPLICATIONS", 0)
    features, codes, _ = toy.make_clusters(1000 if exact else 7000, 5, width=64, noise=0)
    rng = np.random.default_rng(1)
    features[:30] = features[30:60] + rng.normal(0, 0.03, (30, 64))
    features[-15:] = 3 + rng.normal(0, 0.3, (15, 64))
    problems = find_feature_problems(features, codes)
    assert sorted(problems.duplicates) == [[i, i + 30] for i in range(30)]
    assert problems.outlier[-15:].all()
    assert problems.outlier.mean() <= 0.02


def test_find_data_problems_reports_no_duplicates_in_small_compact_classes():
    features, codes, _ = toy.make_clusters(200, 50, width=64, spread=0.05, noise=0)
    problems = find_feature_problems(features, codes)
    assert problems.duplicates == []


def test_find_data_problems_reports_few_outliers_in_gaussian_features():
    features, codes, _ = toy.make_clusters(3000, 3, width=6, noise=0)
    problems = find_feature_problems(features, codes)
    assert problems.outlier.sum() <= 3
    assert problems.duplicates == []


def test_audit_writes_problem_columns_and_prints_counts(tmp_path, capsys):
    frame = pd.DataFrame(X).add_prefix("x").assign(label=Y, x5=1e4 * X[:, 5])
    frame.loc[9, "x0"] = 60
    pd.concat([frame, frame[:1], frame[1:2].assign(label=(Y[1] + 1) % 3)]).to_csv(tmp_path / "train.csv", index=False)
    frame[5:7].drop(columns="label").iloc[:, ::-1].to_csv(tmp_path / "test.csv", index=False)
    audits.run_audit_command(tmp_path / "train.csv", tmp_path / "out")
    rows = pd.read_csv(tmp_path / "out/examples.csv", index_col="id")
    assert rows.duplicate_of.dropna().to_dict() == {120: 0, 121: 1}
    assert rows.also_in.dropna().to_dict() == {5: "test.csv: 0", 6: "test.csv: 1"}
    assert set(rows.index[rows.conflict]) == {1, 121}
    assert rows.outlier_score.idxmax() == 9
    assert rows.outlier[9]
    assert "Duplicates: 2. Groups of them with conflicting labels: 1." in capsys.readouterr().out
