"""Ctrl-C, wherever it lands."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interruptible() -> Iterator[None]:
    """DuckDB swallows a KeyboardInterrupt and raises a bare RuntimeError in its place. This brings it back."""
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise
