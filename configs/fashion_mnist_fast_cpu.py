"""The settings of `fashion_mnist_fast.py`, on the data and the network of `fashion_mnist_cpu.py`.

    python -m ec_jax.main --config=configs/fashion_mnist_fast_cpu.py:relabel

About 20 seconds on two CPU cores; `docs/results.md` has the measured figures.
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, made_fast
from ec_jax.config_files import load_config


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = load_config(f"fashion_mnist_cpu:{method}")
    config.data.validation_fraction = 0.05
    config.augment.update(shift=1, flip=False)  # All shoes face one way; flips would slow a short run.
    config.train.weight_decay = 1e-3
    config.train.muon.weight_decay = 0.06
    return made_fast(config, epochs=12, batch_size=128, learning_rate=0.1)
