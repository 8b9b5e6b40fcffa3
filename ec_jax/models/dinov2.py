"""The vision transformer of DINOv2 (Oquab et al. 2023, https://arxiv.org/abs/2304.07193), without stochastic depth."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ec_jax.models.attention import Attention, compute_attention
from ec_jax.models.interface import Model, Outputs, PretrainedSpec, PyTree
from ec_jax.models.layers import compute_gelu, create_head
from ec_jax.runtime.trees import Arrays

_POSITION_GRID_SIZE = 37


class Dinov2Config(NamedTuple):
    width: int
    depth: int
    heads: int
    hidden: int
    patch: int = 14
    epsilon: float = 1e-6

    @classmethod
    def from_width(cls, width: int) -> Self:
        """Derives the other sizes from `width`, which is 384, 768 and 1,024 for DINOv2 small, base and large."""
        return cls(width, 24 if width >= 1024 else 12, 1 if width % 64 else width // 64, 4 * width)

    @classmethod
    def from_transformers_config(cls, config: Mapping[str, Any]) -> Self:
        width, depth, heads = (config[key] for key in ("hidden_size", "num_hidden_layers", "num_attention_heads"))
        hidden = int(width * config["mlp_ratio"])
        return cls(width, depth, heads, hidden, config["patch_size"], config["layer_norm_eps"])


@functools.partial(jax.jit, static_argnums=(1, 2))
def resize_bicubic(images: Array, height: int, width: int) -> Array:
    """Resizes `images[..., h, w, channels]` with the cubic kernel of PyTorch and OpenCV, which differs from jax's."""
    import cv2

    if images.shape[-3:-1] == (height, width):
        return images
    row_weights, column_weights = (
        cv2.resize(np.eye(old, dtype=np.float32), (old, new), interpolation=cv2.INTER_CUBIC)
        for old, new in zip(images.shape[-3:-1], (height, width), strict=True)
    )
    return jnp.einsum("ai,bj,...ijc->...abc", row_weights, column_weights, images, precision="highest")


class Dinov2Block(nn.Module):
    config: Dinov2Config
    dtype: DTypeLike
    attention_fn: Attention

    @nn.compact
    def __call__(self, x: Array, num_queries: int | None = None) -> Array:
        """Returns the outputs of the first `num_queries` tokens; by default of all."""
        width, _, heads, hidden, _, epsilon = self.config

        def apply_dense(name: str, y: Array, size: int = width) -> Array:
            return nn.Dense(size, dtype=self.dtype, name=name)(y.reshape(-1, y.shape[-1])).reshape(*y.shape[:2], size)

        def apply_layer_scale(name: str, y: Array) -> Array:
            return y * self.param(name, nn.initializers.ones, (width,))[None, None]

        y = nn.LayerNorm(epsilon, name="norm1")(x)
        q, k, v = (
            apply_dense(name, tokens).reshape(len(x), -1, heads, width // heads)
            for name, tokens in (("query", y[:, :num_queries]), ("key", y), ("value", y))
        )
        attended = self.attention_fn(q, k, v).reshape(len(x), -1, width)
        x = x[:, :num_queries] + apply_layer_scale("layer_scale1", apply_dense("dense", attended))
        y = compute_gelu(apply_dense("fc1", nn.LayerNorm(epsilon, name="norm2")(x), hidden))
        return x + apply_layer_scale("layer_scale2", apply_dense("fc2", y))


def _embed_patches(patch: int, params: PyTree, images: Array) -> Array:
    """Returns the class and patch tokens plus position embeddings, after resizing `images` to a multiple of `patch`."""
    rows, columns = (max(1, side // patch) for side in images.shape[1:3])
    positions = params["positions"]
    grid_size = math.isqrt(positions.shape[1] - 1)
    grid = resize_bicubic(positions[:, 1:].reshape(1, grid_size, grid_size, -1), rows, columns)
    images = resize_bicubic(images, rows * patch, columns * patch)
    patches = images.reshape(len(images), rows, patch, columns, -1).swapaxes(2, 3)
    tokens = patches.reshape(len(images), rows * columns, -1) @ params["kernel"] + params["bias"]
    tokens += grid.reshape(1, rows * columns, -1)
    return jnp.concatenate([jnp.repeat(params["token"] + positions[:, :1], len(images), 0), tokens], axis=1)


def build_dinov2(
    config: Dinov2Config, num_classes: int, dtype: DTypeLike, attention_fn: Attention = compute_attention
) -> Model:
    """Builds the model, whose features are the class token. With `num_classes=0` the logits are the features.

    Each part is compiled separately, so that outside `jax.jit` all blocks reuse one small program.
    """
    block = Dinov2Block(config, dtype, attention_fn)
    norm = nn.LayerNorm(config.epsilon)
    head = create_head(num_classes) if num_classes else None
    embed_patches = jax.jit(functools.partial(_embed_patches, config.patch))
    apply_block = jax.jit(block.apply, donate_argnums=1)

    def init(key: Array, inputs: Array) -> tuple[PyTree, PyTree]:
        keys = iter(jax.random.split(key, config.depth + 4))
        x = jnp.zeros((1, 1, config.width))
        shapes = {
            "kernel": (config.patch**2 * inputs.shape[-1], config.width),
            "token": x.shape,
            "positions": (1, 1 + _POSITION_GRID_SIZE**2, config.width),
        }
        params: PyTree = {name: 0.02 * jax.random.normal(next(keys), shape) for name, shape in shapes.items()}
        if head:
            params["head"] = head.init(next(keys), x[0])["params"]
        blocks = {str(i): block.init(next(keys), x)["params"] for i in range(config.depth)}
        return params | {"bias": x, "blocks": blocks, "norm": norm.init(key, x)["params"]}, {}

    @jax.jit
    def compute_outputs(params: PyTree, x: Array) -> Outputs:
        token = jnp.asarray(block.apply({"params": params["blocks"][str(config.depth - 1)]}, x, 1))[:, 0]
        features = jnp.asarray(norm.apply({"params": params["norm"]}, token))
        return Outputs(jnp.asarray(head.apply({"params": params["head"]}, features)) if head else features, features)

    def apply(params: PyTree, state: PyTree, inputs: Array, **_: Any) -> tuple[Outputs, PyTree]:
        x = embed_patches(params, inputs)
        for i in range(config.depth - 1):
            x = apply_block({"params": params["blocks"][str(i)]}, x)
        return compute_outputs(params, x), state

    return Model(init, apply)


_PROJECTION = "embeddings.patch_embeddings.projection"
_PARAMETER_NAMES = {
    "layernorm.weight": "norm.scale",
    "layernorm.bias": "norm.bias",
    "embeddings.cls_token": "token",
    "embeddings.position_embeddings": "positions",
}
"""The Transformers and ec_jax names of the arrays that need no reshaping."""
_LAYER_PREFIXES = dict.fromkeys(("query", "key", "value"), "attention.attention.")
_LAYER_PREFIXES |= {"dense": "attention.output.", "fc1": "mlp.", "fc2": "mlp."}


def _convert_from_transformers(pretrained: Arrays) -> Arrays:
    arrays = {}
    for name, array in pretrained.items():
        name = name.removeprefix("dinov2.")
        if name in _PARAMETER_NAMES:
            arrays[_PARAMETER_NAMES[name]] = array
        elif name == f"{_PROJECTION}.bias":
            arrays["bias"] = array[None, None]
        elif name == f"{_PROJECTION}.weight":
            arrays["kernel"] = array.transpose(2, 3, 1, 0).reshape(-1, len(array))
        elif name.startswith("encoder.layer."):
            _, _, index, *_, layer, field = name.split(".")
            suffix = {"weight": ".kernel" if array.ndim == 2 else ".scale", "lambda1": ""}.get(field, f".{field}")
            arrays[f"blocks.{index}.{layer}{suffix}"] = array.T
    return {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}


def convert_to_transformers(params: Arrays, patch: int) -> Arrays:
    """Converts `params`, keyed by dotted name, to the weights of an equivalent `Dinov2ForImageClassification`."""
    arrays = {external: params[internal] for external, internal in _PARAMETER_NAMES.items()}
    arrays["embeddings.mask_token"] = np.zeros_like(params["token"][0])
    arrays[f"{_PROJECTION}.bias"] = params["bias"].ravel()
    kernel = params["kernel"].T
    arrays[f"{_PROJECTION}.weight"] = np.moveaxis(kernel.reshape(len(kernel), patch, patch, -1), 3, 1)
    for name, array in params.items():
        if name.startswith("blocks."):
            _, index, layer, *field = name.split(".")
            suffix = {"": "lambda1", "bias": "bias"}.get("".join(field), "weight")
            arrays[f"encoder.layer.{index}.{_LAYER_PREFIXES.get(layer, '')}{layer}.{suffix}"] = array.T
    # The Transformers classifier also reads the mean of the patch tokens, which gets zero weights.
    head = params["head.kernel"].T
    classifier = {"classifier.weight": np.hstack([head, np.zeros_like(head)]), "classifier.bias": params["head.bias"]}
    return {f"dinov2.{name}": array for name, array in arrays.items()} | classifier


PRETRAINED_SPEC = PretrainedSpec(
    _convert_from_transformers, "DINOv2 small, base and large need model.width=384, 768 or 1024, and colour images."
)
