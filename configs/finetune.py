"""Your own photographs, in one directory per class, with a pretrained DINOv2 trained end to end. No noise is added.

    python -m ec_jax.main --config=configs/finetune.py --config.data.path=DIR

For one accelerator. `ec-jax fit --finetune` uses these settings, and also starts from a fitted last layer.
`docs/fit.md` has the settings for a ResNet. Time and accuracy depend on the data.
"""

from ml_collections import ConfigDict

from ec_jax.config import OWN_DATA_METHOD, for_photographs


def get_config(method: str = OWN_DATA_METHOD) -> ConfigDict:
    config = for_photographs(method)
    config.data.update(name="image_folder", validation_fraction=0.05)
    config.augment.update(min_area=0.35, strong_fraction=0.5)
    config.model.update(name="dinov2", width=384, weights="facebook/dinov2-small")
    config.train.update(optimizer="adamw", learning_rate=1e-5, final_learning_rate=0.0, weight_decay=0.05)
    config.train.update(epochs=10, batch_size=64, base_batch_size=0, warmup_fraction=0.1)
    config.checkpoint.seconds = 120.0
    if method == OWN_DATA_METHOD:
        config.train.deliver = "last"
        config.method.cross_fit_limit = 0  # Cross-fitting would hold four backbones in memory.
    return config
