"""Finds the method modules in this package."""

import importlib
import pkgutil
from types import ModuleType

from ec_jax.runtime.errors import make_unknown_name_error


def list_methods() -> list[str]:
    """Returns the names of all methods, without importing them."""
    modules = pkgutil.iter_modules(importlib.import_module(__package__).__path__)
    return sorted(module.name for module in modules if not module.name.startswith("_"))


def load_method(name: str) -> ModuleType:
    """Imports a method, which defines `defaults()`, its `config.method` settings, and `build(setup)`, its stages."""
    if name not in list_methods():
        raise make_unknown_name_error("method", name, list_methods())
    return importlib.import_module(f"{__package__}.{name}")
