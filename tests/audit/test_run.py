"""`ec-jax audit` from input files to `examples.csv`."""

import numpy as np
import pandas as pd
import pytest

from ec_jax import cli
from ec_jax.features import image_embedding
from ec_jax.runtime.files import unescape_csv_cell
from tests import audits, photos
from tests.audits import NAMES, RIGHT, X, Y, make_table_rows, run_audit_command, write_csv

pytestmark = pytest.mark.usefixtures("default_allocator")

HEADER, *BODY = make_table_rows()
DECIMAL_COMMA_ROWS = [HEADER, *([*row[:2], *(cell.replace(".", ",") for cell in row[2:])] for row in BODY)]


@pytest.fixture(scope="module")
def reference_examples(tmp_path_factory, default_allocator):
    directory = tmp_path_factory.mktemp("reference")
    return run_audit_command(write_csv(directory / "a.csv", make_table_rows()), directory / "out")


def get_flagged_ids(examples):
    return {unescape_csv_cell(row["id"]) for row in examples if row["flagged"] == "true"}


def make_rows_with_cell(column, value):
    rows = make_table_rows()
    rows[5][column] = value
    return rows


def test_audit_flags_wrong_labels_sorts_by_score_and_escapes_formulas(reference_examples):
    assert get_flagged_ids(reference_examples) == {f"@{i}<b>" for i in np.flatnonzero(~RIGHT)}
    scores = [float(row["score"]) for row in reference_examples]
    assert scores == sorted(scores, reverse=True)
    assert {row["suggested_label"] for row in reference_examples} == {NAMES[0], "'=1+1", NAMES[2]}
    assert {unescape_csv_cell(row["given_label"]) for row in reference_examples} == set(NAMES)


@pytest.mark.parametrize(
    ("rows", "dialect"),
    [
        (DECIMAL_COMMA_ROWS, {"delimiter": ";"}),
        (DECIMAL_COMMA_ROWS, {}),
        ([[f" {cell.upper()} " for cell in HEADER], *BODY], {"delimiter": "\t", "encoding": "utf-8-sig"}),
        ([["Label", "export"], [], HEADER, *BODY[:9], [], [""] * 8, *BODY[9:], []], {"quoting": 1}),
        ([["", *row, ""] for row in (HEADER, *BODY)], {"delimiter": "|", "lineterminator": "\r"}),
        (make_table_rows(code=Y * 10, true_label=np.arange(120), note=["a remark"] * 120), {}),
    ],
)
def test_audit_is_independent_of_csv_dialect_and_unused_columns(reference_examples, tmp_path, rows, dialect):
    assert run_audit_command(write_csv(tmp_path / "a.csv", rows, **dialect), tmp_path / "out") == reference_examples


def test_audit_flags_same_rows_in_parquet_and_npy_inputs(reference_examples, tmp_path):
    frame = pd.DataFrame({"key": [row[0] for row in BODY], "species": NAMES[Y], "embedding": list(X)})
    frame.to_parquet(tmp_path / "a.parquet")
    examples = run_audit_command(tmp_path / "a.parquet", tmp_path / "1", "--label-column=Species", "--id-column=key")
    assert get_flagged_ids(examples) == get_flagged_ids(reference_examples)
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y.astype(float))
    (tmp_path / "y.txt").write_text("\n".join(NAMES[Y]))
    write_csv(tmp_path / "y.csv", [[row[1]] for row in make_table_rows()])
    for name in "y.npy", "y.txt", "y.csv":
        examples = run_audit_command(tmp_path / "x.npy", tmp_path / "2", "--labels", tmp_path / name)
        assert get_flagged_ids(examples) == set(map(str, np.flatnonzero(~RIGHT)))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (make_rows_with_cell(3, "inf"), "'x1' is infinite or too large in rows 6"),
        (make_rows_with_cell(3, "1,234"), "thousands or decimals"),
        (make_rows_with_cell(1, 'Sea, "Lion"'), "letter case"),
        ([HEADER, [*BODY[0], "7"], *BODY[1:]], "more cells than headings in rows 2"),
        (make_table_rows(label=None), "--label-column"),
        ([row[:2] for row in make_table_rows()], "no columns of features"),
        ([HEADER], "no rows"),
        ([], "is empty"),
        ([["version https://git-lfs.github.com/spec/v1"]], "Git LFS"),
    ],
)
def test_audit_rejects_invalid_table_and_writes_nothing(tmp_path, capsys, rows, message):
    assert cli.main(["audit", str(write_csv(tmp_path / "a.csv", rows)), "--out", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_audit_never_overwrites_or_unpickles_user_files(tmp_path, capsys):
    table = write_csv(tmp_path / "examples.csv", make_table_rows())
    other_table = write_csv(tmp_path / "b.csv", make_table_rows())
    np.save(tmp_path / "x.npy", np.array([{}], object))
    for arguments, message in (
        ([table, "--out", tmp_path], "would overwrite its input"),
        ([other_table, "--out", tmp_path], "contains examples.csv but no audit"),
        ([tmp_path / "x.npy", "--labels", table, "--out", tmp_path / "out"], "never loaded"),
    ):
        assert cli.main(["audit", *map(str, arguments)]) == 1
        assert message in capsys.readouterr().err
    assert table.read_bytes() == other_table.read_bytes()


@photos.needs_tfds
def test_audit_of_directories_file_list_and_tfds_agrees_and_embeds_once(tmp_path, monkeypatch):
    root = audits.make_image_dataset(tmp_path / "photos")
    options = audits.save_dino_model(tmp_path / "dino")
    (root / "red/broken.jpg").write_bytes(b"")
    modification_times = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    examples = run_audit_command(root, tmp_path / "1", *options)
    assert get_flagged_ids(examples) == {"red/blue_00.jpg"}
    assert examples[0]["suggested_label"] == "blue"
    assert "broken.jpg" in (tmp_path / "1/unreadable.csv").read_text()
    assert modification_times == {path: path.stat().st_mtime_ns for path in root.rglob("*")}

    monkeypatch.setattr(image_embedding, "_extract_features", None)
    rows = [[path.parent.name, path.relative_to(root), 40] for path in sorted(root.glob("*/*"))]
    file_list = write_csv(root / "list.csv", [["Label", "file", "width"], *rows])
    assert run_audit_command(file_list, tmp_path / "2", *options) == examples
    assert cli.main(["convert", str(root), f"--out={tmp_path}/tfds", "--name=photos"]) == 0
    assert run_audit_command("photos", tmp_path / "3", "--data-dir", tmp_path / "tfds", *options) == examples
    (root / "red/blue_00.jpg").rename(root / "blue/blue_00.jpg")
    assert get_flagged_ids(run_audit_command(root, tmp_path / "1", *options)) == set()
