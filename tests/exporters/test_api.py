import sys
from pathlib import Path

import pytest

from ec_jax.exporters.api import export
from ec_jax.runtime.errors import UserError


@pytest.mark.parametrize(
    ("out", "format_name", "message"),
    [
        ("model.npz", "onnx", "ends in .onnx"),
        ("model.bin", None, "Add --format"),
        ("model.onnx", "onxx", "Did you mean 'onnx'"),
        (".", "safetensors", "would replace config.json"),
        ("model.onnx", None, "pip install onnx$"),
    ],
)
def test_export_rejects_invalid_arguments_without_writing(out, format_name, message, monkeypatch):
    if out == "model.onnx" and format_name is None:  # Only `onnx` must be reported as missing.
        pytest.importorskip("onnxruntime", reason="It has no build for this Python.")
    monkeypatch.setitem(sys.modules, "onnx", None)
    Path("config.json").write_text("{}")
    with pytest.raises(UserError, match=message):
        export(".", out, format=format_name)
    assert [path.read_text() for path in Path().iterdir()] == ["{}"]
