"""An Early Cutting epoch in eager PyTorch, with the computation of the authors' code.

A step runs four networks for the targets, then both students forward and backward: ten forward-pass equivalents. A
separate pass of all four collects the evidence: four more. In PyTorch's favour, the images stay on the device and are
augmented there in batches, whereas the authors use Pillow in a DataLoader.
"""

import copy
import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def _create_conv_norm(in_channels: int, out_channels: int, kernel_size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int, *, bottleneck: bool = False) -> None:
        super().__init__()
        if bottleneck:
            width = out_channels // 4
            self.body = nn.Sequential(
                _create_conv_norm(in_channels, width, 1, 1),
                nn.ReLU(inplace=True),
                _create_conv_norm(width, width, 3, stride),
                nn.ReLU(inplace=True),
                _create_conv_norm(width, out_channels, 1, 1),
            )
        else:
            self.body = nn.Sequential(
                _create_conv_norm(in_channels, out_channels, 3, stride),
                nn.ReLU(),
                _create_conv_norm(out_channels, out_channels, 3, 1),
            )
        is_identity = in_channels == out_channels
        self.shortcut = nn.Identity() if is_identity else _create_conv_norm(in_channels, out_channels, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.body(x) + self.shortcut(x))


def create_resnet18(num_classes: int) -> nn.Module:
    """Returns a ResNet-18 with the stem for small images."""
    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    blocks = [_ResidualBlock(inputs, outputs, outputs // inputs) for inputs, outputs in itertools.pairwise(widths)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, num_classes)
    return nn.Sequential(_create_conv_norm(3, 64, 3, 1), nn.ReLU(), *blocks, *head)


def create_resnet50() -> nn.Module:
    """Returns a ResNet-50 for ImageNet."""
    widths = [64, *(256 << level for level, depth in enumerate((3, 4, 6, 3)) for _ in range(depth))]
    blocks = [
        _ResidualBlock(inputs, outputs, 2 if 64 < inputs < outputs else 1, bottleneck=True)
        for inputs, outputs in itertools.pairwise(widths)
    ]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000)
    return nn.Sequential(_create_conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1), *blocks, *head)


def make_resnet50_runner(
    batch_size: int, side: int, steps: int, platform: str, *, compiled: bool
) -> Callable[[], float]:
    """Returns a function that takes `steps` SGD steps on one batch, channels last and with bfloat16 autocast."""
    device = "cpu" if platform == "cpu" else "cuda"
    torch.backends.cudnn.benchmark = True
    network = create_resnet50()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-4, fused=True)
    forward = torch.compile(network) if compiled else network
    inputs = torch.randn(batch_size, 3, side, side, device=device).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch_size,), device=device)

    def run_steps() -> float:
        for _ in range(steps):
            with torch.autocast(device, torch.bfloat16):
                loss = functional.cross_entropy(forward(inputs), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return run_steps


class Baseline:
    """Trains two ResNet-18s and their exponential moving averages on `images[n, 32, 32, 3]`."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, validation: np.ndarray, platform: str) -> None:
        self.device = "cpu" if platform == "cpu" else "cuda"
        torch.backends.cudnn.benchmark = True
        self.images = torch.tensor(images, device=self.device)
        self.labels = torch.tensor(labels, dtype=torch.int64, device=self.device)
        self.train_indices = torch.tensor(np.flatnonzero(~validation), device=self.device)
        self.validation_indices = torch.tensor(np.flatnonzero(validation), device=self.device)
        self.students = [create_resnet18(int(labels.max()) + 1).to(self.device) for _ in range(2)]
        self.averages = [copy.deepcopy(student).eval() for student in self.students]
        self.optimizers = [
            torch.optim.SGD(student.parameters(), 0.1, 0.9, weight_decay=5e-4) for student in self.students
        ]

    def _load_batch(self, indices: Tensor, *, augment: bool) -> Tensor:
        images = self.images[indices]
        if augment:
            size = len(indices)
            rows, columns = torch.randint(9, (2, size, 1), device=self.device) + torch.arange(32, device=self.device)
            columns = torch.where(torch.rand(size, 1, device=self.device) < 0.5, columns.flip(1), columns)
            examples = torch.arange(size, device=self.device)[:, None, None]
            images = functional.pad(images, (0, 0, 4, 4, 4, 4))[examples, rows[:, :, None], columns[:, None]]
        return (images.permute(0, 3, 1, 2).contiguous() - 120.0) / 64.0

    def _train_batch(self, indices: Tensor) -> None:
        inputs = self._load_batch(indices, augment=True)
        labels = self.labels[indices]
        with torch.no_grad():
            pairs = zip(self.students, self.averages, strict=True)
            targets = [torch.stack([(network(inputs) / 2).softmax(1) for network in pair]).mean(0) for pair in pairs]
        for student, average, optimizer, target in zip(
            self.students, self.averages, self.optimizers, targets[::-1], strict=True
        ):
            logits = student(inputs)
            divergence = functional.kl_div((logits / 2).log_softmax(1), target, reduction="batchmean")
            optimizer.zero_grad()
            (functional.cross_entropy(logits, labels) + 0.5 * 2**2 * divergence).backward()
            optimizer.step()
            with torch.no_grad():
                for averaged, current in zip(average.parameters(), student.parameters(), strict=True):
                    averaged.lerp_(current, 0.001)
                for averaged, current in zip(average.buffers(), student.buffers(), strict=True):
                    averaged.copy_(current)

    @torch.inference_mode()
    def _compute_agreement(self, indices: Tensor, *, augment: bool) -> np.ndarray:
        """Returns whether the ensemble predicts the given label, for the examples `indices`."""
        agreements = []
        # The authors score 1,000 at a time. On a CPU, batches that fit in the cache are faster.
        for batch_indices in indices.split(32 if self.device == "cpu" else 1000):
            inputs = self._load_batch(batch_indices, augment=augment)
            logits = torch.stack([network(inputs) for network in self.students + self.averages]).mean(0)
            agreements.append((logits.argmax(1) == self.labels[batch_indices]).cpu().numpy())
        return np.concatenate(agreements)

    def run_epoch(self, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Trains for one epoch. Returns the agreement with the training labels and with the validation labels."""
        for student in self.students:
            student.train()
        order = torch.randperm(len(self.train_indices), device=self.device)
        for indices in self.train_indices[order].split(batch_size):
            self._train_batch(indices)
        for student in self.students:
            student.eval()
        evidence = self._compute_agreement(self.train_indices, augment=True)
        return evidence, self._compute_agreement(self.validation_indices, augment=False)
