"""Your own feature vectors, such as embeddings, with a small MLP. No noise is added.

    python -m ec_jax.main --config=configs/features.py --config.data.path=mine.npz

`docs/data.md` says what the file holds. Time and accuracy depend on the data.
"""

from ml_collections import ConfigDict

from ec_jax.config import OWN_DATA_METHOD, base


def get_config(method: str = OWN_DATA_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "npz"
    config.model.name = "mlp"
    config.train.update(epochs=30, batch_size=64, learning_rate=0.05)
    if method == OWN_DATA_METHOD:
        config.train.weight_decay = 5e-3  # To forget the labels that it has since corrected.
        config.augment.strong_fraction = 1.0
        config.method.update(sharpening=0.6, cross_fit_limit=100_000)  # An MLP is cheap, and memorises at any size.
    return config
