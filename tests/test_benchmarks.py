"""The benchmarks run, and `prepare` writes the inputs that they read. Nothing here is timed or downloaded."""

import json
import pickle
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from benchmarks import accuracy, audit_tables, audit_verified, cases, feature_files, prepare, workloads
from tests.data.helpers import IMAGES, LABELS, read_dataset
from tests.data.readers.test_cifar import write_cifar

pytestmark = pytest.mark.usefixtures("default_allocator")
TRAIN_LABELS = LABELS[:20]


def test_benchmarks_command_lists_benchmarks():
    output = subprocess.check_output([sys.executable, "-m", "benchmarks"], text=True)
    assert {"audit", "gpu", "interfaces", "prepare"} <= {line.partition(" ")[0] for line in output.splitlines()}


def test_accuracy_benchmark_reports_the_mean_and_deviation_over_seeds(monkeypatch, capsys):
    def run_stub(arguments, cold):
        seed = int(arguments[-1].removeprefix("--config.seed="))
        rates = {"train_noise_rate": 0.4, "assumed_noise_rate": None, "kept_noise_rate": None}
        return rates | {"test_accuracy": 0.9 + seed / 50, "seconds": 3}

    monkeypatch.setattr(accuracy, "_run_training", run_stub)
    accuracy.main(["quickstart", "--seeds", "0", "1"])
    assert "| quickstart | 91.0 ± 1.4 (90.0, 92.0) | 40.0 ± 0.0 (40.0, 40.0) |  |  | 3, 3 |" in capsys.readouterr().out


def test_cli_help_runs_without_importing_jax(tmp_path):
    cases.CASES["--help"].prepare(0, tmp_path)()
    program = "import sys, ec_jax.cli; ec_jax.cli.build_parser(); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.fixture
def run_prepare(tmp_path, monkeypatch):
    """Returns a function that runs `prepare` on small CIFAR files, with stubs for downloads and embedding."""
    source = tmp_path / "source"
    for num_classes, keys in (10, ("aggre_label", "worse_label")), (100, ("noisy_label",)):
        write_cifar(source / str(num_classes), num_classes, binary=True)
        label_sets = {key: (TRAIN_LABELS + shift) % 10 for shift, key in enumerate(("clean_label", *keys))}
        with zipfile.ZipFile(source / f"CIFAR-{num_classes}_human.pt", "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(label_sets, 2))
    contents = {
        "test.json": json.dumps([["superclass", "class1"], ["superclass", "class3"]]),
        "train.csv": "text,category\nWhere is my card?,card\nWhat is the fee?,fee\n",
    }

    def write_stub_file(url, known_hash, name, directory):
        directory.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(contents.get(name, url))
        return str(directory / name)

    def run_command(*names):
        prepare.main([*names, f"--out={tmp_path}/out", f"--source={source}"])
        return tmp_path / "out"

    monkeypatch.setenv("EC_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(prepare.pooch, "retrieve", write_stub_file)
    monkeypatch.setattr(prepare, "_embed_images", lambda images: images[:, 0, 0].astype(np.float32))
    return run_command


def test_prepare_writes_cifar_images_that_the_benchmarks_read(run_prepare):
    directory = run_prepare("cifar10", "cifar100")
    arrays = workloads.read_cifar10n(directory)
    assert arrays["images"].shape == IMAGES[:20].shape
    np.testing.assert_array_equal(arrays["true_labels"], TRAIN_LABELS)
    np.testing.assert_array_equal(arrays["labels"], (TRAIN_LABELS + 2) % 10)
    np.testing.assert_array_equal(arrays["test_labels"], LABELS[20:24])
    dataset = read_dataset("npz", directory / "cifar100.npz")
    np.testing.assert_array_equal(dataset.train.inputs[np.arange(20)], IMAGES[:20])
    assert len(dataset.tests["test"].labels) == 4


@pytest.mark.parametrize(
    ("name", "human_set", "other_sets"),
    [
        ("cifar10", "human_aggregate", {"human_worst", "symmetric40", "symmetric80", "pairflip40"}),
        ("cifar100", "human_fine", {"symmetric10", "symmetric40", "pairflip20"}),
    ],
)
def test_prepare_writes_features_aligned_with_their_label_sets(run_prepare, name, human_set, other_sets):
    features, label_sets = feature_files.read_features(run_prepare(f"{name}-features") / f"{name}_features.npz")
    np.testing.assert_array_equal(features, IMAGES[:20, 0, 0])
    assert set(label_sets) == {"true", human_set, *other_sets}
    np.testing.assert_array_equal(label_sets["true"], TRAIN_LABELS)
    np.testing.assert_array_equal(label_sets[human_set], (TRAIN_LABELS + 1) % 10)


def test_prepare_cifar_fs_keeps_the_novel_classes_of_both_splits(run_prepare):
    saved = np.load(run_prepare("cifar-fs") / "cifar_fs_features.npz")
    indices = np.flatnonzero(np.isin(LABELS[:24], [1, 3]))
    np.testing.assert_array_equal(saved["features"], IMAGES[indices, 0, 0])
    np.testing.assert_array_equal(saved["labels"], LABELS[indices])


def test_prepare_writes_balanced_features_with_only_true_labels(run_prepare):
    features, label_sets = feature_files.read_features(run_prepare("cifar100-balanced") / "cifar100_balanced.npz")
    np.testing.assert_array_equal(features, IMAGES[:20, 0, 0])
    np.testing.assert_equal(label_sets, {"true": TRAIN_LABELS})


def test_prepare_tables_samples_rows_and_injects_errors(run_prepare, monkeypatch):
    values = pd.Series(np.arange(12_000) % 300)
    table = SimpleNamespace(data=values.to_frame("value"), target=(values % 3).astype("category"))
    monkeypatch.setattr(prepare, "fetch_openml", lambda **_: table)
    assert len(list(run_prepare("held-out-tables").glob("held-out-tables/*.labels.csv.gz"))) == 12
    directory = run_prepare("tables") / "tables"
    assert len(list(directory.glob("*.labels.csv.gz"))) == 8
    name, frame, _, label_sets = next(audit_tables.read_tables(directory))
    assert (name, len(frame)) == ("adult", 10_000)
    np.testing.assert_array_equal(label_sets["published"], frame["value"] % 3)
    assert np.mean(label_sets["uniform10"] != label_sets["published"]) == pytest.approx(0.1, abs=0.01)
    assert np.mean(label_sets["pair20"] == (label_sets["published"] + 1) % 3) == pytest.approx(0.2, abs=0.01)


def test_prepare_downloads_files_to_the_paths_that_the_benchmarks_read(run_prepare):
    directory = run_prepare("label-errors", "h100")
    for name in audit_verified.list_files("mnist"):
        assert (directory / "label-errors" / name).read_text().endswith(name)
    assert (directory / "h100_sxm.txtpb").exists()


def test_prepare_names_a_missing_source(tmp_path):
    with pytest.raises(SystemExit, match=r"Could not prepare cifar10: --source=.*missing does not exist"):
        prepare.main(["cifar10", f"--out={tmp_path}", f"--source={tmp_path}/missing"])
