"""`model.npz`: a finished run's weights, with the metadata needed to use them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from ec_jax import config
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.trees import Arrays
from ec_jax.storage import archive


class SavedNetwork(NamedTuple):
    config: ConfigDict
    class_names: Sequence[str]
    preprocessing: Preprocessing
    weights: Arrays


def write_network(path: Path, saved: SavedNetwork) -> None:
    about = {
        "class_names": list(saved.class_names),
        "preprocessing": dataclasses.asdict(saved.preprocessing),
        "config": saved.config.to_dict(),
    }
    archive.write_archive(path, about, saved.weights)


def parse_network(about: dict[str, Any], weights: Arrays) -> SavedNetwork:
    """Converts the result of `archive.read_archive`."""
    preprocessing = Preprocessing(**config.restore_tuples(about["preprocessing"]))
    settings = ConfigDict(config.restore_tuples(about["config"]))
    return SavedNetwork(settings, about["class_names"], preprocessing, weights)


def read_network(path: str) -> SavedNetwork:
    """Reads a network's `model.npz` from a path or URL."""
    about, weights = archive.read_archive(path)
    if about.get("kind") == archive.HEAD_KIND:
        raise UserError(
            f"{path} is not a network: it was fitted to a table, text or features. Use it with `ec-jax predict` or "
            "`ec_jax.predict`."
        )
    return parse_network(about, weights)
