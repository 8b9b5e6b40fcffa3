"""Files of features with several label sets, and synthetic label noise for them."""

import argparse
from pathlib import Path

import numpy as np

from ec_jax.data import noise

LabelSets = dict[str, np.ndarray]
"""Labels of the same examples, by name. `true` holds the true labels."""

HELP = "an .npz with `features`, `true` labels and any noisy label sets, as from `prepare cifar10-features`"


def create_parser(description: str | None, repeats_help: str = "timed calls") -> argparse.ArgumentParser:
    """Returns a parser of the arguments `data` and `--repeats`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help=HELP)
    parser.add_argument("--repeats", type=int, default=5, help=f"the number of {repeats_help}")
    return parser


def read_features(path: Path) -> tuple[np.ndarray, LabelSets]:
    """Returns the file's array `features`, and all its other arrays as label sets."""
    with np.load(path) as saved:
        label_sets = {name: saved[name].astype(np.int32) for name in saved.files if name != "features"}
        return saved["features"].astype(np.float32), label_sets


def add_noise(true_labels: np.ndarray, kind: str, percent: int) -> np.ndarray:
    """Returns `true_labels` with `percent`% noise of the `kind` "symmetric" or "pairflip"."""
    num_classes = int(true_labels.max()) + 1
    return noise.corrupt_labels(
        true_labels, kind, percent / 100, num_classes=num_classes, seed=0, similar_classes={}, images=np.empty(0)
    )


def make_noisy_sets(true_labels: np.ndarray, **percents: tuple[int, ...]) -> LabelSets:
    """Returns a label set for every noise kind and percentage: `symmetric=(40,)` gives `symmetric40`."""
    return {
        f"{kind}{percent}": add_noise(true_labels, kind, percent) for kind in percents for percent in percents[kind]
    }
