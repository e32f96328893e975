"""Expected errors, which are reported to the user without a traceback. Any other exception is a bug."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from goldset.i18n import msg, translate


class GoldsetError(Exception):
    """The base class of expected errors.

    `message` states the cause and the remedy, `problems` lists each occurrence, and `field` names the parameter.
    """

    code = "error"
    status = 400

    def __init__(self, message: str, *, field: str | None = None, problems: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.field = field
        self.problems = tuple(problems)

    def __str__(self) -> str:
        return "\n".join([self.message, *(f"  {problem}" for problem in self.problems)])

    def to_dict(self) -> dict[str, object]:
        """Return the translated error object that `--json` and the JSON API share."""
        message, problems = translate(self.message), [translate(problem) for problem in self.problems]
        return {"error": {"code": self.code, "message": message, "field": self.field, "problems": problems}}


class InvalidInputError(GoldsetError):
    """An argument or a file is invalid."""

    code, status = "invalid_input", 422


class NotSignedInError(GoldsetError):
    """The request has no valid session or API token."""

    code, status = "not_signed_in", 401


class ForbiddenError(GoldsetError):
    """The actor lacks the required permission."""

    code, status = "forbidden", 403


class NotFoundError(GoldsetError):
    """The requested object does not exist."""

    code, status = "not_found", 404


class ConflictError(GoldsetError):
    """The input is valid, but conflicts with the stored state."""

    code, status = "conflict", 409


class TooManyAttemptsError(GoldsetError):
    """The limit on sign-in attempts was reached."""

    code, status = "too_many_attempts", 429


class UnavailableError(GoldsetError):
    """The database, the disk or an endpoint failed. A retry may succeed."""

    code, status = "unavailable", 503


class CancelledError(GoldsetError):
    """The job was cancelled."""

    code, status = "cancelled", 409


class MissingExtraError(GoldsetError):
    """An optional dependency is not installed."""

    code, status = "missing_extra", 501


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert an `ImportError` in the block to a `MissingExtraError` that names the optional dependency `extra`."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            msg(
                "This needs goldset's '{extra}' extra. In goldset's source directory, run: pip install '.[{extra}]'",
                extra=extra,
            )
        ) from error
