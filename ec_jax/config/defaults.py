"""The keys of every training config, and their default values."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from ec_jax import methods

DEFAULT_METHOD = "early_cutting"
OWN_DATA_METHOD = "relabel"
"""The default method of the configs for user data. It needs no noise rate and trains on every example."""
SPARSITY_METHODS = ("spr", "knockoffs_spr")


def base(method: str = DEFAULT_METHOD) -> ConfigDict:
    """Returns the Early Cutting paper's settings for small images, with no dataset and no synthetic noise.

    The config is locked, so assigning to a mistyped key raises an error.
    """
    values = {
        "seed": 0,
        "data": {
            "name": "",
            "path": "",
            "imagenet_path": "",
            "label_set": "",
            "labels": "",
            "limit": 0,
            "validation_fraction": 0.1,
            "image_size": 0,
            "workers": -1,
        },
        "noise": {"kind": "none", "rate": 0.0, "assumed_rate": placeholder(float), "estimate": False},
        "augment": {"shift": 4, "flip": True, "min_area": 1.0, "strong_fraction": 0.0, "test_flip": False},
        "model": {"name": "resnet18", "width": 64, "stem": "small", "weights": "", "input_size": 0},
        "train": {
            "epochs": 300,
            "batch_size": 32,
            "base_batch_size": 0,
            "optimizer": "sgd",
            "schedule": "cosine",
            "learning_rate": 0.1,
            "final_learning_rate": 1e-5,
            "warmup_fraction": 0.0,
            "momentum": 0.9,
            "weight_decay": 5e-4,
            "muon": {"learning_rate": 0.06, "weight_decay": 1 / 30},
            "early_image_size": 0,
            "early_fraction": 0.75,
            "deliver": "auto" if method == OWN_DATA_METHOD else "best",
            "evidence": "step",
            "precision": "auto",
            "eval_batch_size": 0,
            "steps_per_dispatch": 0,
        },
        "checkpoint": {"seconds": 60.0},
        "method": {"name": method, **methods.load_method(method).defaults()},
    }
    return ConfigDict(values).lock()
