"""The exceptions that end a command without a traceback, and functions that format their messages."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(ValueError):
    """A problem that the user can fix, in the command, the config, the data or the machine's state.

    The message says what is wrong and how to fix it. The command line prints it without a traceback.
    """


class WriteError(UserError):
    """The operating system failed to write a local file."""


class Preempted(Exception):
    """The run received a signal to stop, and has saved a checkpoint from which it can resume."""


def make_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """Builds the error for a `name` that is not among `choices`, suggesting a close match if there is one."""
    choices = sorted(choices)
    matches = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    listed = "" if matches and len(choices) > 25 else f" Choose from: {', '.join(choices)}."
    return UserError(f"Unknown {kind} {name!r}.{hint}{listed}")


def format_items(items: Sequence[object], limit: int = 10) -> str:
    """Formats up to `limit` items for a message, as in `3, 17, 20 and 41 more`."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"
