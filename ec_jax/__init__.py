"""Find wrong labels and train well despite them.

The names here are imported when first used, so that `ec_jax.selection` costs no more to load than jax itself.
"""

import importlib
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ec_jax.audit.api import run_audit
    from ec_jax.config_files import load_config
    from ec_jax.detection.api import LabelErrors, find_label_errors
    from ec_jax.exporters.api import export
    from ec_jax.features.api import embed
    from ec_jax.fitting.api import fit
    from ec_jax.inference.api import predict
    from ec_jax.inference.classifier import Classifier
    from ec_jax.models.interface import Model
    from ec_jax.robust.estimator import RobustClassifier
    from ec_jax.runtime.errors import UserError
    from ec_jax.training.run import resume, run

__all__ = [
    "Classifier",
    "LabelErrors",
    "Model",
    "RobustClassifier",
    "UserError",
    "embed",
    "export",
    "find_label_errors",
    "fit",
    "load_config",
    "predict",
    "resume",
    "run",
    "run_audit",
]

_EXPORT_MODULES = {
    "Classifier": "inference.classifier",
    "LabelErrors": "detection.api",
    "Model": "models.interface",
    "RobustClassifier": "robust.estimator",
    "UserError": "runtime.errors",
    "embed": "features.api",
    "export": "exporters.api",
    "find_label_errors": "detection.api",
    "fit": "fitting.api",
    "load_config": "config_files",
    "predict": "inference.api",
    "resume": "training.run",
    "run": "training.run",
    "run_audit": "audit.api",
}


def __getattr__(name: str) -> Any:
    if name in _EXPORT_MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)
    if name.isidentifier() and find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
