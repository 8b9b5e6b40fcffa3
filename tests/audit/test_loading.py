"""Tests of loading tables and arrays for `ec-jax audit`."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from ec_jax import cli
from ec_jax.audit.loading import AuditInput, load_audit_dataset
from ec_jax.runtime.errors import UserError
from tests import audits, toy
from tests.audits import RIGHT, X, Y

pytestmark = pytest.mark.usefixtures("default_allocator")

NAMES = np.array(["big cat", "café", "Average"])
TRUE_LABELS = toy.make_clusters(120, 3, width=6, spread=0.3, noise=0)[1]
FRAME = pd.DataFrame(X.astype(float).round(3)).add_prefix("x")
FRAME = FRAME.assign(
    id=[f"r{i}" for i in range(120)],
    label=NAMES[Y],
    x0=FRAME.x0.where(FRAME.index != 4),
    price=(37 * FRAME.index**2) % 20_000,
    band=np.tile(["10-14", "40-49", "60+", None], 30),
    day=pd.date_range("2024-01-01", periods=120),
)[["id", "label", *FRAME, "price", "band", "day"]]
TEXT = FRAME.to_csv(index=False)
HEADER, *LINES = TEXT.splitlines(keepends=True)


def load_csv_text(tmp_path, text, **options):
    (tmp_path / "plain.csv").write_text(text, encoding="utf-8")
    return load_audit_dataset(AuditInput(str(tmp_path / "plain.csv"), **options))


def write_workbook(path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame(["About this file"]).to_excel(writer, sheet_name="Notes")
        FRAME.to_excel(writer, sheet_name="Data", index=False, startrow=2)


def make_text_writer(text):
    return lambda path: path.write_text(text, encoding="utf-8")


WRITERS = {
    "a.xlsx": write_workbook,
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "a.json": lambda path: FRAME.to_json(path, orient="records", date_format="iso", indent=1),
    "a.parquet": FRAME.to_parquet,
    "a.csv.gz": lambda path: FRAME.to_csv(path, index=False, na_rep="?"),
    "thousands.csv": lambda path: FRAME.assign(price=FRAME.price.map("{:,}".format)).to_csv(path, index=False),
    "german.csv": lambda path: FRAME.assign(price=[f"{price:,}".replace(",", ".") for price in FRAME.price]).to_csv(
        path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y"
    ),
    "total.csv": make_text_writer(TEXT + "Total,,1,2,3,4,5,6,7,,\n\nSource: our survey\n"),
    "total_as_label.csv": make_text_writer(
        HEADER + "".join(LINES[:9]) + ",café Total,1\n" + "".join(LINES[9:]) + ",TOTAL,1\n"
    ),
    "joined.csv": make_text_writer(HEADER + "".join(LINES[:50]) + HEADER + "".join(LINES[50:])),
    "units.csv": make_text_writer(HEADER + ",,mm,mm,mm,mm,mm,mm,$,,\n" + "".join(LINES)),
    "spelling.csv": make_text_writer(
        TEXT.replace("big cat", "big\xa0cat", 9).replace("é", "e\N{COMBINING ACUTE ACCENT}", 9)
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_loader_gives_the_same_dataset_for_every_table_format(tmp_path, name):
    WRITERS[name](tmp_path / name)
    dataset = load_audit_dataset(AuditInput(str(tmp_path / name)))
    expected = load_csv_text(tmp_path, TEXT)
    assert (dataset.ids.tolist(), dataset.labels.tolist()) == (FRAME.id.tolist(), FRAME.label.tolist())
    assert dataset.columns.used == list(FRAME)[2:]
    np.testing.assert_array_equal(dataset.features, expected.features)


def test_loader_accepts_line_breaks_in_a_quoted_cell(tmp_path):
    notes = ["one,\ntwo, three, a, b, c, d, e, f, g, h, i, j, k"] + [""] * 119
    assert len(load_csv_text(tmp_path, FRAME.assign(note=notes).to_csv(index=False)).ids) == 120


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["1,000", "1", "1,0"], {"1,000", "1"}),
        (["-1", "1"], {"-1", "1"}),
        (["-1", "0", "1"], {"-1", "0", "1"}),
        (["-2", "-1", "1", "2"], {"-2", "-1", "1", "2"}),
        (["-1.0", "0", "1", "2"], {"", "0", "1", "2"}),
        (["-1", "cat", "dog", "", "?"], {"", "cat", "dog"}),
    ],
)
def test_loader_distinguishes_classes_from_missing_labels(tmp_path, cells, classes):
    assert set(load_csv_text(tmp_path, FRAME.assign(label=np.resize(cells, 120)).to_csv(index=False)).labels) == classes


def test_audit_reports_unlabelled_rows_repeated_ids_and_column_usage(tmp_path, capsys):
    frame = FRAME.assign(label=np.where(FRAME.index < 10, -1, Y), oldLabel=Y, id=FRAME.index // 2)
    frame.rename(columns={"label": "class", "x5": "target"}).to_csv(tmp_path / "a.csv", index=False)
    rows = audits.run_audit_command(tmp_path / "a.csv", tmp_path / "out")
    printed = capsys.readouterr()
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [(row["id"], row["given_label"], row["suggested_label"], row["flagged"]) for row in rows[-10:]] == [
        (f"{i // 2} (row {i + 2})", "", str(TRUE_LABELS[i]), "false") for i in range(10)
    ]
    assert (summary["num_unlabelled"], len(summary["classes"])) == (10, 3)
    assert "(row 2)" not in (tmp_path / "out/sample.csv").read_text()
    for phrase in "Label column: 'class'", "used: 'x0', ", "'oldLabel' is named like", "of 110 labels", "rows: 10.":
        assert phrase in printed.out
    assert "If the labels are in 'target'" in printed.err
    assert summary["noise_statement"] in printed.out


@pytest.mark.parametrize("ids", [np.arange(120), np.arange(1, 121), np.array([f"img{i}" for i in range(120)])])
def test_loader_aligns_array_and_labels_by_id_or_row_order(tmp_path, ids):
    order = np.random.default_rng(0).permutation(120)
    options = AuditInput(f"{tmp_path}/x.npy", f"{tmp_path}/y.csv")
    pd.DataFrame({"id": ids, "label": Y}).iloc[order].to_csv(options.labels, index=False)
    for rows in np.arange(120), order:
        np.save(options.source, X[rows])
        assert load_audit_dataset(options).ids.tolist() == ids[rows].astype(str).tolist()
        assert load_audit_dataset(options).labels.tolist() == Y[rows].astype(str).tolist()
    np.save(options.source, X[order[::-1]])
    with pytest.raises(UserError, match="fit neither its rows nor its ids"):
        load_audit_dataset(options)


def test_loader_accepts_missing_array_labels_and_rejects_scalars(tmp_path):
    options = AuditInput(f"{tmp_path}/x.npy", f"{tmp_path}/y.npy")
    np.save(options.source, X[:3])
    for values, names in (
        (np.array([b"cat", b"", "café".encode()]), ["cat", "", "café"]),
        ([1, np.nan, 2], ["1", "", "2"]),
    ):
        np.save(options.labels, values)
        assert load_audit_dataset(options).labels.tolist() == names
    np.save(options.source, 3.0)
    with pytest.raises(UserError, match="a single value"):
        load_audit_dataset(options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"label": 1}\n\n{"label": 2,\n', "at row 3"),
        ("a.jsonl", "7\n", "not an object"),
        ("a.xlsx", "label,x\n", "damaged"),
        ("a.csv.gz", "label,x\n", "damaged"),
        ("a.xls", "label,x\n", "Save it as CSV, .xlsx"),
        ("a.csv", "label,x\n,1\n,2\n", "No row of"),
    ],
)
def test_audit_explains_malformed_files(tmp_path, capsys, name, content, message):
    (tmp_path / name).write_text(content)
    assert cli.main(["audit", str(tmp_path / name), "--out", str(tmp_path / "out")]) == 1
    printed = capsys.readouterr().err
    assert message in printed
    assert "Traceback" not in printed


@pytest.mark.parametrize(("text", "is_suggested"), [("x,y\n1,2\n", True), ("0.5,1.5,cat\n0.7,2.5,dog\n", False)])
def test_loader_suggests_label_column_only_for_a_table_with_a_header(tmp_path, text, is_suggested):
    with pytest.raises(UserError) as error:
        load_csv_text(tmp_path, text)
    assert ("--label-column" in str(error.value)) == is_suggested


def test_table_audit_exits_silently_on_sigpipe_and_imports_no_jax(tmp_path):
    table = audits.write_csv(tmp_path / "a.csv", audits.make_table_rows())
    reader, writer = os.pipe()
    os.close(reader)
    code = "import sys; from ec_jax import cli; sys.exit(cli.main() + len({'jax', 'cv2'} & set(sys.modules)))"
    command = [sys.executable, "-c", code, "audit", table, "--out", tmp_path / "out"]
    process = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (process.returncode, process.stderr) == (141, "")
    assert sum(row["flagged"] == "true" for row in toy.read_examples(tmp_path / "out")) == (~RIGHT).sum()
