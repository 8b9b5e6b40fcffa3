"""The container of `model.npz`: named arrays, and a JSON record called `about`. It never holds a pickle."""

import json
import zipfile
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import FORMAT_VERSION, PathLike, open_atomic
from ec_jax.storage import bucket

HEAD_KIND = "head"
"""The `kind` of a model that `ec-jax fit` made for tables, text or features. A network has no `kind`."""


def resolve_model_path(location: PathLike) -> str:
    """Returns the path or URL of `model.npz`, given that or its directory."""
    return str(location) if str(location).endswith(".npz") else f"{str(location).rstrip('/')}/model.npz"


def write_archive(path: Path, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    with open_atomic(path, binary=True) as file:
        np.savez(file, allow_pickle=False, about=json.dumps({"format_version": FORMAT_VERSION} | about), **arrays)


def read_archive(path: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Reads `about` and the arrays from a path or URL. The zip format has checksums, so damage is always detected."""
    with bucket.translate_storage_errors(path):
        filesystem, name = fsspec.core.url_to_fs(path)
        if not filesystem.isfile(name):
            raise UserError(f"There is no {path}. Give the directory of a finished run, or of `ec-jax fit`.")
        try:
            with filesystem.open(name) as file, np.load(file, allow_pickle=False) as saved:
                arrays = dict(saved)
            about = json.loads(arrays.pop("about").item())
            is_newer = about["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is damaged. Delete it, and the run's command will write it again.") from error
    if is_newer:
        raise UserError(f"{path} has format version {about['format_version']}. Upgrade ec_jax to open it.")
    return about, arrays
