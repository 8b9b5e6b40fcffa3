"""SimSiam self-supervised pre-training (Chen and He 2021)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from ec_jax.data.batch import Batch
from ec_jax.losses import batch_mean
from ec_jax.models import Outputs
from ec_jax.recipes.interface import Learner, Parts, Recipe, StepResult
from ec_jax.recipes.optimizer import Optimizer, Schedule, StepCounter
from ec_jax.runtime.sharding import PyTree


class _Head(nn.Module):
    """Linear, batch norm, ReLU, linear. The projector ends in a non-affine batch norm, the predictor in a bias."""

    width: int
    is_projector: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # The heads never run in inference mode, so they need no running statistics.
        x = jax.nn.standardize(nn.Dense(self.width // 4, use_bias=False)(x), axis=0, epsilon=1e-5)
        scale = self.param("scale", nn.initializers.ones, (1, x.shape[1]))
        bias = self.param("bias", nn.initializers.zeros, (1, x.shape[1]))
        x = nn.Dense(self.width, use_bias=not self.is_projector)(nn.relu(scale * x + bias))
        return jax.nn.standardize(x, axis=0, epsilon=1e-5) if self.is_projector else x


def build(parts: Parts, *, schedule: Schedule, width: int) -> Recipe:
    """Builds a recipe that minimises -cos(predictor(h₁), stop_gradient(h₂)) over both orders of two views."""
    projector = _Head(width, is_projector=True)
    predictor = _Head(width, is_projector=False)
    encoder_optimizer = Optimizer(parts.optimizer.factory, schedule)
    # As in the paper, the predictor's learning rate does not decay.
    head_optimizer = Optimizer(parts.optimizer.factory, lambda _: schedule.learning_rate)

    def init(key: Array) -> Learner:
        network_key, projector_key, predictor_key = jax.random.split(key, 3)
        params, stats = parts.init_network(network_key)
        features = parts.forward_eval(params, stats, jnp.zeros((1, *parts.preprocessing.shape))).features
        encoder = params, projector.init(projector_key, features)
        head = predictor.init(predictor_key, jnp.zeros((1, width)))
        weights = {"params": params, "stats": stats, "projector": encoder[1], "predictor": head}
        return Learner(weights, (encoder_optimizer.init(encoder), head_optimizer.init(head)))

    def train_step(learner: Learner, batch: Batch, counter: StepCounter, key: Array) -> tuple[Learner, StepResult]:
        weights = learner.weights
        views = [parts.preprocessing.make_contrastive_view(subkey, batch.images) for subkey in jax.random.split(key)]

        def compute_loss(encoder: PyTree, head: PyTree) -> tuple[Array, tuple[Outputs, PyTree]]:
            stats = weights["stats"]
            projections = []
            for inputs in views:
                outputs, stats = parts.forward_train(encoder[0], stats, inputs, key)
                projections.append(projector.apply(encoder[1], outputs.features))
            similarity = sum(
                optax.cosine_similarity(predictor.apply(head, online), jax.lax.stop_gradient(target), epsilon=1e-8)
                for online, target in (projections, projections[::-1])
            )
            return batch_mean(-jnp.asarray(similarity) / 2, batch.valid), (outputs, stats)

        encoder = weights["params"], weights["projector"]
        head = weights["predictor"]
        (loss, (outputs, stats)), grads = jax.value_and_grad(compute_loss, (0, 1), has_aux=True)(encoder, head)
        encoder, encoder_state = encoder_optimizer.update(encoder, grads[0], learner.optimizer[0], counter)
        head, head_state = head_optimizer.update(head, grads[1], learner.optimizer[1], counter)
        weights = {"params": encoder[0], "stats": stats, "projector": encoder[1], "predictor": head}
        return Learner(weights, (encoder_state, head_state)), StepResult(outputs, loss)

    def predict(weights: PyTree, inputs: Array) -> Outputs:
        return parts.forward_eval(weights["params"], weights["stats"], inputs)

    return Recipe(init, train_step, predict)
