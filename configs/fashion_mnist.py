"""Fashion-MNIST with 40% instance noise and ResNet-18, as in the Early Cutting paper.

    python -m ec_jax.main --config=configs/fashion_mnist.py

For one accelerator. Time and accuracy with ec_jax are unmeasured; the paper reports 94.11% (Table 10).
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, base


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "fashion_mnist"
    config.noise.kind = "instance"
    config.noise.rate = 0.4
    return config
