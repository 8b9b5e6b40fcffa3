"""Variants of the base config. Users' config files call these functions, so their names are public."""

from ml_collections import ConfigDict

from ec_jax.config.defaults import DEFAULT_METHOD, OWN_DATA_METHOD, base


def for_photographs(method: str = DEFAULT_METHOD) -> ConfigDict:
    """Returns the Early Cutting paper's ResNet-50 settings for large images that are streamed from files.

    The paper specifies no image size or cropping, so this uses ImageNet's standard 224-pixel random resized crops.
    """
    config = base(method)
    config.data.image_size = 224
    config.augment.update(shift=0, min_area=0.08)
    config.model.update(name="resnet50", stem="imagenet")
    config.train.base_batch_size = config.train.batch_size
    config.train.warmup_fraction = 1 / 30  # Has an effect only if batch_size > base_batch_size.
    config.checkpoint.seconds = 600.0
    return config


def made_fast(config: ConfigDict, *, epochs: int, batch_size: int, learning_rate: float) -> ConfigDict:
    """Modifies `config` in place for a short training with any method, and returns it.

    It selects Muon and the triangle schedule. Round-based methods get one network, at most two short rounds, and
    `relabel` as their final stage. `docs/configs.md` gives the reasons.
    """
    config.train.update(epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, base_batch_size=0)
    config.train.update(optimizer="muon", schedule="triangle", warmup_fraction=0.15, final_learning_rate=0.0)
    rounds = {"networks": 1, "round_fraction": 0.3, "streak": 2, "patience_fraction": 0.5, "final": "relabel"}
    config.method.update({key: value for key, value in rounds.items() if key in config.method})
    if "networks" in config.method:
        config.method.update(rounds=min(config.method.rounds, 2), average_decay=0.99)
    if "networks" in config.method or config.method.name == OWN_DATA_METHOD:
        # These do not memorise wrong labels, so the last epoch beats the one that noisy validation labels select.
        config.train.deliver = "last"
    return config


def as_in_sparsity_papers(config: ConfigDict, *, epochs: int, weight_decay: float, simsiam_epochs: int) -> None:
    """Sets the published optimiser of SPR and Knockoffs-SPR. `simsiam_epochs` applies only to Knockoffs-SPR."""
    config.train.update(epochs=epochs, batch_size=128, learning_rate=0.01, weight_decay=weight_decay)
    config.train.base_batch_size = 128 if config.train.base_batch_size else 0
    config.method.trust_fraction = 0.0
    if config.method.name == "knockoffs_spr":
        config.method.pretrain.epochs = simsiam_epochs


def for_few_shot(method: str) -> ConfigDict:
    """Returns the settings of ICI (Wang et al. 2021): a ResNet-12 on base classes, 2,000 episodes on novel classes."""
    config = base(method)
    config.data.update(name="few_shot", image_size=84)
    config.augment.shift = 8
    config.model.name = "resnet12"
    config.train.update(epochs=90, batch_size=64)
    with config.unlocked():
        episodes = {"ways": 5, "shots": (1, 5), "queries": 15, "unlabeled": 0, "episodes": 2000}
        config.fewshot = ConfigDict(episodes | {"reduction": "lle", "features": ""})
    return config.lock()
