"""Reads the files of a pretrained model from a local directory or from huggingface.co."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import translate_read_errors
from ec_jax.runtime.trees import Arrays


def locate_file(name: str, filename: str, option: str) -> Path:
    """Returns the path of `filename` in the model `name`, downloading it unless cached. Errors name `option`."""
    path = Path(name).expanduser()
    if path.exists():
        return path / filename if path.is_dir() else path
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or name.endswith(".safetensors"):
        raise UserError(f"{option}={name} does not exist. Pass a directory or a model name on huggingface.co.")
    from huggingface_hub import hf_hub_download

    with contextlib.suppress(OSError, ValueError):
        return Path(hf_hub_download(name, filename, local_files_only=True))
    try:
        return Path(hf_hub_download(name, filename))
    except Exception as error:  # huggingface_hub propagates the exceptions of several libraries.
        raise UserError(
            f"{option}={name} is not a local path, and its {filename} could not be fetched from "
            f"huggingface.co ({type(error).__name__}). Correct the name, or download the model and pass its directory."
        ) from error


def read_json(name: str, filename: str, option: str) -> dict[str, Any]:
    path = locate_file(name, filename, option)
    with translate_read_errors(path, TypeError):
        return dict(json.loads(path.read_text(encoding="utf-8")))


def read_safetensors(path: Path) -> Arrays:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(path)
    except (OSError, SafetensorError, TypeError) as error:
        raise UserError(f"{path} cannot be read as safetensors ({error}). Download it again.") from error
