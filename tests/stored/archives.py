"""Unpacks and compares the files that released versions stored."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from ec_jax.storage import workdir
from tests import toy


def extract_archive(format_version, directory):
    with tarfile.open(Path(__file__).with_name(f"format_{format_version}.tar.xz")) as archive:
        archive.extractall(directory, filter="data")


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


def assert_same_table(path, expected):
    """The tolerance allows for the rounding of a processor other than the one that wrote the archive."""
    pd.testing.assert_frame_equal(pd.read_csv(path), expected, atol=0.02, rtol=0)


def assert_resumed_run_matches(name):
    """Resumes `NAME_interrupted` and compares it with `NAME_finished`, the same run without an interruption."""
    resumed = Path(f"{name}_interrupted")
    finished = Path(f"{name}_finished")
    num_epochs = len(toy.read_metrics(resumed))
    toy.run_training(workdir.read_stored_config(resumed), resumed)
    # On the processor that wrote the files, everything is equal. On another, training amplifies the rounding.
    actual, expected = (toy.read_metrics(directory) for directory in (resumed, finished))
    assert actual[:num_epochs] == expected[:num_epochs]
    assert actual[num_epochs]["train_loss"] == pytest.approx(expected[num_epochs]["train_loss"], 1e-3)
    actual, expected = (pd.read_csv(directory / "examples.csv") for directory in (resumed, finished))
    assert actual.columns.tolist() == expected.columns.tolist()
    assert (actual.keep != expected.keep).sum() <= 4
    assert read_summary(resumed)["test_accuracy"] == pytest.approx(read_summary(finished)["test_accuracy"], abs=0.05)
