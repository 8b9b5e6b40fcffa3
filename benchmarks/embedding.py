"""DINOv2 in Flax against Transformers' in PyTorch: the difference between their features, and images per second."""

import argparse

import numpy as np

from benchmarks.timing import describe_hardware, time_interleaved
from ec_jax import runtime
from ec_jax.features.extractor import FeatureExtractor
from ec_jax.features.image_embedding import read_backbone_config
from ec_jax.models import dinov2, hub
from ec_jax.runtime.sharding import Devices

_BATCH_COUNT = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--sides", type=int, nargs="+", default=[98, 224])
    args = parser.parse_args()
    runtime.configure()
    import torch
    from transformers import AutoModel

    devices = Devices.create_mesh()
    config = read_backbone_config(args.backbone)
    weights = hub.read_safetensors(hub.locate_file(args.backbone, "model.safetensors", "--backbone"))
    device = "cuda" if devices.platform == "gpu" and torch.cuda.is_available() else "cpu"
    reference = AutoModel.from_pretrained(args.backbone).eval().to(device)
    mean = torch.tensor(dinov2.PRETRAINED_SPEC.mean, device=device)
    std = torch.tensor(dinov2.PRETRAINED_SPEC.std, device=device)
    print(f"{describe_hardware()}; PyTorch {torch.__version__} on {device}")

    def embed_with_torch(pixels: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            inputs = (torch.tensor(pixels, device=device) - mean) / std
            return reference(inputs.permute(0, 3, 1, 2)).pooler_output.float().cpu().numpy()

    def compare_extractors(side: int) -> None:
        extractor = FeatureExtractor(config, weights, side, devices)
        count = _BATCH_COUNT * extractor.batch_size
        pixels = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
        batches = np.split(pixels, _BATCH_COUNT)
        functions = {
            "ec_jax": lambda: [extractor(batch) for batch in batches],
            "same batches": lambda: [embed_with_torch(batch) for batch in batches],
            "one batch": lambda: embed_with_torch(pixels),
        }
        rate, *torch_rates = (count / timing.median for timing in time_interleaved(functions, args.repeats).values())
        actual = np.asarray(extractor(batches[0]))
        expected = embed_with_torch(batches[0])
        print(
            f"{side} pixels: {rate:.1f} images/s against {max(torch_rates):.1f} at PyTorch's faster batch size, "
            f"{rate / max(torch_rates):.2f}x; features of up to {np.abs(expected).max():.1f} differ by at most "
            f"{np.abs(actual - expected).max():.1e}"
        )

    for side in args.sides:
        compare_extractors(side)
