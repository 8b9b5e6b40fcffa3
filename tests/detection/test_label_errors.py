"""`find_label_errors`, on planted noise and on edge cases."""

import subprocess
import sys
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from ec_jax import find_label_errors
from tests import audits, toy

X, Y, CORRECT = toy.make_clusters(600, 4, spread=1.0, noise=0.2)
TRUE = toy.make_clusters(600, 4, spread=1.0, noise=0.0)[1]
PROBABILITIES = softmax(4 * np.eye(4)[TRUE] + np.random.default_rng(1).standard_normal((600, 4)), axis=1)


def compute_f1(flagged, wrong):
    return 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum())


def test_find_label_errors_scores_match_analytic_posterior():
    rng = np.random.default_rng(0)
    true = rng.integers(3, size=9000)
    features = 2.5 * np.eye(5)[true] + rng.standard_normal((9000, 5))
    labels = np.where(rng.random(9000) < 0.25, (true + 1) % 3, true)
    joint = softmax(2.5 * features[:, :3], axis=1) * (0.75 * np.eye(3) + 0.25 * np.roll(np.eye(3), 1, 1)).T[labels]
    result = find_label_errors(features, labels)
    assert np.abs(result.score - (1 - joint[np.arange(9000), labels] / joint.sum(1))).mean() < 0.04
    assert result.noise_rate == pytest.approx(0.25, abs=0.03)
    assert {(item.given, item.suggested) for item in result.confusions[:3]} == {(1, 0), (2, 1), (0, 2)}


@pytest.mark.parametrize(("size", "classes", "noise"), [(300, 2, 0.2), (2000, 100, 0.3), (3000, 10, 0.7)])
def test_find_label_errors_flags_and_corrects_planted_errors(size, classes, noise):
    features, labels, correct = toy.make_clusters(size, classes, width=32, spread=1.0, noise=noise)
    result = find_label_errors(features, labels)
    true = toy.make_clusters(size, classes, width=32, noise=0.0)[1]
    assert compute_f1(result.flagged, ~correct) > 0.95
    assert result.noise_rate == pytest.approx(1 - correct.mean(), abs=0.03)
    assert np.mean(result.suggested == true) > 0.95


@pytest.mark.parametrize("spread", [0.0, 1.0, 3.0])
def test_find_label_errors_keeps_clean_labels(spread):
    result = find_label_errors(*toy.make_clusters(2000, 5, spread=spread, noise=0.0)[:2])
    assert result.informative
    assert max(result.flagged.mean(), result.noise_rate) < (0.03 if spread == 3 else 0.002)  # At 3, classes overlap.


@settings(max_examples=12)
@given(
    size=st.integers(4, 90), classes=st.integers(2, 20), width=st.integers(1, 20), spread=st.sampled_from([0, 0.3, 9])
)
def test_find_label_errors_returns_consistent_result_for_small_inputs(size, classes, width, spread):
    features, labels, _ = toy.make_clusters(size, classes, width, spread)
    labels[:3] = 0, 0, 1
    result = find_label_errors(features, labels)
    assert ((result.score >= 0) & (result.score <= 1)).all()
    assert ((result.suggested != labels) == result.flagged).all()
    assert set(labels[~result.flagged]) == set(labels)
    assert sum(item.size for item in result.confusions) == sum(item.num_flagged for item in result.classes)


@pytest.mark.parametrize("values", [["a", "b", "c", "d"], [1, 2, 26, 300], [1.0, 2.0, 3.0, 4.0], [0, 1, "a", "b"]])
def test_find_label_errors_returns_original_label_values(values):
    baseline = find_label_errors(X, Y)
    labels = [values[k] for k in Y]
    result = find_label_errors(X.tolist(), labels)
    assert result.suggested.tolist() == [values[k] for k in baseline.suggested]
    assert list(result.noise_rate_by_class) == values


def test_find_label_errors_accepts_booleans_jax_pandas_and_any_units():
    assert find_label_errors(X, Y < 2).suggested.dtype == bool
    baseline = find_label_errors(X, Y)
    index = [f"r{i}" for i in range(600)]
    assert np.mean(find_label_errors(jnp.asarray(X, jnp.bfloat16), jnp.asarray(Y)).flagged == baseline.flagged) > 0.99
    assert (find_label_errors(X * np.geomspace(1e-60, 1e60, 16)[None], Y).flagged == baseline.flagged).all()
    frame = find_label_errors(pd.DataFrame(X, index), pd.Series(Y, index, "category")).to_dataframe()
    assert frame.score.is_monotonic_decreasing
    assert set(frame.index[frame.flagged]) == set(np.array(index)[baseline.flagged])


@pytest.mark.parametrize("sizes", [(200, 200, 2, 1), (990, 10)])
def test_find_label_errors_does_not_flag_rare_classes(sizes):
    labels = np.repeat(range(len(sizes)), sizes)
    rng = np.random.default_rng(0)
    result = find_label_errors(rng.standard_normal((4, 32))[labels] + rng.standard_normal((len(labels), 32)), labels)
    assert not result.flagged.any()
    assert [(item.size, item.noise_rate is None) for item in result.classes] == [(size, size < 3) for size in sizes]


@pytest.mark.parametrize("jitter", [0.0, 0.1])
def test_find_label_errors_ignores_evidence_from_copies(jitter):
    features, labels, correct = toy.make_clusters(120, 4, width=600, spread=2.0, noise=0.2)
    copies = np.tile(features, (3, 1)) + jitter * np.random.default_rng(0).standard_normal((360, 600))
    assert compute_f1(find_label_errors(copies, np.tile(labels, 3)).flagged, ~np.tile(correct, 3)) > 0.95


@pytest.mark.parametrize("features", [X, np.ones_like(X)])
def test_find_label_errors_is_uninformative_on_random_labels(features):
    result = find_label_errors(features, np.random.default_rng(0).permutation(Y), q=0.05)
    assert (result.informative, result.flagged.any(), result.trusted.any()) == (False, False, False)
    assert "could not be told apart" in repr(result)


def test_find_label_errors_returns_trusted_subset_for_q():
    trusted = find_label_errors(X, Y, q=0.05).trusted
    assert np.mean(~CORRECT[trusted]) < 0.05 < 0.9 < trusted[CORRECT].mean()


def test_find_label_errors_is_reproducible_across_processes_without_jax(tmp_path):
    np.savez(tmp_path / "a.npz", features=X.round(), labels=Y)
    table = audits.write_csv(tmp_path / "a.csv", audits.make_table_rows(note=["see example.com"] * 120))
    code = (
        "import sys, numpy, ec_jax.cli\n"
        "result = ec_jax.find_label_errors(**numpy.load(sys.argv[1]))\n"
        "print(ec_jax.cli.main(['audit', *sys.argv[2:]]), result.score.tolist(), 'jax' in sys.modules)"
    )
    command = [sys.executable, "-c", code, tmp_path / "a.npz", table, "--out", tmp_path / "out"]
    printed = subprocess.check_output(command, text=True).splitlines()[-1]
    assert printed == f"0 {find_label_errors(X.round(), Y).score.tolist()} False"


def test_find_label_errors_memory_is_below_rows_times_classes():
    features, labels, _ = toy.make_clusters(10_000, 5000, noise=0.0)
    tracemalloc.start()
    find_label_errors(features, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 5000 * 4 / 2


@pytest.mark.parametrize(
    "probabilities",
    [PROBABILITIES, PROBABILITIES[:150], PROBABILITIES * (1 + 1e-7), jnp.asarray(PROBABILITIES, jnp.bfloat16)],
)
def test_find_label_errors_accepts_probabilities(probabilities):
    size = len(probabilities)
    assert compute_f1(find_label_errors(labels=Y[:size], pred_probs=probabilities).flagged, ~CORRECT[:size]) > 0.95


def test_find_label_errors_accepts_named_and_unused_columns():
    names = np.array(["a", "b", "c", "d"])
    order = [2, 0, 3, 1]
    for options in (
        {"pred_probs": pd.DataFrame(PROBABILITIES[:, order], columns=names[order])},
        {"pred_probs": PROBABILITIES[:, order], "classes": names[order]},
    ):
        assert np.mean(find_label_errors(labels=names[Y], **options).suggested == names[TRUE]) > 0.97
    used = (Y != 1) & (TRUE != 1)
    assert np.mean(find_label_errors(labels=Y[used], pred_probs=PROBABILITIES[used]).suggested == TRUE[used]) > 0.97


def corrupt_row(array, value):
    array = array.astype(object) if value is None else array.astype(float)
    array[17] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": corrupt_row(X, np.inf)}, "infinite in rows 17"),
        ({"features": corrupt_row(X, None)}, "infinite in rows 17"),
        ({"labels": corrupt_row(Y, np.inf)}, "rows 17"),
        ({"labels": [None] * 600}, "No row has a label"),
        ({"labels": corrupt_row(Y, 0.5)}, "whole number in rows 17"),
        ({"labels": Y[1:]}, "600 rows, but labels has 599"),
        ({"labels": np.eye(4)[Y]}, "one-hot"),
        ({"labels": 0 * Y}, "two classes"),
        ({"labels": np.arange(600)}, "ids"),
        ({"features": pd.DataFrame({"note": ["x"] * 600})}, "'note' has only one value"),
        ({"features": pd.DataFrame(X), "labels": pd.Series(Y)[::-1]}, "different orders"),
        ({"features": np.broadcast_to(0.0, (600, 70_000))}, "limits"),
        ({"pred_probs": PROBABILITIES}, "either features or pred_probs"),
        ({"features": None, "pred_probs": np.log(PROBABILITIES)}, "logits"),
        ({"features": None, "pred_probs": PROBABILITIES / 2}, "add up to 1"),
        (
            {"features": None, "pred_probs": PROBABILITIES[:, [1, 0, 2, 3]]},
            "columns of pred_probs seem to be in another order",
        ),
        (
            {"features": None, "pred_probs": np.roll(PROBABILITIES, 1, 1)},
            "columns of pred_probs seem to be in another order",
        ),
        ({"features": None, "pred_probs": PROBABILITIES[::-1]}, "rows or its columns"),
        ({"features": None, "pred_probs": np.eye(4)[Y]}, "In-sample"),
        ({"features": None, "pred_probs": softmax(np.log(PROBABILITIES) - [0, 0, np.inf, 0], axis=1)}, "column 2"),
        ({"q": 5}, "q must"),
    ],
)
def test_find_label_errors_rejects_invalid_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        find_label_errors(**({"features": X, "labels": Y} | arguments))


def test_find_label_errors_does_not_mistake_weak_multiclass_model_for_noise():
    rng = np.random.default_rng(0)
    true = np.arange(3000) % 10
    features = 0.6 * rng.standard_normal((10, 3))[true] + rng.standard_t(5, (3000, 3))
    result = find_label_errors(features, true)
    assert result.noise_range[0] == 0
    assert result.flagged.mean() <= 0.04
