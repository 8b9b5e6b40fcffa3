"""Methods. Each public module here is one method, and the module's name is the method's name."""

from ec_jax.methods._discovery import list_methods, load_method

__all__ = ["list_methods", "load_method"]
