"""The immutable state that a run needs in order to resume."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ec_jax.runtime.errors import UserError
from ec_jax.runtime.sharding import Devices, PyTree, fetch_arrays, fetch_examples
from ec_jax.runtime.trees import Arrays, flatten_tree, unflatten_tree
from ec_jax.training.step import TrainState

Record = dict[str, Any]


class Position(NamedTuple):
    """The progress of a run."""

    stage: int = 0
    """Stages finished."""
    epoch: int = 0
    """Epochs finished in the next stage."""
    step: int = 0
    """Steps finished in the next epoch."""
    best_epoch: int = 0
    best_accuracy: float | None = None
    """On the validation labels, in `best_epoch`."""
    ended: bool = False
    """Whether the next stage has run its last epoch, so that only its selection is left."""


class StageState(NamedTuple):
    """A stage in progress. Its arrays are on the devices."""

    train: TrainState
    best: PyTree
    """The weights of `position.best_epoch`."""
    selector: PyTree
    position: Position
    metrics: tuple[Record, ...]
    """A record for each epoch of the run so far."""

    def _split_by_sharding(self) -> tuple[dict[str, PyTree], dict[str, PyTree]]:
        """Returns the replicated arrays, and those that are sharded by example."""
        replicated = self.train._asdict() | {"best": self.best}
        sharded = {name: replicated.pop(name) for name in ("evidence", "advice")}
        return replicated, sharded | {"selector": self.selector}

    def to_arrays(self, num_examples: int) -> Arrays:
        """Returns host arrays by name. They have no padding, so they suit any number of devices."""
        replicated, by_example = self._split_by_sharding()
        return flatten_tree(fetch_arrays(replicated) | fetch_examples(by_example, num_examples))

    def restore_arrays(self, arrays: Arrays, devices: Devices) -> "StageState":
        """Returns this state with the values in `arrays`, a result of `to_arrays`."""
        mismatches = arrays.keys() ^ {name for part in self._split_by_sharding() for name in flatten_tree(part)}
        if mismatches:
            raise UserError(
                f"The checkpoint does not fit this model and optimiser, at {min(mismatches)}. Give the ones that the "
                "run began with."
            )
        replicated, by_example = (unflatten_tree(arrays, like) for like in self._split_by_sharding())
        parts = devices.put_arrays(replicated) | devices.put_examples(by_example)
        return self._replace(best=parts.pop("best"), selector=parts.pop("selector"), train=TrainState(**parts))


class StageResult(NamedTuple):
    """The outcome of a finished stage."""

    weights: PyTree
    """Those of `position.best_epoch`."""
    selector: PyTree
    position: Position
    metrics: tuple[Record, ...]


@dataclasses.dataclass(frozen=True)
class RunState:
    """The state that persists between stages, on the host."""

    removed_in: np.ndarray
    """`int[n]`: the round that removed each example, counted from 1, or 0 if it is kept."""
    noise_rate: float | None = None
    """The fraction of wrong labels, once it is known or estimated."""
    marks: Arrays = dataclasses.field(default_factory=dict)
    """The selectors' masks of why examples were removed."""
    columns: Arrays = dataclasses.field(default_factory=dict)
    """The selectors' columns. Each is from the first round that has it, since later ones see fewer examples."""
    backbone: Arrays = dataclasses.field(default_factory=dict)
    """The pretrained weights that stages start from, if any."""
    model: Arrays = dataclasses.field(default_factory=dict)
    """The weights that the next stage continues from or, at the end, that the run delivers."""
    position: Position = Position()  # noqa: RUF009 - immutable
    metrics: tuple[Record, ...] = ()
    """A record for each epoch."""
    stages: tuple[Record, ...] = ()
    """A record for each finished stage."""
    selection_seconds: float = 0.0

    @classmethod
    def create_initial(cls, num_examples: int, noise_rate: float | None) -> "RunState":
        return cls(np.zeros(num_examples, np.int16), noise_rate)

    def replace(self, **changes: Any) -> "RunState":
        return dataclasses.replace(self, **changes)

    def get_mark(self, name: str) -> np.ndarray:
        """Returns the mask `name`, `bool[n]`, which is all false if no selector has set it."""
        return self.marks.get(name, np.zeros(len(self.removed_in), bool))
