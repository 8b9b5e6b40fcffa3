"""Solves a penalised convex problem along a regularisation path, by FISTA with warm starts.

Each example i has a correction γᵢ with the penalty λ‖γᵢ‖₂. At γᵢ = 0, the gradient of the loss in γᵢ is minus the
example's residual. So γᵢ ≠ 0 exactly when the residual norm exceeds λ, and the entry value Zᵢ = sup{λ : γᵢ ≠ 0} is
the point where the two cross.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


class Grid(NamedTuple):
    """The values of the penalty λ at which a path is solved, and the solver's stopping rule.

    Attributes:
        num_lambdas: the number of values. They are log-spaced, and decrease from the λ below which the penalised
            unknowns start to be non-zero. For `spr_path`, that is the largest residual norm.
        smallest: the last λ, as a fraction of the first.
        tolerance: the solver stops when the norm of the proximal gradient is at most this fraction of λ.
        max_iterations: the maximum number of solver steps at each λ.

    Examples:
        >>> Grid(num_lambdas=20, smallest=0.01)  # Coarser and faster than the default.
        Grid(num_lambdas=20, smallest=0.01, tolerance=0.003, max_iterations=200)
    """

    num_lambdas: int = 100
    smallest: float = 1e-3
    tolerance: float = 3e-3
    max_iterations: int = 200


class Path(NamedTuple):
    """The result of `spr_path` or `logistic_path`. Leading axes of the inputs carry over to every field.

    Attributes:
        entry: `float[n]`, Z: the largest penalty λ at which the example needs a correction γᵢ. A wrong label tends to
            have a high Z. It is interpolated between grid points, and is 0 if γᵢ is still zero at the last one.
        lambdas: `float[num_lambdas]`, the grid of penalties, in decreasing order.
        converged: `bool[]`, whether the solver met its tolerance at every λ that it solved.
        iterations: `int[]`, the solver's steps, summed over all λ.
        norms: `float[num_lambdas, n]`, ‖γᵢ‖₂ at each λ. None unless `return_path=True`.
        coefficients: `float[num_lambdas, d, c]`, β at each λ. The logistic path appends its intercept as row d + 1.
            None unless `return_path=True`.
    """

    entry: Array
    lambdas: Array
    converged: Array
    iterations: Array
    norms: Array | None = None
    coefficients: Array | None = None


class PathProblem(NamedTuple):
    """A penalised convex problem in one array of unknowns, scaled so that gradient descent needs no line search."""

    start: Array
    """The solution for λ = ∞."""
    take_step: Callable[[Array, Array], Array]
    """Maps the unknowns and λ to the unknowns after one proximal gradient step."""
    compute_residual_norms: Callable[[Array], Array]
    """Maps the unknowns to each example's residual norm at γᵢ = 0."""
    max_lambda: Array
    unpack_solution: Callable[[Array, Array], tuple[Array, Array]]
    """Maps the unknowns and λ to the norms ‖γᵢ‖₂ and the coefficients β."""


def run_fista(step: Callable[[Array], Array], start: Array, tolerance: Array, max_steps: int) -> tuple[Array, ...]:
    """Iterates the proximal gradient `step` from `start` with Nesterov momentum and adaptive restarts.

    It stops when a step has norm <= `tolerance`, or after `max_steps`. Returns the solution, the number of steps and
    whether it converged.
    """

    def update_state(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, y, k, num_steps, _ = state  # The iterate, the extrapolated point, and the steps since the last restart.
        x_next = step(y)
        k = jnp.where(jnp.vdot(x_next - y, x_next - x) < 0, 0, k + 1)
        return x_next, x_next + k / (k + 3) * (x_next - x), k, num_steps + 1, jnp.sqrt(jnp.square(x_next - y).sum())

    state: tuple[Array, ...] = start, start, jnp.float32(0), jnp.int32(0), jnp.float32(jnp.inf)
    x, _, _, num_steps, error = lax.while_loop(lambda s: (s[4] > tolerance) & (s[3] < max_steps), update_state, state)
    return x, num_steps, error <= tolerance


class _PathState(NamedTuple):
    position: Array
    solution: Array
    previous: Array
    slack: Array
    """λ minus each example's residual norm. An example enters the path where this crosses zero."""
    entry: Array
    iterations: Array
    converged: Array


def solve_path(problem: PathProblem, required: Array, grid: Grid, *, return_path: bool = False) -> Path:
    """Solves `problem` at each λ of `grid`, until all examples in the mask `required` have entered the path.

    With `return_path`, it solves the whole grid.
    """
    lambdas = problem.max_lambda * jnp.geomspace(1.0, grid.smallest, grid.num_lambdas, dtype=jnp.float32)

    def solve_next_lambda(state: _PathState) -> _PathState:
        upper = lambdas[state.position - 1]
        lower = lambdas[state.position]
        warm_start = 2 * state.solution - state.previous
        solution, num_steps, converged = run_fista(
            lambda x: problem.take_step(x, lower), warm_start, grid.tolerance * lower, grid.max_iterations
        )
        slack = lower - problem.compute_residual_norms(solution)
        crossing = upper + (lower - upper) * state.slack / jnp.maximum(state.slack - slack, 1e-30)
        entry = jnp.where((state.entry == 0) & (slack < 0), crossing, state.entry)
        iterations = state.iterations + num_steps
        converged &= state.converged
        return _PathState(state.position + 1, solution, state.solution, slack, entry, iterations, converged)

    def has_pending_entries(state: _PathState) -> Array:
        return (state.position < grid.num_lambdas) & (required & (state.entry == 0)).any() & (lambdas[0] > 0)

    slack = jnp.maximum(lambdas[0] - problem.compute_residual_norms(problem.start), 0)
    entry = jnp.zeros_like(slack)
    state = _PathState(jnp.int32(1), problem.start, problem.start, slack, entry, jnp.int32(0), jnp.array(True))
    if not return_path:
        state = lax.while_loop(has_pending_entries, solve_next_lambda, state)
        return Path(state.entry, lambdas, state.converged, state.iterations)
    state, solutions = lax.scan(lambda s, _: (solve_next_lambda(s), s.solution), state, length=grid.num_lambdas - 1)
    norms, coefficients = jax.vmap(problem.unpack_solution)(jnp.concatenate([solutions, state.solution[None]]), lambdas)
    return Path(state.entry, lambdas, state.converged, state.iterations, norms, coefficients)
