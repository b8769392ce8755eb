"""The one error type that crosses links and reaches users."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

# The request was not delivered, so it is safe to try elsewhere.
NODE_UNREACHABLE = "NODE_UNREACHABLE"
# The request may have been delivered; its outcome is unknown.
LINK_LOST = "LINK_LOST"
PROTOCOL_ERROR = "PROTOCOL_ERROR"
FORBIDDEN = "FORBIDDEN"


class OperitError(Exception):
    """An expected failure: a stable code for programs, and the cause and remedy for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def hit_a_bug() -> OperitError:
    """What a caller is told of an unexpected exception, whose details may not be theirs to see."""
    return OperitError("INTERNAL", "The node hit a bug. `operit logs` has the details.")


@contextmanager
def ungrouped() -> Iterator[None]:
    """Raise a nursery's error as itself, so that callers need no `except*`.

    Of several expected errors the first stands for all: the rest are usually its echoes. An error
    also stands for a cancellation that came with it, which Trio raises again at the next checkpoint.
    """
    try:
        yield
    except BaseExceptionGroup as group:
        errors = [error for error in _leaves(group) if not isinstance(error, trio.Cancelled)]
        unexpected = [error for error in errors if not isinstance(error, OperitError)]
        if not errors or len(unexpected) > 1:
            raise
        first = (unexpected or errors)[0]
        raise first from first.__cause__


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error
