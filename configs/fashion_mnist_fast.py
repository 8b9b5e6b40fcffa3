"""Fashion-MNIST with 40% instance noise and ResNet-18, on a budget of minutes.

    python -m ec_jax.main --config=configs/fashion_mnist_fast.py:relabel

For one accelerator. Time and accuracy are unmeasured; the paper's schedule reaches 94.11% (Table 10).
`fashion_mnist_fast_cpu.py` scales it down for a CPU.
"""

from ml_collections import ConfigDict

from ec_jax.config import DEFAULT_METHOD, base, made_fast


def get_config(method: str = DEFAULT_METHOD) -> ConfigDict:
    config = base(method)
    config.data.name = "fashion_mnist"
    config.noise.kind = "instance"
    config.noise.rate = 0.4
    config.augment.shift = 2
    config.data.validation_fraction = 0.02
    config.augment.strong_fraction = 0.5
    return made_fast(config, epochs=70, batch_size=512, learning_rate=0.4)
