"""Recipes: pure functions, called by the training loop, that define how a batch updates the weights."""

from ec_jax.recipes.interface import Learner, Parts, Recipe, StepResult
from ec_jax.recipes.optimizer import StepCounter
from ec_jax.recipes.signals import Signals

__all__ = ["Learner", "Parts", "Recipe", "Signals", "StepCounter", "StepResult"]
