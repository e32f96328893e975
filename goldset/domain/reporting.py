"""Progress callbacks and exception logging."""

from collections.abc import Callable
lazy import logging
lazy import traceback

# Called with the stage (a message), the amount done and the total if it is known. It may raise `CancelledError`.
Progress = Callable[[str, int, int | None], None]


def ignore_progress(stage: str, done: int, total: int | None) -> None:
    """Discard a progress update. This is the default `Progress` callback."""


def log_exception(operation: str, error: BaseException) -> None:
    """Log the type and stack trace of `error`. Its message is omitted, because it may contain item text or a secret."""
    stack = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("goldset").error("%s failed with %s\n%s", operation, type(error).__qualname__, stack.rstrip())
