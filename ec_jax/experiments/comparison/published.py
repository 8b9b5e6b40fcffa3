"""The papers' tables, as comparisons. Every accuracy, count and duration in this file is a published value."""

import re
from collections.abc import Mapping, Sequence

from ec_jax.experiments.comparison.table import ComparisonTable, PublishedSelection, Row, Setting, create_noise_column

Accuracies = Mapping[str, Sequence[float | None]]
"""The accuracy in percent for each column, by row label."""

_YUAN = "Yuan et al., NeurIPS 2025"
_WANG = "Wang et al., 2020 to 2023"
# The labels from which `_create_row` cannot derive the method's name.
_IRREGULAR_LABELS = {"CORES²*": "cores", "SFT+": "self_filtering_plus"}
# The paper ran CSGN with supervised learning alone (Appendix D.6).
_METHOD_OVERRIDES = {"CSGN": {"method.semi_supervised": False}}
_RELABEL_ROW = Row("Relabel (ours)", "relabel")
_ONE_ROUND = {"method.rounds": 1}
_CIFAR_LABEL_PREFIXES = {"cifar10": "CIFAR-10, ", "cifar100": "CIFAR-100, "}
_CIFAR100_INSTANCE = create_noise_column("cifar100", "instance", 0.4)


def _create_row(label: str, published: Sequence[float | None], note: str = "") -> Row:
    method = _IRREGULAR_LABELS.get(label) or "_".join(re.findall(r"\w+", label.lower().replace("+", " plus")))
    return Row(label, method, published, _METHOD_OVERRIDES.get(label, {}), note=note)


def _create_accuracy_table(title: str, columns: list[Setting], accuracies: Accuracies) -> ComparisonTable:
    rows = [_create_row(label, published) for label, published in accuracies.items()]
    return ComparisonTable(title, _YUAN, columns, [*rows, _RELABEL_ROW])


def _create_noise_columns(config: str, **rates_by_kind: Sequence[float]) -> list[Setting]:
    return [create_noise_column(config, kind, rate) for kind, rates in rates_by_kind.items() for rate in rates]


def _create_selection_table() -> ComparisonTable:
    kinds = ("symmetric", "asymmetric", "pairflip", "instance")
    columns = [create_noise_column("cifar10", kind, 0.4) for kind in kinds]
    known_rate = {"noise.assumed_rate": 0.4}
    by_loss = [PublishedSelection(rate) for rate in (10.44, 4.84, 10.88, 11.11)]
    by_time = [PublishedSelection(rate) for rate in (4.57, 3.37, 10.19, 12.52)]
    # The paper gives the mislabelled fractions of the cut examples as 56.12, 95.29, 45.96 and 91.33%.
    cuts = [(4.94, 98, 55), (3.33, 191, 182), (9.52, 161, 74), (12.06, 300, 274)]
    with_cut = [PublishedSelection(*cut) for cut in cuts]
    one_round = _ONE_ROUND | known_rate
    rows = [
        Row("By loss", "small_loss", (83.01, 83.79, 84.16, 82.87), known_rate, selections=by_loss),
        Row("By learning time", "late_stopping", (89.39, 84.28, 84.71, 83.12), one_round, selections=by_time),
        Row("With the cut", "early_cutting_faster", (89.66, 84.85, 85.88, 84.31), known_rate, selections=with_cut),
    ]
    return ComparisonTable("One selection on CIFAR-10", _YUAN, columns, rows)


def _create_timing_table() -> ComparisonTable:
    rows = [
        _create_row("Me-Momentum", [63.99], "15 h"),
        _create_row("Late Stopping", [61.71], "17 h"),
        _create_row("RLM", [67.31], "4 h"),
        _create_row("CSGN", [65.43], "9 h"),
        _create_row("Early Cutting (faster)", [69.53], "9 h"),
        _create_row("Early Cutting", [69.94], "15 h"),
        _RELABEL_ROW,
    ]
    # The caption says symmetric noise, but the accuracies are those of Table 3's column for instance noise.
    return ComparisonTable("Time on CIFAR-100; the paper's is on an RTX 4090", _YUAN, [_CIFAR100_INSTANCE], rows)


def _create_ablation_table() -> ComparisonTable:
    """Every row runs one round, because the published baseline equals the accuracy in Table 1."""
    rows = [Row("The whole cut", "early_cutting_faster", [84.57])]
    for name, accuracy in ("rate", 84.12), ("loss", 82.36), ("confidence", 84.10), ("grad_norm", 84.07):
        rows.append(Row(f"Without {name}", "early_cutting_faster", [accuracy], {f"method.cut.{name}": 1.0}))
    rows.append(Row("No cut", "late_stopping", [83.12], _ONE_ROUND))
    return ComparisonTable("Ablation", _YUAN, [create_noise_column("cifar10", "instance", 0.4)], rows)


def _create_sensitivity_table() -> ComparisonTable:
    rows = [Row("Defaults", "early_cutting")]
    for name, default in ("loss", 0.1), ("confidence", 0.2), ("grad_norm", 0.2):
        for factor in 0.25, 0.5, 2, 4:
            rows.append(Row(f"{name} x {factor:g}", "early_cutting", (), {f"method.cut.{name}": factor * default}))
    for exponent in 1 / 3, 1 / 2, 2, 3:
        rows.append(Row(f"rate {1.5**exponent:.2f}", "early_cutting", (), {"method.cut.rate": 1.5**exponent}))
    columns = [create_noise_column(name, "symmetric", 0.4, prefix) for name, prefix in _CIFAR_LABEL_PREFIXES.items()]
    return ComparisonTable("Sensitivity to the cut's settings", _YUAN, columns, rows)


def _create_spr_table(dataset: str, columns: list[Setting], accuracies: Accuracies) -> ComparisonTable:
    """Every row uses the network, initial weights, optimiser and epochs that SPR is published with."""
    rows = [_create_row(label, published) for label, published in accuracies.items()]
    if dataset != "Clothing1M":  # On the other data sets, only Knockoffs-SPR is pretrained with SimSiam.
        rows.append(Row("Knockoffs-SPR without SimSiam", "knockoffs_spr", overrides={"method.pretrain.epochs": 0}))
    return ComparisonTable(f"SPR on {dataset}", _WANG, columns, [*rows, _RELABEL_ROW], reference_method="spr")


def _create_ici_table(dataset: str, *accuracies: tuple[float, float]) -> ComparisonTable:
    """`accuracies` are (1-shot, 5-shot) pairs for ICIC, then ICIR, in each of three settings.

    The third setting has 30 unlabelled examples for one shot and 50 for five, so it is split over two pairs of rows.
    """
    settings = [("transductive", 0), ("15 unlabelled", 15), ("30 unlabelled", 30), ("50 unlabelled", 50)]
    one_shot = [(accuracy, None) for accuracy, _ in accuracies[4:]]
    five_shot = [(None, accuracy) for _, accuracy in accuracies[4:]]
    published = iter([*accuracies[:4], *one_shot, *five_shot])
    rows = [
        Row(f"{classifier}, {label}", "cross_entropy", next(published), {"fewshot.unlabeled": count}, classifier)
        for label, count in settings
        for classifier in ("ICIC", "ICIR")
    ]
    columns = [Setting("1 shot", "fewshot"), Setting("5 shots", "fewshot", test_index=1)]
    return ComparisonTable(f"ICI on {dataset}", _WANG, columns, rows)


TABLES = {
    "table1": _create_selection_table(),
    "table2": _create_accuracy_table(
        "CIFAR-10, ResNet-18",
        _create_noise_columns("cifar10", symmetric=(0.2, 0.4), instance=(0.2, 0.4)),
        {
            "Cross-entropy": (86.64, 82.64, 87.62, 82.82),
            "GCE": (91.50, 87.02, 89.42, 83.10),
            "Co-teaching": (89.13, 82.29, 89.42, 81.91),
            "Me-Momentum": (92.76, 90.75, 91.87, 88.80),
            "Self-Filtering": (92.88, 90.46, 92.35, 86.93),
            "VoG": (87.90, 84.37, 87.71, 82.52),
            "Late Stopping": (92.02, 88.25, 91.65, 88.28),
            "MisDetect": (92.20, 87.31, 88.44, 85.11),
            "RLM": (93.11, 91.06, 93.13, 89.73),
            "Student Loss": (91.90, 89.03, 89.99, 81.95),
            "CSGN": (90.09, 87.71, 89.45, 88.50),
            "Early Cutting": (93.79, 91.80, 93.40, 90.78),
        },
    ),
    "table3": _create_accuracy_table(
        "CIFAR-100, ResNet-34",
        _create_noise_columns("cifar100", symmetric=(0.2, 0.4), instance=(0.2, 0.4)),
        {
            "Cross-entropy": (63.04, 51.81, 63.36, 51.58),
            "GCE": (66.68, 59.42, 64.71, 55.49),
            "Co-teaching": (66.72, 58.72, 66.45, 59.52),
            "Me-Momentum": (71.94, 67.36, 72.47, 63.99),
            "Self-Filtering": (70.18, 66.92, 69.52, 66.76),
            "VoG": (66.78, 60.55, 66.81, 56.57),
            "Late Stopping": (71.09, 65.43, 70.32, 61.71),
            "MisDetect": (73.90, 65.10, 70.45, 63.66),
            "RLM": (71.68, 67.68, 68.26, 67.31),
            "Student Loss": (69.04, 64.21, 67.62, 56.24),
            "CSGN": (69.89, 56.18, 71.97, 65.43),
            "Early Cutting": (76.20, 72.77, 75.03, 69.94),
        },
    ),
    "table4": _create_accuracy_table(
        "CIFAR-N",
        [Setting(f"10N {name}", "cifar10n", {"data.label_set": name}) for name in ("random1", "random2", "random3")]
        + [Setting("10N worst", "cifar10n", {"data.label_set": "worst"}), Setting("100N", "cifar100n")],
        {
            "Cross-entropy": (86.16, 85.74, 85.91, 80.00, 54.53),
            "Late Stopping": (89.71, 90.23, 90.49, 86.10, 57.32),
            "RLM": (92.21, 92.27, 92.07, 86.25, 57.90),
            "Student Loss": (90.60, 90.44, 90.44, 86.16, 58.55),
            "CSGN": (89.14, 89.49, 89.25, 82.88, 58.13),
            "Early Cutting": (92.50, 92.65, 92.36, 87.43, 66.52),
        },
    ),
    "table5": _create_accuracy_table(
        "WebVision and ImageNet, ResNet-50",
        [
            Setting("WebVision", "webvision"),
            Setting("WebVision, on ILSVRC12", "webvision", test_index=1),
            Setting("ImageNet, symmetric 40%", "imagenet"),
        ],
        {
            "Cross-entropy": (67.32, 63.84, 67.99),
            "Late Stopping": (71.56, 68.32, 71.42),
            "RLM": (72.28, 69.86, 68.95),
            "Student Loss": (69.80, 67.62, 69.44),
            "CSGN": (72.32, 69.52, None),
            "Early Cutting": (73.81, 71.20, 73.28),
        },
    ),
    "table6": _create_accuracy_table(
        "With semi-supervised learning",
        [
            create_noise_column(config, kind, rate, prefix)
            for config, prefix in _CIFAR_LABEL_PREFIXES.items()
            for kind, rate in (("symmetric", 0.5), ("instance", 0.4))
        ],
        {
            "Early Cutting": (90.3, 90.7, 69.6, 69.9),
            "CORES²*": (93.1, 92.2, 73.1, 71.9),
            "DivideMix": (94.6, 93.0, 74.6, 71.7),
            "ELR+": (93.8, 92.2, 72.4, 72.6),
            "SFT+": (94.9, 94.1, 75.2, 74.6),
            "RLM+": (95.1, 94.8, 72.9, 72.8),
            "Early Cutting+": (95.8, 95.5, 75.6, 75.4),
        },
    ),
    "table7": ComparisonTable(
        "Where the time goes",
        _YUAN,
        [_CIFAR100_INSTANCE],
        [Row("Early Cutting", "early_cutting", note="15.3 h, of which the cut takes 0.1 h")],
    ),
    "table8": _create_timing_table(),
    "table9": _create_ablation_table(),
    "table10": _create_accuracy_table(
        "Other networks and data, instance 40%",
        [
            Setting("CIFAR-10, TinyViT", "cifar10", {"noise.kind": "instance", "model.name": "tiny_vit"}),
            Setting("Fashion-MNIST, ResNet-18", "fashion_mnist"),
        ],
        {"Early Cutting": (75.42, 94.11), "Late Stopping": (72.96, 92.81), "Cross-entropy": (69.31, 90.87)},
    ),
    "figure5": _create_sensitivity_table(),
    "spr_cifar10": _create_spr_table(
        "CIFAR-10",
        _create_noise_columns("cifar10", symmetric=(0.2, 0.4, 0.6, 0.8), asymmetric=(0.2, 0.3, 0.4)),
        {
            "Cross-entropy": (85.7, 81.8, 73.7, 42.0, 88.0, 86.4, 84.9),
            "Co-teaching": (89.2, 86.4, 79.0, 22.9, 90.0, 88.2, 78.4),
            "GCE": (88.7, 84.7, 76.1, 41.7, 88.1, 86.0, 81.4),
            "SPR": (92.0, 94.6, 91.6, 80.5, 89.0, 90.3, 91.0),
            "Knockoffs-SPR": (95.4, 94.5, 93.3, 84.6, 95.1, 94.5, 93.6),
        },
    ),
    "spr_cifar100": _create_spr_table(
        "CIFAR-100",
        _create_noise_columns("cifar100", symmetric=(0.2, 0.4, 0.6, 0.8), asymmetric=(0.2, 0.3, 0.4)),
        {
            "Cross-entropy": (56.5, 50.4, 38.7, 18.4, 57.3, 52.2, 42.3),
            "Co-teaching": (64.8, 60.3, 46.8, 13.3, 63.6, 58.3, 48.9),
            "GCE": (63.6, 59.8, 46.5, 17.0, 64.8, 61.4, 50.4),
            "SPR": (72.5, 75.0, 70.9, 38.1, 71.9, 72.4, 70.9),
            "Knockoffs-SPR": (77.5, 74.3, 67.8, 30.5, 77.3, 76.3, 73.9),
        },
    ),
    "spr_webvision": _create_spr_table(
        "WebVision",
        [
            Setting(f"{name}, {metric}", "webvision", test_index=index, metric=metric)
            for index, name in enumerate(("WebVision", "ILSVRC12"))
            for metric in ("top1", "top5")
        ],
        {
            "Co-teaching": (63.58, 85.20, 61.48, 84.70),
            "DivideMix": (77.32, 91.64, 75.20, 90.84),
            "SPR": (77.08, 91.40, 72.32, 90.92),
            "Knockoffs-SPR": (77.96, 92.28, 74.72, 92.88),
        },
    ),
    "spr_clothing1m": _create_spr_table(
        "Clothing1M",
        [Setting("Clothing1M", "clothing1m")],
        {"Cross-entropy": [69.21], "DivideMix": [74.76], "SPR": [71.16], "Knockoffs-SPR": [75.20]},
    ),
    "ici_mini": _create_ici_table(
        "miniImageNet", (71.29, 83.12), (72.39, 83.27), (70.97, 82.69), (72.32, 82.78), (71.43, 83.41), (73.12, 83.28)
    ),
    "ici_tiered": _create_ici_table(
        "tieredImageNet", (76.13, 86.73), (77.48, 86.84), (76.00, 86.19), (76.98, 86.24), (78.01, 86.86), (78.99, 86.76)
    ),
    "ici_cifar_fs": _create_ici_table(
        "CIFAR-FS", (78.47, 86.41), (79.19, 86.66), (78.44, 86.10), (79.20, 86.14), (80.25, 86.99), (80.74, 87.16)
    ),
    "ici_cub": _create_ici_table(
        "CUB", (90.38, 94.30), (90.89, 94.36), (89.89, 94.00), (90.45, 94.00), (91.75, 94.42), (92.12, 94.52)
    ),
}
