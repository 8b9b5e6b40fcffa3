"""The sections in order of priority, and the published figures to compare them with."""

import functools

from benchmarks.gpu_sections import agreement, optimisations, throughput, training
from benchmarks.gpu_sections.section import Section

_OTHER_CLASSES = "its noise always changes the class, as ours does"
_EARLY_CUTTING_CIFAR10N = "Early Cutting 87.43%"
_EARLY_CUTTING_CIFAR10 = f"Early Cutting 91.80%; {_OTHER_CLASSES}"
_EARLY_CUTTING_CIFAR100 = f"Early Cutting 72.77% (ResNet-34); {_OTHER_CLASSES}"
_PROMIX_CIFAR10N = "ProMix 96.34% (two ResNet-18s, 600 epochs)"
_PROMIX_AND_SSR_CIFAR10 = "ProMix 95.49%, SSR+ 95.6%; they redraw 80% of labels from all classes, so 72% are wrong"
_UNCONFIRMED_NOISE = "whether its noise can redraw the true class is unconfirmed"

_DATASET_TITLES = {
    "cifar10n_fast": "CIFAR-10N worst",
    "cifar10n_best": "CIFAR-10N worst",
    "cifar10_fast": "CIFAR-10, {:.0%} symmetric",
    "cifar100_fast": "CIFAR-100, {:.0%} symmetric",
}


def _create_training_section(spec: str, published: str, noise_rate: float | None = None) -> Section:
    """Returns a section that trains `spec`, which is `CONFIG:METHOD`, with symmetric noise at `noise_rate`, if any."""
    dataset_title = _DATASET_TITLES[spec.partition(":")[0]].format(noise_rate)
    settings = () if noise_rate is None else (f"noise.rate={noise_rate}",)
    return Section(f"{dataset_title}, `{spec}`", functools.partial(training.measure_run, spec, settings), published)


SECTIONS = {
    "agreement": Section("Agreement with the CPU", agreement.measure_agreement),
    "relabel-cifar10n": _create_training_section("cifar10n_fast:relabel", _PROMIX_CIFAR10N),
    "relabel-cifar10": _create_training_section("cifar10_fast:relabel", _PROMIX_AND_SSR_CIFAR10, 0.72),
    "relabel-cifar100": _create_training_section("cifar100_fast:relabel", _EARLY_CUTTING_CIFAR100, 0.4),
    "relabel-cifar10n-best": _create_training_section("cifar10n_best:relabel", _PROMIX_CIFAR10N),
    "resnet50": Section(
        "ResNet-50 step, batch 256",
        throughput.measure_resnet50,
        "MLPerf 4.0, 7,160 images/s per H100 (an eighth of the rate of eight)",
    ),
    "loader": Section("Loader, 500 x 375 JPEG files", throughput.measure_loader),
    "finetune": Section("CIFAR-10N worst, `ec-jax fit --finetune`", training.measure_finetuning),
    "early-cutting-cifar10n": _create_training_section("cifar10n_fast:early_cutting", _EARLY_CUTTING_CIFAR10N),
    "early-cutting-cifar10": _create_training_section("cifar10_fast:early_cutting", _EARLY_CUTTING_CIFAR10, 0.4),
    "early-cutting-cifar100": _create_training_section("cifar100_fast:early_cutting", _EARLY_CUTTING_CIFAR100, 0.4),
    "knockoffs-spr-cifar10n": _create_training_section("cifar10n_fast:knockoffs_spr", _PROMIX_CIFAR10N),
    "knockoffs-spr-cifar10": _create_training_section(
        "cifar10_fast:knockoffs_spr", f"Knockoffs-SPR 94.5% (after SimSiam); {_UNCONFIRMED_NOISE}", 0.4
    ),
    "knockoffs-spr-cifar100": _create_training_section(
        "cifar100_fast:knockoffs_spr", f"Knockoffs-SPR 74.3% (after SimSiam); {_UNCONFIRMED_NOISE}", 0.4
    ),
    "epoch": Section("Early Cutting epoch, ResNet-18", throughput.measure_epoch),
    "knockoffs": Section("Knockoffs-SPR, 1.28 million examples in 1,000 classes", throughput.measure_knockoffs),
    "command-buffers": Section("Command buffer scheduling, two ResNet-18s", optimisations.measure_command_buffers),
    "pointwise-matmul": Section(
        "ResNet-50 step, 1 x 1 convolutions as matrix products", optimisations.measure_pointwise_matmul
    ),
    "gpu-decoding": Section("JPEG decoding on the GPU, by torchvision", optimisations.measure_gpu_decoding),
}
