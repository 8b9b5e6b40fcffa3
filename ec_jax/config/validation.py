"""Range checks for the common config keys. Methods and dataset readers validate their own keys."""

from ml_collections import ConfigDict

from ec_jax import methods, models
from ec_jax.checks import between, check_choice
from ec_jax.data import noise
from ec_jax.recipes import optimizer
from ec_jax.runtime.errors import UserError


def validate_config(config: ConfigDict) -> None:
    """Raises `UserError` if a value is out of range or conflicts with another."""
    between(config, "seed", 0, 2**31 - 1)
    check_choice(config, "noise.kind", noise.KINDS)
    check_choice(config, "model.name", (*models.NAMES, models.CUSTOM))
    check_choice(config, "model.stem", ("small", "imagenet"))
    check_choice(config, "train.schedule", (*optimizer.SCHEDULES, optimizer.CUSTOM))
    check_choice(config, "train.deliver", ("auto", "best", "last"))
    check_choice(config, "train.evidence", ("step", "pass"))
    check_choice(config, "train.precision", ("auto", "float32", "bfloat16"))
    between(config, "data.validation_fraction", 0, 1, open_low=True, open_high=True)
    between(config, "data.workers", -1, 1024)
    between(config, "augment.min_area", 0, 1, open_low=True)
    for key in "data.image_size", "model.input_size", "train.early_image_size":
        between(config, key, 0, 2048)
    for key in "train.early_fraction", "augment.strong_fraction":
        between(config, key, 0, 1)
    for key in "train.learning_rate", "train.muon.learning_rate":
        between(config, key, 0, open_low=True)
    for key in "noise.rate", "noise.assumed_rate", "train.momentum", "train.warmup_fraction":
        if config[key] is not None:
            between(config, key, 0, 1, open_high=True)
    for key in "model.width", "train.epochs", "train.batch_size":
        between(config, key, 1)
    counts = "data.limit", "augment.shift", "train.base_batch_size", "train.eval_batch_size", "train.steps_per_dispatch"
    rates = "train.final_learning_rate", "train.weight_decay", "train.muon.weight_decay"
    for key in *counts, *rates, "checkpoint.seconds":
        between(config, key, 0)
    if config.noise.estimate and config.noise.assumed_rate is not None:
        raise UserError(f"noise.estimate=True contradicts noise.assumed_rate={config.noise.assumed_rate}. Set one.")
    name = config.method.name
    if mismatched := set(config.method) ^ {"name", *methods.load_method(name).defaults()}:
        raise UserError(
            f"The keys of config.method do not match method.name={name!r}: {', '.join(sorted(mismatched))}. Choose "
            f"the method after the config file's name, as in --config=configs/cifar10.py:{name}."
        )
