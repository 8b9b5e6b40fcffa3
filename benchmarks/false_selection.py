"""Knockoffs-SPR's measured false-selection rate against the requested rate `q`, over several seeds.

If the file has only the true labels, synthetic label noise is added.
"""

from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

from benchmarks import feature_files
from benchmarks.timing import print_header, print_row
from ec_jax import selection

_REQUESTED_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)


def _plot_rates(results: dict[str, np.ndarray], path: Path) -> None:
    """Plots the mean and range over seeds. `results` holds percentages `[2, rates, seeds]` by label set."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot([0, 20], [0, 20], "k--", linewidth=1, label="as requested")
    requested = 100 * np.array(_REQUESTED_RATES)
    for name, percentages in results.items():
        for axes, values in zip((left, right), percentages, strict=True):
            (line,) = axes.plot(requested, values.mean(1), marker="o", markersize=3, label=name)
            axes.fill_between(requested, values.min(1), values.max(1), color=line.get_color(), alpha=0.25)
    left.set(xlabel="requested q, %", ylabel="measured false-selection rate, %", ylim=(0, 22))
    right.set(xlabel="requested q, %", ylabel="correct labels kept, %")
    left.legend(loc="upper left", frameon=False, fontsize=9)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = feature_files.create_parser(__doc__, "seeds")
    parser.add_argument("--plot", type=Path, help="the image file to write")
    args = parser.parse_args()
    features, label_sets = feature_files.read_features(args.data)
    device_features = jax.device_put(features)
    true_labels = label_sets["true"]
    num_classes = int(true_labels.max()) + 1
    if len(label_sets) == 1:
        label_sets |= feature_files.make_noisy_sets(true_labels, symmetric=(20, 40, 70), pairflip=(30,))

    def measure_rates(labels: np.ndarray, q: float, knockoff: str) -> np.ndarray:
        """Returns `[2, seeds]`: the false-selection rate and the recall of correct labels, in percent."""
        is_correct = labels == true_labels
        rates = []
        for key in jax.random.split(jax.random.key(0), args.repeats):
            result = selection.knockoffs_spr(device_features, labels, num_classes, key=key, q=q, knockoff=knockoff)
            keep = np.array(result.keep)
            rates.append([(keep & ~is_correct).sum() / max(keep.sum(), 1), keep[is_correct].mean()])
        return 100 * np.array(rates).T

    print("The worst seed's false-selection rate / correct labels kept, in percent")
    print_header("Labels", "Wrong", "q = 2%", "q = 5%", "q = 10%", "q = 5%, random knockoff")
    noisy_results = {}
    for name, labels in label_sets.items():
        results = {q: measure_rates(labels, q, "confident") for q in _REQUESTED_RATES}
        columns = results[0.02], results[0.05], results[0.1], measure_rates(labels, 0.05, "random")
        cells = [f"{false_rates.max():.1f} / {recalls.min():.1f}" for false_rates, recalls in columns]
        print_row(name, f"{np.mean(labels != true_labels):.0%}", *cells)
        if name != "true":
            noisy_results[name] = np.stack(list(results.values()), 1)
    if args.plot:
        _plot_rates(noisy_results, args.plot)
