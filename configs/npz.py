"""Your own arrays, on the Early Cutting paper's settings for small images. No noise is added.

    python -m ec_jax.main --config=configs/npz.py --config.data.path=mine.npz

`docs/data.md` says what the file holds. Time and accuracy depend on the data.
"""

from ml_collections import ConfigDict

from ec_jax.config import OWN_DATA_METHOD, base


def get_config(method: str = OWN_DATA_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "npz"
    config.augment.flip = False  # Mirroring changes the class of digits, letters and signs.
    return config
