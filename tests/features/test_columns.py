"""Tests of encoding a table's columns as features, and of dropping unusable and leaking columns."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

from ec_jax.features import columns
from ec_jax.features.columns import api
from ec_jax.runtime.errors import UserError
from tests import audits, toy

X, Y, RIGHT = toy.make_clusters(600, 3, width=6, spread=0.7, noise=0.1)
TRUE_LABELS = toy.make_clusters(600, 3, width=6, spread=0.7, noise=0)[1]
FRAME = pd.DataFrame(X).add_prefix("x")
NAMES = np.array(["cat", "dog", "eel"])
RNG = np.random.default_rng(1)
LABEL_RANKS = np.argsort(np.argsort(Y, kind="stable"))


@pytest.fixture(autouse=True)
def _reset_rng():
    RNG.bit_generator.state = np.random.default_rng(2).bit_generator.state


def encode_cells(cells):
    return columns.encode_columns(pd.DataFrame({"x": cells}), np.arange(len(cells)) % 2)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,000", "25", "2,500", "7"], [1000, 25, 2500, 7]),
        (["1.234,5", "0,5", "2.000", "\N{MINUS SIGN}3"], [1234.5, 0.5, 2000, -3]),
        (["$1,200.50", "($3)", "1\N{NO-BREAK SPACE}000", "'4"], [1200.5, -3, 1000, 4]),
        (["50%", "2.5 %", "1e-1", "0"], [0.5, 0.025, 0.1, 0]),
        (["5 kg", "7kg", "1", "2"], [5, 7, 1, 2]),
        (["500", "1.2k", "3M", "2"], [500, 1200, 3e6, 2]),
        ([decimal.Decimal("1.5"), 2, "3", 4.0], [1.5, 2, 3, 4]),
        (["2024-01-02", "2024-02-01T12:00:00Z", "Jan 5, 2024", "2024/01/03"], [0, 30.5, 3, 1]),
        (["02/01/2024", "13/01/2024", "01/02/2024", "3.1.2024"], [0, 11, 30, 1]),
        ([datetime.date(2024, 1, day) for day in (3, 1, 2, 9)], [2, 0, 1, 8]),
        (pd.date_range("2024-01-01", periods=4, freq="12h", tz="Asia/Tokyo"), [0, 0.5, 1, 1.5]),
        (1.7e12 + np.array([0, 3, 1, 7]), [0, 3, 1, 7]),
        (pd.Series([True, False, True, True], dtype="boolean"), [1, 0, 1, 1]),
        (["Yes", "no", "NO", "yes "], [1, 0, 0, 1]),
    ],
)
def test_encode_columns_parses_formatted_numbers_and_dates(cells, expected):
    np.testing.assert_allclose(encode_cells(cells).features, np.array(expected)[:, None], rtol=1e-6)


@pytest.mark.parametrize(
    "cells", [[1, None, 3, 8], ["1", "?", "3", "8"], ["1", "-", "3", "8"], pd.array([1, None, 3, 8], "Int64")]
)
def test_encode_columns_imputes_and_marks_missing_numbers(cells):
    assert encode_cells(cells).features.tolist() == [[1, 0], [3, 1], [3, 0], [8, 0]]


def test_encode_columns_reports_parsing_assumptions():
    assert "month first" in encode_cells(["01/02/2024", "03/04/2024", "05/06/2024"]).notes[0]
    assert "in rows 9, such as '#DIV/0!'" in encode_cells([*"135792468", "#DIV/0!"]).notes[0]


def test_encode_columns_keeps_categories_and_vectors_and_drops_ids():
    frame = pd.DataFrame(
        {
            "band": RNG.choice(["10-14", "40-49", "60+", None], 600),
            "town": pd.Categorical([f"t{k}" for k in RNG.integers(80, size=600)]),
            "vector": [None, *X[1:]],
            "written": [str(row.tolist()) for row in X[:, :2]],
            "shop_id": RNG.integers(5, size=600),
            "customerID": RNG.integers(300, size=600),
            "hash": [RNG.bytes(6).hex() for _ in range(600)],
            "n": RNG.permutation(600),
            "same": "a",
            "none": None,
        }
    )
    result = columns.encode_columns(frame, Y)
    assert result.used == ["band", "town", "vector", "written", "shop_id"]
    assert list(result.left_out) == ["customerID", "hash", "n", "same", "none"]
    assert result.features.shape == (600, 4 + 64 + 7 + 2 + 5)
    assert np.isfinite(result.features).all()


def test_encode_columns_rejects_too_many_features(monkeypatch):
    monkeypatch.setattr(api, "MAX_CELLS", 1000)
    with pytest.raises(UserError, match="600 rows of 6 features are over the limit"):
        columns.encode_columns(FRAME, Y)


def corrupt_labels(values, fraction):
    return np.where(RNG.random(600) < fraction, (values + RNG.integers(1, 3, 600)) % 3, values)


@pytest.mark.parametrize(
    "extra",
    [
        {
            "oldLabel": corrupt_labels(Y, 0.3),
            "labels_old": corrupt_labels(Y, 0.3),
            "species_v2": corrupt_labels(Y, 0.3),
        },
        {"serial": LABEL_RANKS, "ticket": 7 * LABEL_RANKS + 10_000 * Y},
        {"seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(LABEL_RANKS, "h")},
        {"code": 10 * Y, "twin": corrupt_labels(Y, 0.03), "other": np.array(list("pqr"))[corrupt_labels(Y, 0.05)]},
        {"blurred": Y + RNG.normal(0, 0.1, 600)},
        {"partial": np.where(RNG.random(600) < 0.5, np.nan, corrupt_labels(Y, 0.02))},
        {"annotator2": NAMES[corrupt_labels(Y, 0.2)]},
        {"is_cat": Y == 0, "is_dog": Y == 1},
    ],
    ids=lambda extra: next(iter(extra)),
)
def test_encode_columns_drops_label_leaks(extra):
    result = columns.encode_columns(FRAME.assign(**extra), Y, classes=NAMES, label_name="species")
    assert (result.used, set(result.left_out)) == (list(FRAME), set(extra))


def test_encode_columns_keeps_strong_features():
    strong = {"kind": np.array(list("pqr"))[TRUE_LABELS], "size": 8 * TRUE_LABELS + RNG.normal(size=600)}
    nearly_clean = np.where(np.arange(600) < 150, Y, TRUE_LABELS)
    for given, others in (Y, FRAME), (nearly_clean, FRAME), (nearly_clean, FRAME.sample(frac=1, random_state=0)):
        assert columns.encode_columns(others.assign(**strong), given, classes=NAMES).left_out == {}
    assert columns.encode_columns(FRAME.assign(size=strong["size"]), TRUE_LABELS).left_out == {}
    assert columns.encode_columns(FRAME.assign(code=Y), Y, keep=["code"]).left_out == {}


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return audits.save_bert_model(tmp_path_factory.mktemp("text") / "bert")


def make_sentences(classes):
    return [" ".join([*RNG.choice(audits.WORDS[8:], 4), *audits.WORDS[2 + 2 * k : 4 + 2 * k] * 2]) for k in classes]


def test_audit_flags_wrong_labels_in_a_text_table(model_directory, tmp_path):
    table = audits.write_csv(
        tmp_path / "a.csv", [["text", "label"], *zip(make_sentences(TRUE_LABELS), NAMES[Y], strict=True)]
    )
    rows = audits.run_audit_command(table, tmp_path / "out", "--text-model", model_directory)
    assert {int(row["id"]) for row in rows if row["flagged"] == "true"} == set(np.flatnonzero(~RIGHT))


def test_encode_columns_uses_text_only_if_informative_and_embeddable(model_directory, monkeypatch):
    frame = FRAME.assign(story=make_sentences(TRUE_LABELS), remark=make_sentences(RNG.permutation(TRUE_LABELS)))
    result = columns.encode_columns(frame, Y, text_model=model_directory)
    assert (result.used[-1], list(result.left_out), result.features.shape) == ("story", ["remark"], (600, 22))
    monkeypatch.setattr(api, "DEFAULT_TEXT_MODEL", "absent")
    assert columns.encode_columns(frame, Y, text_model="absent").used == list(FRAME)
    with pytest.raises(UserError, match="absent does not exist"):
        columns.encode_columns(frame[["story"]], Y, text_model="absent")
