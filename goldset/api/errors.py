"""Converts every error to one JSON format. Messages are in English unless Accept-Language selects another language."""

from collections.abc import Iterator
from typing import Any, TypedDict, cast

from flask import Flask, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, SecurityError

from goldset.errors import GoldsetError, InvalidInputError
from goldset.i18n import LANGUAGES, ParameterStyle, msg, override_locale, override_parameter_style

_MAX_PROBLEM_COUNT = 20
_ERRORS_BY_STATUS = {
    400: ("bad_request", msg("The body is not well-formed JSON or form data.")),
    404: ("not_found", msg("The API has no such route. /api/v1/openapi.json lists them.")),
    405: ("method_not_allowed", msg("This route does not allow that HTTP method. The Allow header lists its methods.")),
    413: ("too_large", msg("A request can be at most 200 MB, or 20 MB of JSON.")),
    415: ("unsupported_media_type", msg("Send the body as JSON, with 'Content-Type: application/json'.")),
    500: ("error", msg("goldset failed unexpectedly. The server's log has the details.")),
}
_UNKNOWN_HOST_ERROR = (
    "unknown_host",
    msg("The request's Host header is not allowed. Set GOLDSET_URL to this address on the server."),
)


class ErrorDetails(TypedDict):
    code: str
    message: str
    field: str | None
    problems: list[str]


class ErrorResponse(TypedDict):
    error: ErrorDetails


def register_error_handlers(app: Flask) -> None:
    app.register_error_handler(GoldsetError, _handle_goldset_error)
    app.register_error_handler(HTTPException, _handle_http_error)


def get_error_details(error: GoldsetError) -> ErrorDetails:
    """Return the JSON fields of `error`, translated into the request's language.

    Parameters are spelled as keywords, or as flags if the command line's remote client asks for that.
    """
    is_command_line = request.headers.get("Goldset-Parameter-Style") == ParameterStyle.FLAG
    with (
        override_locale(request.accept_languages.best_match(LANGUAGES) or "en"),
        override_parameter_style(ParameterStyle.FLAG if is_command_line else ParameterStyle.KEYWORD),
    ):
        return cast(ErrorResponse, error.to_dict())["error"]


def make_validation_error(messages: Any) -> InvalidInputError:
    """Convert marshmallow's nested error `messages` to one error whose `field` is the first invalid field."""
    field_errors = list(_flatten_messages(messages, ""))[:_MAX_PROBLEM_COUNT]
    problems = [f"{field}: {text}" if field else text for field, text in field_errors]
    return InvalidInputError(
        msg("The request has invalid or missing fields."), field=field_errors[0][0] or None, problems=problems
    )


def _flatten_messages(messages: Any, field: str) -> Iterator[tuple[str, str]]:
    """Yield the dotted path and the message of each invalid field below `field`."""
    if isinstance(messages, dict):
        for key, nested_messages in messages.items():
            yield from _flatten_messages(
                nested_messages, field if key == "_schema" else f"{field}.{str(key)[:100]}".removeprefix(".")
            )
    else:
        yield field, " ".join(map(str, messages))


def _handle_goldset_error(error: GoldsetError) -> ResponseReturnValue:
    return (
        {"error": get_error_details(error)},
        error.status,
        {"WWW-Authenticate": "Bearer"} if error.status == 401 else {},
    )


def _handle_http_error(error: HTTPException) -> ResponseReturnValue:
    status = error.code or 500
    code, message = (
        _UNKNOWN_HOST_ERROR
        if isinstance(error, SecurityError)
        else _ERRORS_BY_STATUS.get(status, _ERRORS_BY_STATUS[400])
    )
    allow_headers = [(name, value) for name, value in error.get_headers() if name == "Allow"]
    return {"error": {**get_error_details(GoldsetError(message)), "code": code}}, status, allow_headers
