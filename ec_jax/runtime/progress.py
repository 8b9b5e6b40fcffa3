"""Progress bars on a terminal, and progress lines in a log."""

import sys
import time
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30


class _LoggingBar(tqdm):
    """A tqdm that prints each update on a new line, for logs, where a bar cannot be redrawn."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None and self.n:
            line = self.format_meter(**self.format_dict | {"ncols": None})  # tqdm would cut the line at $COLUMNS.
            print(line, file=sys.stderr, flush=True)
        return False


def create_progress_bar(description: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """Creates a progress bar that counts images and disappears when it ends. `options` are passed to tqdm."""
    bar_class = tqdm if sys.stderr.isatty() else _LoggingBar
    interval = 0.2 if bar_class is tqdm else _SECONDS_BETWEEN_LINES
    timing = {"miniters": 1, "mininterval": interval, "maxinterval": 2 * _SECONDS_BETWEEN_LINES}
    return bar_class(items, description, leave=False, dynamic_ncols=True, unit=" images", **timing, **options)


class Progress:
    """One progress bar for a whole run.

    The time left is an upper estimate, because rounds can end early and later stages train on fewer examples.
    """

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._description = ""
        self._bar: tqdm | None = None
        self._first_step: tuple[float, float] | None = None

    def print_message(self, message: str) -> None:
        """Prints a message without disturbing the bar."""
        if self._quiet:
            return
        if sys.stderr.isatty():
            tqdm.write(message, file=sys.stderr)
        else:
            print(message, file=sys.stderr, flush=True)

    def set_remaining(self, remaining: int, description: str) -> None:
        """Sets the number of examples left to process, and the description to show after the next step."""
        if self._bar is None:
            layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, up to {remaining} left, {rate_noinv_fmt}{postfix}"
            self._bar = create_progress_bar(
                "Compiling", total=remaining, disable=self._quiet, smoothing=0.05, unit_scale=True, bar_format=layout
            )
        self._bar.total = self._bar.n + remaining
        self._description = description
        self._first_step = None

    def add_examples(self, num_examples: int, seconds_waited: float = 0.0) -> None:
        """Counts examples as done. `seconds_waited` is the total time that the devices waited for input."""
        if self._bar is not None:
            self._bar.set_description_str(self._description, refresh=False)
            if seconds_waited:
                now = time.perf_counter()
                self._first_step = self._first_step or (now, seconds_waited)
                start_time, waited_at_start = self._first_step
                fraction = (seconds_waited - waited_at_start) / max(now - start_time, 1e-9)
                self._bar.set_postfix_str(f"waiting for input {fraction:.0%}", refresh=False)
            self._bar.update(min(num_examples, self._bar.total - self._bar.n))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
