"""The interface of a section, and the configs and generated images that sections share."""

import argparse
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

import ec_jax
from benchmarks import workloads

TINY_SETTINGS = (
    "model.name=small_cnn",
    "model.width=8",
    "train.batch_size=16",
    "train.learning_rate=0.03",
    "augment.shift=1",
)


class Measurement(NamedTuple):
    """A row of the results table."""

    label: str
    """What was measured. It is empty for the section's main result, whose row shows the published figure."""
    value: str
    comparison: str = ""
    """The baseline that was measured on the same machine, or the tolerance."""


class Section(NamedTuple):
    title: str
    measure: Callable[[argparse.Namespace], Iterator[Measurement]]
    published: str = ""
    """The published figure, its source and, for symmetric noise, how that source drew the noise."""


class MissingRequirementError(Exception):
    """A section lacks its data or an optional package, and is skipped."""


def load_config(spec: str, *settings: str, tiny: bool) -> ConfigDict:
    """Loads `spec` with the `KEY=VALUE` overrides `settings` and, if `tiny`, with one small network."""
    if tiny:
        settings += TINY_SETTINGS
    config = ec_jax.load_config(spec, [f"--config.{setting}" for setting in settings])
    if tiny and "cross_fit_limit" in config.method:
        config.method.cross_fit_limit = 0
    if tiny and "networks" in config.method:
        config.method.networks = 1
    return config


def make_tiny_images() -> dict[str, np.ndarray]:
    return workloads.make_images(160, side=8)


def compare_rates(label: str, rate: float, baselines: dict[str, float]) -> Measurement:
    """Returns a row with `rate`, and with its ratio to each rate in `baselines`. All are in images per second."""
    ratios = [f"{rate / baseline:.2f}x {name} ({baseline:,.0f})" for name, baseline in baselines.items()]
    return Measurement(label, f"{rate:,.0f} images/s", "; ".join(ratios))
