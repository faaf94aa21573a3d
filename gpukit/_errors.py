"""Errors meant for the user: each names the cause and the way out, and is shown with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class GpukitError(Exception):
    """Something the user can put right. The message says how."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of the stack.
        return [f"gpukit: {self}"]


class UsageError(GpukitError, ValueError):
    """An argument or option that makes no sense."""


class UnreadableError(GpukitError):
    """A log that cannot be read as it stands. The caller adds the file's name."""


class MissingDataError(GpukitError):
    """A question that the database cannot answer yet. `needs` is the command that records the log."""

    def __init__(self, message: str, needs: str | None = None) -> None:
        super().__init__(f"{message} Record it with: {needs}" if needs else message)
        self.message = message
        self.needs = needs


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the right one."""
    names = sorted(known)
    if nearest := get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    more = ", ..." if len(names) > 25 else "."
    return f"Known: {', '.join(names[:25])}{more}" if names else "There are none."
