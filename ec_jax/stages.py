"""The interface between a method and the training loop: stages, each with a recipe and an optional selector.

In shapes, n is the number of training and validation examples, padded to a multiple of the device count.
`docs/extending.md` has a complete method as an example.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array
from ml_collections import ConfigDict

from ec_jax.checks import between
from ec_jax.recipes import Parts, Recipe, Signals, signals, supervised
from ec_jax.runtime.compiling import get_fast_compile_options
from ec_jax.runtime.sharding import PyTree

_MIN_SIZE_TO_OPTIMIZE = 400_000
"""The example count from which XLA's optimisation of a selection on a CPU saves more time than it takes."""

Settings = dict[str, Any]
"""A method's keys under `config.method`, with their values."""


class SelectorContext(NamedTuple):
    """A selector's information about the examples of its stage. It never contains true labels."""

    labels: Array
    """`int[n]`, the given labels."""
    pool: Array
    """`bool[n]`, the training examples: neither validation nor padding."""
    keep: Array
    """`bool[n]`, the training examples that earlier stages kept."""
    noise_rate: Array
    """A scalar: the assumed fraction of wrong labels, or 0 until it has been estimated."""
    key: Array
    """A random key that is fixed for the run. Fold the epoch into it for independent samples."""
    validation_accuracy: Array | float = 0.0
    """In `Selector.observe`, a scalar: the epoch's accuracy on the validation labels, which are equally noisy."""
    num_validation: Array | int = 0
    validation: Array | bool = False
    """`bool[n]`, the validation examples, which no network trains on."""


class Verdict(NamedTuple):
    """A selector's output after an epoch."""

    done: Array | bool = False
    """Whether the stage should stop now."""
    metrics: dict[str, Array] = {}  # noqa: RUF012 - never mutated
    """Scalars to log."""


class Selection(NamedTuple):
    """A selector's output at the end of its stage."""

    keep: Array
    """`bool[n]`, the examples that later stages train on. It may include examples that an earlier stage removed."""
    order: tuple[Array, ...]
    """Sort keys `[n]`, most reliable example first. A class that `keep` would empty retains its first example."""
    columns: Signals = {}  # noqa: RUF012
    """Arrays `[n]` to write to `examples.csv`. A name that ends in `_label` denotes class indices."""
    marks: Signals = {}  # noqa: RUF012
    """Masks `bool[n]`, one per reason for removal, such as Early Cutting's `cut`. The run reports their counts."""
    noise_rate: Array | None = None
    """A scalar: the fraction of wrong labels, if the stage estimated it."""
    noise_range: Array | None = None
    """`float[2]`: the lowest and highest plausible value of `noise_rate`."""


ScoreFunction = Callable[[Array, tuple[str, ...]], Signals]
"""`score(mask, names)` runs the stage's best model on the examples in `mask`, and returns the signals `names`."""


class Selector(NamedTuple):
    """Optional callbacks that track a stage's epochs, supply per-example inputs and select the next stage's data."""

    init: Callable[[int], PyTree] = lambda _: None
    """`init(n)` returns the selector's state: any tree of arrays `[n, ...]`."""
    observe: Callable[[PyTree, Signals, SelectorContext, Array], tuple[PyTree, Verdict]] | None = None
    """`observe(state, evidence, context, epoch)` updates the state after each epoch. `epoch` starts at 1, and
    `evidence` holds each example's signals from that epoch. The loop jits it."""
    advise: Callable[[PyTree, SelectorContext], Signals] = lambda *_: {}
    """`advise(state, context)` returns per-example inputs `[n, ...]` for the next epoch, whose steps read their rows
    from `Batch.advice`. The loop jits it."""
    select: Callable[[PyTree, SelectorContext, int, ScoreFunction], Selection] | None = None
    """`select(state, context, epochs, score)` returns the selection, after the stage has run for `epochs` epochs."""
    signals: tuple[str, ...] = ()
    """The signals that `evidence` must hold besides `signals.EVIDENCE`. Each of `gradients.SIGNALS` costs a pass."""
    first_epoch: int = 1
    """The first epoch after which `observe` is called."""
    scored: tuple[str, ...] = ()
    """The gradient signals that `select` will request from `score`. Listing them lets them compile ahead of time."""


class Stage(NamedTuple):
    """One training of newly initialised networks on the kept examples, for at most `epochs` epochs."""

    name: str
    recipe: Recipe
    epochs: int
    selector: Selector = Selector()
    batch_size: int = 0
    """If not 0, it overrides `train.batch_size`."""
    pretrains: bool = False
    """If true, the stage is not validated, and later stages start from its last weights."""
    continues: bool = False
    """If true, it starts from the previous stage's best weights, which must have the same tree structure."""
    sees_removed: bool = False
    """If true, its batches include the examples that earlier stages removed."""
    needs_noise: bool = False
    """If true, it is skipped when the noise rate is 0."""
    estimates_noise: bool = False
    """If true and the noise rate is unknown, its best model estimates the rate before `Selector.select` is called."""
    patience: int = 0
    """If not 0, it stops early after this many epochs without a new best validation accuracy."""
    resists_memorisation: bool = False
    """If true, `train.deliver=auto` delivers its last epoch, which noisy validation labels could not improve on."""

    @property
    def signals(self) -> tuple[str, ...]:
        """The keys of its selector's `evidence`."""
        return signals.EVIDENCE + self.selector.signals


@dataclasses.dataclass(frozen=True)
class Setup:
    """The argument of a method's `build`."""

    config: ConfigDict
    parts: Parts
    num_classes: int
    knows_noise_rate: bool
    platform: str = ""
    num_examples: int | None = None
    """The size of the training set, or None if the stages are built only to predict."""

    def jit_select_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Jits a cheap `function` that runs once per stage. For small arrays it minimises the compilation time."""
        unoptimized = jax.jit(function, compiler_options=get_fast_compile_options(self.platform))
        optimized = jax.jit(function)

        def dispatch_by_size(*arguments: Any) -> Any:
            size = max(getattr(leaf, "size", 0) for leaf in jax.tree.leaves(arguments))
            return optimized(*arguments) if size >= _MIN_SIZE_TO_OPTIMIZE else unoptimized(*arguments)

        return dispatch_by_size

    def get_epoch_count(self, key: str, minimum: int = 1) -> int:
        """Converts the setting `key`, a fraction of `train.epochs`, to a number of epochs of at least `minimum`."""
        return max(minimum, round(between(self.config, key, 0, 1) * self.config.train.epochs))

    def build_supervised_stage(self, name: str) -> Stage:
        """Returns a stage that trains one network with cross-entropy for `train.epochs`."""
        return Stage(name, supervised.build(self.parts), self.config.train.epochs)

    def finding_noise_rate(self) -> list[Stage]:
        """Returns the stages that estimate the noise rate, to put before those that need it: none if it is known."""
        return [] if self.knows_noise_rate else [self.build_supervised_stage("estimate")._replace(estimates_noise=True)]
