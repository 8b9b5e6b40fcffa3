"""The training loop: the epochs of one stage. Every method runs through it."""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator

from ec_jax.runtime import sigterm
from ec_jax.runtime.errors import Preempted
from ec_jax.runtime.trees import Arrays
from ec_jax.training import validation
from ec_jax.training.stage_context import StageContext
from ec_jax.training.state import Position, StageResult, StageState

_STEPS_BETWEEN_POLLS = 128
_MAX_UNSAVED_SECONDS = 15
"""The most training that a SIGTERM can undo, because nothing is saved while examples are scored at a stage's end."""


class Trainer(StageContext):
    """Trains stage `run.position.stage`. Its methods take a `StageState` and return the next."""

    validate_epoch = validation.validate_epoch

    def fit(self, resumed: Arrays) -> StageResult:
        """Runs the stage to its end. The optimiser state and the evidence are dropped, to free memory for scoring."""
        (state,) = collections.deque(self.iterate_epochs(resumed), maxlen=1)
        will_score = self.stage.selector.select or self.stage.estimates_noise
        if will_score and self.context.store.is_save_due(_MAX_UNSAVED_SECONDS):
            self._save_checkpoint(state)
        return StageResult(state.best, state.selector, state.position, state.metrics)

    def iterate_epochs(self, resumed: Arrays) -> Iterator[StageState]:
        """Yields the state after each epoch, until the stage ends. The next epoch reuses that state's memory.

        `resumed` holds a checkpoint's arrays, or is empty for a new stage. It is cleared, to free host memory.
        """
        self.start_compiling()
        state = self.create_state()
        if resumed:
            state = state.restore_arrays(resumed, self.context.devices)
            resumed.clear()
        if state.position.ended:
            yield state
        try:
            while not state.position.ended:
                state = self._run_epoch(state)
                yield state
                if not state.position.ended and self.context.store.is_save_due():
                    self._save_checkpoint(state)
        finally:
            self.context.loader.cancel_prefetches()

    def _run_epoch(self, state: StageState) -> StageState:
        loader = self.context.loader
        start = state.position
        self._update_progress_bar(start)
        start_time = time.perf_counter()
        waited_before = loader.seconds_waited
        if loader.resident is None:
            self.prefetch_batches(start)
        trained = self.train_epoch(state)
        with self._save_on_preemption(lambda: trained._replace(position=start._replace(step=self.steps_per_epoch))):
            state, record, done = self.validate_epoch(trained)
        record["seconds"] = round(time.perf_counter() - start_time, 3)
        if loader.resident is None:
            record["seconds_waiting_for_input"] = round(loader.seconds_waited - waited_before, 3)
        self.context.store.log_metrics(record)
        position = state.position._replace(ended=done or state.position.epoch == self.stage.epochs)
        return state._replace(position=position, metrics=(*state.metrics, record))

    def _update_progress_bar(self, position: Position) -> None:
        epochs_left = sum(stage.epochs for stage in self.context.stages[position.stage :]) - position.epoch
        remaining = epochs_left * len(self.indices) - position.step * self.steps.sizes.train
        best = f", validation {position.best_accuracy:.1%}" if position.best_accuracy else ""
        description = f"{self.stage.name}, epoch {position.epoch + 1}/{self.stage.epochs}{best}"
        self.context.progress.set_remaining(remaining, description)

    def train_epoch(self, state: StageState) -> StageState:
        """Dispatches the rest of the epoch. On an accelerator, the host waits for a result only to save it."""
        loader = self.context.loader
        start = state.position
        step = last_poll = start.step
        chunks = loader.iterate_chunks(self.plan_epoch(start))
        with contextlib.closing(chunks), self._save_on_preemption(lambda: state):
            for chunk in chunks:
                train = loader.track_result(self.steps.train_chunk(state.train, loader.resident, chunk))
                step += len(chunk.rows)
                state = state._replace(train=train, position=start._replace(step=step))
                self.context.progress.add_examples(chunk.rows.size, loader.seconds_waited)
                sigterm.check_preemption()
                if step - last_poll >= _STEPS_BETWEEN_POLLS:
                    last_poll = step
                    if self.context.store.is_save_due():
                        self._save_checkpoint(state)
        return state._replace(position=start._replace(epoch=start.epoch + 1, step=0))

    @contextlib.contextmanager
    def _save_on_preemption(self, get_state: Callable[[], StageState]) -> Iterator[None]:
        try:
            yield
        except Preempted:
            if get_state().position != self.run.position:
                self._save_checkpoint(get_state())
            raise

    def _save_checkpoint(self, state: StageState) -> None:
        validation.check_train_loss(self, state)  # Raise first, so that a diverged state never replaces a checkpoint.
        run = self.run.replace(position=state.position, metrics=state.metrics)
        self.context.store.save_checkpoint(run, state.to_arrays(self.context.num_examples))
