"""ResNets (He et al. 2016), with the stride of a bottleneck on its 3 x 3 convolution."""

import re

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from ec_jax.models import fused
from ec_jax.models.interface import Outputs, PretrainedSpec
from ec_jax.models.layers import ComputeOptions, ConvNorm, apply_head
from ec_jax.runtime.trees import Arrays


class ResNetBlock(nn.Module):
    """Two 3 x 3 convolutions, or a bottleneck of three, with a shortcut connection."""

    width: int
    stride: int
    bottleneck: bool
    options: ComputeOptions

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        if self.bottleneck:
            layers = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for i, layer in enumerate(layers):
            y = ConvNorm(*layer, self.options, name=f"conv{i + 1}")(nn.relu(y) if i else y, train)
        if x.shape != y.shape:
            x = ConvNorm(y.shape[-1], 1, self.stride, self.options, name="shortcut")(x, train)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """A ResNet. The `small` stem keeps the resolution; the `imagenet` stem divides it by four."""

    depths: tuple[int, ...]
    bottleneck: bool
    num_classes: int
    width: int
    stem: str
    options: ComputeOptions

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Outputs:
        size, stride = (7, 2) if self.stem == "imagenet" else (3, 1)
        x = nn.relu(ConvNorm(self.width, size, stride, self.options, name="stem")(x, train))
        if self.stem == "imagenet":
            use_fused = train and self.options.fused
            x = fused.apply_max_pool(x) if use_fused else nn.max_pool(x, (3, 3), (2, 2), [(1, 1)] * 2)
        for level, depth in enumerate(self.depths):
            for i in range(depth):
                stride = 2 if level > 0 and i == 0 else 1
                name = f"block{level + 1}_{i + 1}"
                x = ResNetBlock(self.width << level, stride, self.bottleneck, self.options, name=name)(x, train)
        return apply_head(x.mean((1, 2), dtype=jnp.float32), self.num_classes)


_NORM_FIELDS = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "var"}
# A pattern for pretrained layer names, the ec_jax name, and the offsets that make its indices start at 1.
_LAYER_PATTERNS = (
    (r"(?:conv|bn)1|(?:resnet\.)?embedder\.embedder\.\w+", "stem", ()),
    (r"layer(\d)\.(\d+)\.(?:conv|bn)(\d)", "block{}_{}.conv{}", (0, 1, 0)),
    (r"layer(\d)\.(\d+)\.downsample\.\d", "block{}_{}.shortcut", (0, 1)),
    (r"(?:resnet\.)?encoder\.stages\.(\d)\.layers\.(\d+)\.layer\.(\d)\.\w+", "block{}_{}.conv{}", (1, 1, 1)),
    (r"(?:resnet\.)?encoder\.stages\.(\d)\.layers\.(\d+)\.shortcut\.\w+", "block{}_{}.shortcut", (1, 1)),
)


def _convert_from_pretrained(pretrained: Arrays) -> Arrays:
    """Converts timm, torchvision or Transformers weights to parameters with names such as `block1_1.conv2.kernel`."""
    arrays = {}
    for key, array in pretrained.items():
        layer, _, field = key.rpartition(".")
        for pattern, template, offsets in _LAYER_PATTERNS:
            match = re.fullmatch(pattern, layer)
            if match and field in _NORM_FIELDS:
                name = template.format(*(int(n) + offset for n, offset in zip(match.groups(), offsets, strict=True)))
                if array.ndim == 4:
                    arrays[f"{name}.kernel"] = array.transpose(2, 3, 1, 0).astype(np.float32)
                else:
                    arrays[f"{name}.norm.{_NORM_FIELDS[field]}"] = array.astype(np.float32)
    return arrays


def convert_to_timm(params: Arrays) -> Arrays:
    """Converts `params`, keyed by dotted name, to timm and torchvision weights, including the head."""
    arrays = {"fc.weight": params["head.kernel"].T, "fc.bias": params["head.bias"]}
    fields = {internal: external for external, internal in _NORM_FIELDS.items()}
    for name, array in params.items():
        if match := re.fullmatch(r"(?:stem|block(\d)_(\d+)\.(?:conv(\d)|shortcut))\.(?:kernel|norm\.(\w+))", name):
            level, block, conv_index, field = match.groups()
            prefix = f"layer{level}.{int(block) - 1}." if level else ""
            if level and not conv_index:
                layer = f"{prefix}downsample.{1 if field else 0}"
            else:
                layer = f"{prefix}{'bn' if field else 'conv'}{conv_index or 1}"
            if field:
                arrays |= {f"{layer}.{fields[field]}": array, f"{layer}.num_batches_tracked": np.zeros((), np.int64)}
            else:
                arrays[f"{layer}.weight"] = array.transpose(3, 2, 0, 1)
    return arrays


PRETRAINED_SPEC = PretrainedSpec(
    _convert_from_pretrained,
    "Pretrained ResNets need the same model.name, model.stem=imagenet, model.width=64 and colour images.",
)
