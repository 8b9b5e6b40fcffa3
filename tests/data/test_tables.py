"""Tests of header detection, error messages and the formats of `read_table`."""

import pandas as pd
import pytest

from ec_jax.data import labels, tables
from ec_jax.data.readers import file_list
from ec_jax.runtime.errors import UserError


@pytest.mark.parametrize(
    "text",
    [
        "1.jpg,target\n2.jpg,class\n",
        "Category,Animals\nimage,species\n1.jpg,target\n2.jpg,class\n",
        "Source,sheet.png\nlabel,file\ntarget,1.jpg\nclass,2.jpg\n",
        "file,label\n1.jpg,target,0.9\n\t\n2.jpg,class,0.8,,,,\n",
        "file,label,note,note\n1.jpg,target,a,b\n2.jpg,class,c,d\n",
        "\n" * 60 + 'path label\n"1.jpg" target\n2.jpg   class\n',
    ],
)
def test_read_pairs_distinguishes_titles_headers_and_data_rows(tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    assert file_list.read_pairs(tmp_path / "list.csv") == {"1.jpg": "target", "2.jpg": "class"}


@pytest.mark.parametrize(
    ("text", "num_rows", "error", "message"),
    [
        ("x,y\n1,2\n", None, tables.MissingColumnError, "header seems to be: x, y"),
        ("cat\ndog\n", 3, tables.MissingColumnError, "2 lines for 3 examples"),
        ("label,label\ncat,dog\n", None, UserError, "several columns called 'label'"),
        ('label,x\ncat,1\ndog,"2\neel,3\n', None, UserError, "row 3. Look for a quotation mark"),
        ("label,x\ncat,1\ndog,2,,,7\n", None, UserError, "more cells than headings in rows 3"),
        ("0.5,1.5,target\n0.7,2.5,clutter\n0.1,1.1,target\n", None, UserError, "no header. Add a first row"),
        ("0.5,1.5,cat\n0.7,2.5,dog\n", None, UserError, "no header. Add a first row"),
        ("a,cat\nb,dog\n", 2, UserError, "no header. Add a first row"),
        ('label,note\ncat,"big\ndog,x\ncat,5"\ndog,y\n', None, UserError, "'note' in row 2 spans 2 more"),
        ('note,label\nx,cat\n"big,dog\n5",cat\ny,dog\n', None, UserError, "'note' in row 3 .* stray quotation"),
    ],
)
def test_read_table_explains_malformed_input(tmp_path, text, num_rows, error, message):
    def read_labels():
        table = tables.read_table(tmp_path / "a.csv", num_rows=num_rows)
        return table.get_labels(table.require_column("label"))

    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(error, match=message):
        read_labels()


@pytest.mark.parametrize("dtype", ["category", "Int64", "float32"])
def test_read_table_accepts_parquet_labels_of_any_dtype(tmp_path, dtype):
    pd.DataFrame({"label": pd.Series([1, None, 10]).astype(dtype), "x": 0}).to_parquet(tmp_path / "a.parquet")
    assert labels.parse_label_cells(tables.read_table(tmp_path / "a.parquet").get_strings("label")).tolist() == [
        "1",
        "",
        "10",
    ]


def test_read_table_keeps_json_column_order_and_long_ids(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"meta": {"x": 1}, "id": 1152921504606846977, "label": "a"}\n{"label": "b"}\n')
    table = tables.read_table(tmp_path / "a.jsonl")
    assert list(table.frame) == ["meta.x", "id", "label"]
    assert table.get_strings("id").tolist() == ["1152921504606846977", ""]
