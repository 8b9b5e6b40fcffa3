"""The bottom layer: errors, files, devices, processes, random streams, progress bars and pages."""

from ec_jax.runtime.process import configure

__all__ = ["configure"]
