"""Exports the model of a finished run. `docs/export.md` describes the files."""

import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ec_jax.exporters import safetensors_file
from ec_jax.exporters.export_model import ExportModel
from ec_jax.runtime import process
from ec_jax.runtime.errors import UserError, make_unknown_name_error
from ec_jax.runtime.files import PathLike, translate_write_errors
from ec_jax.storage import archive, model_file

_FORMATS = "onnx", "safetensors"


class ExportResult(NamedTuple):
    files: list[Path]
    """The model file, then any files that must stay in the same directory."""
    notes: list[str]
    """Instructions for loading the model."""


def _resolve_output_path(out: Path, format: str | None) -> Path:
    """Returns the model's path. It has the format's suffix, so that a typo cannot replace a file of another type."""
    is_directory = out.is_dir() or not (out.suffix or out.exists())
    if format is None and (is_directory or out.suffix[1:] not in _FORMATS):
        raise UserError(f"The format cannot be inferred from --out={out}. Add --format onnx or --format safetensors.")
    if format not in (None, *_FORMATS):
        raise make_unknown_name_error("format", str(format), _FORMATS)
    path = out / f"model.{format}" if is_directory else out
    if format and path.suffix != f".{format}":
        raise UserError(f"--out={out} must be a directory, or a file whose name ends in .{format}.")
    return path


def export(
    workdir: PathLike, out: PathLike, *, format: str | None = None, resize: bool = True, model: Any = None
) -> ExportResult:
    """Writes the model of a finished run as ONNX, with its preprocessing, or as safetensors for timm or Transformers.

    Args:
        workdir: the run's directory or URL, or a copy of its `model.npz`.
        out: the file to write, or a directory for `model.onnx` or `model.safetensors`.
        format: `onnx` or `safetensors`. Defaults to the suffix of `out`.
        resize: whether an ONNX graph crops and resizes images. If not, they must have the model's input shape.
        model: the custom model that the run was given, if any.

    Example:
        >>> import ec_jax
        >>> ec_jax.export("runs/mine", "model.onnx").files  # doctest: +SKIP
        [PosixPath('model.onnx')]
    """
    path = _resolve_output_path(Path(out).expanduser(), format)
    if path.suffix == ".safetensors":
        safetensors_file.check_config_overwrite(path)
    elif missing := [name for name in ("onnx", "onnxruntime") if not find_spec(name)]:
        raise UserError(f"Exporting to ONNX needs the extra `export`. Run: pip install {' '.join(missing)}")
    process.limit_memory_mappings()
    export_model = ExportModel(model_file.read_network(archive.resolve_model_path(workdir)), model)
    notes = []
    # The files are staged in a hidden directory on the same file system, so that an error leaves no output.
    existing_parent = next(parent for parent in path.absolute().parents if parent.exists())
    with translate_write_errors(path), tempfile.TemporaryDirectory(prefix=".export", dir=existing_parent) as staging:
        if path.suffix == ".onnx":
            from ec_jax.exporters.onnx_file import write_onnx

            write_onnx(export_model, Path(staging, path.name), resize=resize)
        else:
            notes = safetensors_file.write_safetensors(export_model, Path(staging, path.name))
        path.parent.mkdir(parents=True, exist_ok=True)
        files = sorted(Path(staging).iterdir(), key=lambda file: (file.name != path.name, file.name))
        return ExportResult([file.replace(path.with_name(file.name)) for file in files], notes)
