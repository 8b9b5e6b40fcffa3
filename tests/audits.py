"""Inputs for audits, and a tiny DINOv2 and sentence model with random weights."""

import csv
import json

import numpy as np
from safetensors.numpy import save_file

from ec_jax import cli
from tests import photos, toy

NAMES = np.array(["<script>alert(1)</script>", "=1+1", 'sea, "lion"'])
X, Y, RIGHT = toy.make_clusters(120, 3, width=6, spread=0.3, noise=0.1)
DINO = {
    "model_type": "dinov2",
    "hidden_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "mlp_ratio": 2,
    "patch_size": 7,
    "layer_norm_eps": 1e-6,
}


def make_table_rows(**overrides):
    """Returns a header and 120 rows. `overrides` adds or replaces columns, and a value of None removes one."""
    columns = {"id": [f"@{i}<b>" for i in range(120)], "label": NAMES[Y]}
    columns |= {f"x{j}": X[:, j].round(4) for j in range(6)}
    columns = {name: values for name, values in (columns | overrides).items() if values is not None}
    return [list(columns), *([str(cell) for cell in row] for row in zip(*columns.values(), strict=True))]


def write_csv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def run_audit_command(source, output_directory, *options):
    assert cli.main(["audit", str(source), "--out", str(output_directory), *map(str, options)]) == 0
    return toy.read_examples(output_directory)


def make_dino_weights():
    shapes = {"embeddings.cls_token": (1, 1, 12), "embeddings.position_embeddings": (1, 10, 12)}
    layers = {"embeddings.patch_embeddings.projection": (12, 3, 7, 7), "layernorm": (12,)}
    for prefix in "encoder.layer.0.", "encoder.layer.1.":
        shapes |= {f"{prefix}layer_scale{i}.lambda1": (12,) for i in (1, 2)}
        layers |= {
            f"{prefix}attention.{name}": (12, 12)
            for name in ("attention.query", "attention.key", "attention.value", "output.dense")
        }
        layers |= {
            f"{prefix}norm1": (12,),
            f"{prefix}norm2": (12,),
            f"{prefix}mlp.fc1": (24, 12),
            f"{prefix}mlp.fc2": (12, 24),
        }
    shapes |= {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    rng = np.random.default_rng(0)
    return {
        name: np.float32(rng.normal("norm" in name and "weight" in name, 0.3, shape)) for name, shape in shapes.items()
    }


def save_dino_model(directory):
    """Saves a tiny DINOv2 model, and returns the audit options that select it."""
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(DINO))
    save_file(make_dino_weights(), directory / "model.safetensors")
    return "--backbone", directory, "--image-size", 14


def make_image_dataset(root):
    """Writes class directories in which only `red/blue_00.jpg` has a wrong label."""
    photos.make_class_directories(root, images_per_class=20)
    (root / "blue/blue_00.jpg").rename(root / "red/blue_00.jpg")
    return root


WORDS = ["[PAD]", "[UNK]", "cat", "purr", "dog", "bark", "eel", "swim", "the", "a", "my", "now"]
BERT = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 80,
    "layer_norm_eps": 1e-12,
}


def make_bert_weights():
    rng = np.random.default_rng(0)
    tables = {"word": (len(WORDS), 1.0), "position": (80, 0.1), "token_type": (2, 0.1)}
    weights = {
        f"embeddings.{name}_embeddings.weight": rng.normal(0, std, (size, 16)) for name, (size, std) in tables.items()
    }
    layers = {"embeddings.LayerNorm": (16,)}
    for prefix in "encoder.layer.0.", "encoder.layer.1.":
        projections = "self.query", "self.key", "self.value", "output.dense"
        layers |= {f"{prefix}attention.{name}": (16, 16) for name in projections}
        layers |= {f"{prefix}intermediate.dense": (24, 16), f"{prefix}output.dense": (16, 24)}
        layers |= {f"{prefix}{name}.LayerNorm": (16,) for name in ("attention.output", "output")}
    for name, shape in layers.items():
        weights[f"{name}.weight"] = rng.normal("Norm" in name, 0.2, shape)
        weights[f"{name}.bias"] = rng.normal(0, 0.2, shape[:1])
    return {name: np.float32(array) for name, array in weights.items()}


def save_bert_model(directory):
    """Saves a sentence model with the vocabulary `WORDS`."""
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(BERT))
    save_file(make_bert_weights(), directory / "model.safetensors")
    model = {"type": "WordLevel", "vocab": {word: k for k, word in enumerate(WORDS)}, "unk_token": "[UNK]"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    return str(directory)
