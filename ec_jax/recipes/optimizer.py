"""The optimiser: any Optax transformation, with a learning rate schedule that spans each stage."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike
from ml_collections import ConfigDict

from ec_jax.recipes import muon
from ec_jax.runtime.errors import UserError, make_unknown_name_error
from ec_jax.runtime.sharding import PyTree

CUSTOM = "custom"
"""The value of `train.optimizer` or `train.schedule` in a run that was passed one in Python."""
SCHEDULES = ("cosine", "triangle", "constant")
_UNSUPPORTED_OPTIMIZERS = ("lbfgs", "polyak_sgd", "noisy_sgd", "optimistic_adam")
"""These need the loss value or a random key, or are deprecated."""

Factory = Callable[[ArrayLike], optax.GradientTransformation]
"""Creates a transformation from a learning rate, as `optax.adam` does."""


class StepCounter(NamedTuple):
    """The position of a step in its stage. The fields are traced, so a shorter epoch needs no recompilation."""

    step: Array
    """The number of completed steps."""
    steps_per_epoch: Array
    epochs: Array
    """The stage's maximum number of epochs."""

    @property
    def epoch(self) -> Array:
        """The current epoch, starting at 0."""
        return self.step // self.steps_per_epoch

    @property
    def progress(self) -> Array:
        """The completed fraction of the stage."""
        return self.step / (self.steps_per_epoch * self.epochs)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The learning rate of each step in a stage: a decay, multiplied by a linear warm-up."""

    name: str
    learning_rate: float
    final_learning_rate: float
    warmup_fraction: float = 0.0
    batch_scale: float | None = None
    """`batch_size / base_batch_size`. If given, it multiplies the rate, and the warm-up starts from the unscaled
    rate instead of 0 (Goyal et al. 2017)."""

    def _compute_decay(self, progress: Array) -> ArrayLike:
        if self.name == "triangle":
            return jnp.clip((1 - progress) / (1 - self.warmup_fraction), 0, 1)
        return optax.cosine_decay_schedule(1.0, 1)(progress) if self.name == "cosine" else 1.0

    def __call__(self, counter: StepCounter) -> Array:
        start = 0 if self.batch_scale is None else min(1, self.batch_scale)
        end = 1.0 if self.batch_scale is None else self.batch_scale
        warmup_steps = jnp.maximum(1, self.warmup_fraction * (counter.steps_per_epoch * counter.epochs))
        scale = start + (end - start) * jnp.minimum(1, (counter.step + 1) / warmup_steps)
        span = self.learning_rate - self.final_learning_rate
        return scale * (self.final_learning_rate + span * self._compute_decay(counter.progress))


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """A transformation factory and its learning rate schedule.

    Stages of different lengths share a compiled step, so the rate is computed from the `StepCounter`, and the
    transformation is recreated with that rate whenever a step is traced.
    """

    factory: Factory
    schedule: Callable[[StepCounter], ArrayLike]

    def init(self, params: PyTree) -> optax.OptState:
        return self.factory(1.0).init(params)

    def update(self, params: PyTree, grads: PyTree, state: PyTree, counter: StepCounter) -> tuple[PyTree, PyTree]:
        """Returns the new parameters and optimiser state."""
        updates, state = self.factory(self.schedule(counter)).update(grads, state, params)
        return optax.apply_updates(params, updates), state


def _create_sgd(rate: ArrayLike, train: ConfigDict, *, nesterov: bool = False) -> optax.GradientTransformation:
    """Returns PyTorch's SGD, which adds weight decay to every parameter's gradient before momentum."""
    momentum = optax.trace(train.momentum, nesterov)
    return optax.chain(optax.add_decayed_weights(train.weight_decay), momentum, optax.scale_by_learning_rate(rate))


def _create_muon_with_sgd(rate: ArrayLike, train: ConfigDict) -> optax.GradientTransformation:
    """Returns Muon for convolution kernels and Nesterov SGD for the other parameters, on the same schedule."""
    factor = rate / train.learning_rate
    kernels = muon.create_muon(factor * train.muon.learning_rate, train.momentum, train.muon.weight_decay)
    return optax.partition({True: kernels, False: _create_sgd(rate, train, nesterov=True)}, muon.mask_kernels)


def _list_optax_optimizers() -> list[str]:
    functions = inspect.getmembers(optax, inspect.isfunction)
    names = [name for name, function in functions if function.__module__ == optax.adam.__module__]
    return [name for name in names if name not in _UNSUPPORTED_OPTIMIZERS]


def _create_optax_optimizer(rate: ArrayLike, train: ConfigDict) -> optax.GradientTransformation:
    """Passes `train.weight_decay`, decoupled if the optimiser supports that, and keeps Optax's other defaults."""
    factory = getattr(optax, train.optimizer)
    if "weight_decay" in inspect.signature(factory).parameters:
        return factory(rate, weight_decay=train.weight_decay)
    return optax.chain(optax.add_decayed_weights(train.weight_decay), factory(rate))


def _raise_missing_argument(name: str, *_: Any) -> Any:
    """Replaces a custom optimiser or schedule that was not passed. A finished run never calls it."""
    raise UserError(f"This run has its own {name} (train.{name}={CUSTOM!r}). In Python, pass it again as `{name}=`.")


def _resolve_factory(train: ConfigDict, optimizer: optax.GradientTransformation | Factory | None) -> Factory:
    if isinstance(optimizer, optax.GradientTransformation):
        return lambda _: optimizer
    if optimizer is not None:
        if not callable(optimizer) or not isinstance(optimizer(1.0), optax.GradientTransformation):
            raise UserError(
                "optimizer must be an Optax transformation, such as optax.adam(1e-3), or a function from a learning "
                f"rate to one, such as optax.adam, got {optimizer!r}."
            )
        return optimizer
    if train.optimizer == CUSTOM:
        update = functools.partial(_raise_missing_argument, "optimizer")
        return lambda _: optax.GradientTransformation(optax.init_empty_state, update)
    factories: dict[str, Any] = dict.fromkeys(_list_optax_optimizers(), _create_optax_optimizer)
    factories |= {"sgd": _create_sgd, "muon": _create_muon_with_sgd}
    if train.optimizer not in factories:
        raise make_unknown_name_error("train.optimizer", train.optimizer, factories)
    return functools.partial(factories[train.optimizer], train=train)


def _resolve_schedule(train: ConfigDict, schedule: optax.Schedule | None) -> Callable[[StepCounter], ArrayLike]:
    if schedule is not None:
        if not callable(schedule):
            raise UserError(f"schedule must be a function from a step to a learning rate, got {schedule!r}.")
        return lambda counter: schedule(counter.step)
    if train.schedule == CUSTOM:
        return functools.partial(_raise_missing_argument, "schedule")
    scale = train.batch_size / train.base_batch_size if train.base_batch_size else None
    return Schedule(train.schedule, train.learning_rate, train.final_learning_rate, train.warmup_fraction, scale)


def create_optimizer(
    train: ConfigDict,
    optimizer: optax.GradientTransformation | Factory | None = None,
    schedule: optax.Schedule | None = None,
) -> Optimizer:
    """Creates the optimiser that `config.train` describes. `optimizer` and `schedule` override it, if given."""
    if schedule is not None and isinstance(optimizer, optax.GradientTransformation):
        raise UserError(
            "optimizer is a transformation with a built-in learning rate, so schedule would have no effect. Pass "
            "optimizer=optax.adam(schedule), or optimizer=optax.adam together with schedule."
        )
    return Optimizer(_resolve_factory(train, optimizer), _resolve_schedule(train, schedule))
