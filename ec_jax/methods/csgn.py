"""CSGN (Lin et al. 2024): DivideMix, with a variational autoencoder per network that models how label noise arises.

The network's prediction represents the true class. That causes four blocks of latent factors, each of which also
depends on the preceding blocks. Through sparse masks, the factors generate both the input and the given label.

Departures: the encoder and decoders have two hidden dense layers and use images of at most 32 pixels a side, so that
they suit any input; the reference code has a convolutional model per dataset. The autoencoder trains on the network's
batch, at a constant learning rate, and shares its warm-up. Factors are sampled with Gaussian, not uniform, noise, and
a block's prior is conditioned on the blocks sampled from the posterior. `dividemix.py` lists the other departures.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from ec_jax.checks import between
from ec_jax.data.batch import Batch
from ec_jax.losses import batch_mean, cross_entropy
from ec_jax.methods import dividemix
from ec_jax.recipes import StepCounter, networks
from ec_jax.runtime.sharding import PyTree
from ec_jax.stages import Settings, Setup, Stage

_NUM_BLOCKS = 4
_BLOCK_WIDTH = 8
_MAX_IMAGE_SIZE = 32
_ADAM = optax.adam(1e-3)


def defaults() -> Settings:
    return dividemix.defaults() | {"elbo_weight": 0.5, "mask_penalty": 0.001, "semi_supervised": True}


def compute_gaussian_kl(mean: Array, log_var: Array, prior_mean: Array | float, prior_log_var: Array | float) -> Array:
    """Returns the elementwise KL divergence of a Gaussian from its prior, given their means and log variances."""
    log_ratio = log_var - prior_log_var
    return (jnp.exp(log_ratio) - log_ratio - 1 + jnp.square(mean - prior_mean) * jnp.exp(-prior_log_var)) / 2


def _flatten_inputs(inputs: Array) -> Array:
    if inputs.ndim == 4:
        sides = [min(side, _MAX_IMAGE_SIZE) for side in inputs.shape[1:3]]
        inputs = jax.image.resize(inputs, (len(inputs), *sides, inputs.shape[3]), "linear")
    return inputs.reshape(len(inputs), -1)


def _apply_mlp(x: Array, hidden_width: int, *output_widths: int) -> list[Array]:
    """Adds an MLP to the enclosing compact module, and splits its output into `output_widths`."""
    for _ in range(2):
        x = nn.leaky_relu(nn.Dense(hidden_width)(x))
    return jnp.split(nn.Dense(sum(output_widths))(x), np.cumsum(output_widths)[:-1], axis=1)


class _Autoencoder(nn.Module):
    @nn.compact
    def __call__(self, inputs: Array, logits: Array, labels: Array, key: Array) -> tuple[Array, Array]:
        """Returns each example's negative evidence lower bound, and the L1 norm of the masks."""
        x = _flatten_inputs(inputs)
        size, num_classes = logits.shape
        class_key, noise_key = jax.random.split(key)
        true_class = jax.nn.softmax(logits + jax.random.gumbel(class_key, logits.shape))
        # The encoder outputs the factor blocks, followed by as many style blocks, which affect only the input.
        width = 2 * _NUM_BLOCKS * _BLOCK_WIDTH
        means, log_vars, links = _apply_mlp(jnp.c_[x, true_class], 256, width, width, _NUM_BLOCKS**2)
        prior_means, prior_log_vars, prior_links = _apply_mlp(true_class, 64, _NUM_BLOCKS, _NUM_BLOCKS, _NUM_BLOCKS**2)
        means = means.reshape(size, -1, _BLOCK_WIDTH)
        log_vars = log_vars.clip(-8, 8).reshape(size, -1, _BLOCK_WIDTH)
        links = jnp.tril(links.reshape(size, _NUM_BLOCKS, _NUM_BLOCKS), -1)
        prior_links = jnp.tril(prior_links.reshape(size, _NUM_BLOCKS, _NUM_BLOCKS), -1)
        noise, style = jnp.split(means + jnp.exp(log_vars / 2) * jax.random.normal(noise_key, means.shape), 2, axis=1)
        factors = noise
        for _ in range(_NUM_BLOCKS - 1):  # Forward substitution: each iteration solves for one more block.
            factors = noise + links @ factors

        posterior = means[:, :_NUM_BLOCKS] + links @ factors, log_vars[:, :_NUM_BLOCKS]
        prior = prior_means[..., None] + prior_links @ factors, prior_log_vars.clip(-8, 8)[..., None]
        kl = compute_gaussian_kl(*posterior, *prior).mean(2).sum(1)
        kl += compute_gaussian_kl(means[:, _NUM_BLOCKS:], log_vars[:, _NUM_BLOCKS:], 0, 0).sum((1, 2))
        masks = self.param("masks", nn.initializers.ones, (2, 1, _NUM_BLOCKS, 1))
        (decoded,) = _apply_mlp(jnp.concatenate([masks[0] * factors, style], 1).reshape(size, -1), 256, x.shape[1])
        (label_logits,) = _apply_mlp((masks[1] * factors).reshape(size, -1), 64, num_classes)
        return kl + jnp.square(decoded - x).mean(1) + cross_entropy(label_logits, labels), jnp.abs(masks).sum()


def build(setup: Setup) -> list[Stage]:
    elbo_weight = between(setup.config, "method.elbo_weight", 0)
    mask_penalty = between(setup.config, "method.mask_penalty", 0)
    warmup_epochs = setup.get_epoch_count("method.warmup_fraction")
    autoencoder = _Autoencoder()

    def init_autoencoders() -> PyTree:
        """Returns the stacked parameters of both autoencoders, and Adam's state."""
        dummy = jnp.zeros((1, *setup.parts.preprocessing.shape)), jnp.zeros((1, setup.num_classes)), jnp.zeros(1, int)
        keys = jax.random.split(jax.random.key(setup.config.seed))
        params = jax.vmap(lambda key: autoencoder.init(key, *dummy, key))(keys)
        return params, _ADAM.init(params)

    def train_autoencoders(
        models: networks.Networks, unmixed: Sequence[tuple[Array, Array]], batch: Batch, step: StepCounter, key: Array
    ) -> Array:
        """Updates the autoencoders. Returns a surrogate with their loss's value and its gradient for the logits."""

        def compute_loss(params: PyTree, logits: Array, inputs: Array, key: Array) -> Array:
            losses, mask_norm = autoencoder.apply(params, inputs, logits, batch.labels, key)
            return elbo_weight * batch_mean(losses, batch.valid) + mask_penalty * mask_norm

        params, adam_state = models.memory
        inputs, logits = map(jnp.stack, zip(*unmixed, strict=True))
        detached = jax.lax.stop_gradient(logits)
        grad_fn = jax.vmap(jax.value_and_grad(compute_loss, (0, 1)))
        losses, (grads, logit_grads) = grad_fn(params, detached, inputs, jax.random.split(key))
        updates, adam_state = _ADAM.update(grads, adam_state)
        models.memory = optax.apply_updates(params, updates), adam_state
        return jnp.where(step.epoch >= warmup_epochs, (losses.sum() + (logit_grads * (logits - detached)).sum()) / 2, 0)

    semi_supervised = setup.config.method.semi_supervised
    return [dividemix.build_stage(setup, semi_supervised, extra_loss=train_autoencoders, memory=init_autoencoders)]
