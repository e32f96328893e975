"""Validates the Python API's arguments against their type annotations before a call has any effect.

Unambiguous values are coerced: numpy and pandas values, an integer for a string, and a single value for a list.
A type that is imported only under `TYPE_CHECKING` accepts any value, because importing it here would be slow.
"""

import inspect
from annotationlib import Format, get_annotations
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum
from functools import cache, wraps
from os import PathLike
from types import NoneType
from typing import IO, Any, Union, Unpack, cast, get_args, get_origin

from goldset.domain.text import describe_invalid_choice
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param

_KEYWORD_KINDS = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_LIST_TYPES = (Sequence, Collection, Iterable)
_TYPE_DESCRIPTIONS: dict[type, str] = {
    bool: msg("True or False"),
    int: msg("a whole number"),
    float: msg("a number"),
    str: msg("a string"),
    PathLike: msg("a path"),
    Mapping: msg("a dict"),
    Callable: msg("a function"),  # type: ignore[dict-item]
    **dict.fromkeys(_LIST_TYPES, msg("a list")),
}


class _TypeMismatchError(Exception):
    """A value does not match its annotation. `args` is (value, annotation)."""


def validate_arguments[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` so that each call's arguments are validated and coerced to its annotations.

    For `**options: Unpack[...]`, an unknown name is rejected here, and `function` validates the values.
    """

    @cache
    def inspect_parameters() -> tuple[list[str], dict[str, Any], list[str] | None]:
        """Return the positional names, the annotations by name, and the valid keywords if `**options` is typed."""
        parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
        hints, keywords = {}, None
        for parameter in parameters:
            if parameter.kind is not parameter.VAR_KEYWORD:
                hints[parameter.name] = Any if parameter.annotation is parameter.empty else parameter.annotation
            elif get_origin(parameter.annotation) is Unpack:
                keywords = list(get_annotations(get_args(parameter.annotation)[0], format=Format.FORWARDREF))
        if keywords is not None:
            keywords += [parameter.name for parameter in parameters if parameter.kind in _KEYWORD_KINDS]
        return (
            [parameter.name for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL],
            hints,
            keywords,
        )

    @wraps(function)
    def call_validated(*args: P.args, **kwargs: P.kwargs) -> R:
        positional_names, hints, keywords = inspect_parameters()
        if keywords is not None and (unknown_names := sorted(kwargs.keys() - keywords)):
            raise InvalidInputError(describe_invalid_choice(unknown_names[0], keywords), field=unknown_names[0])
        coerced_args = _coerce_arguments(dict(zip(positional_names, args, strict=False)), hints).values()
        return function(*coerced_args, *args[len(coerced_args) :], **_coerce_arguments(kwargs, hints))  # type: ignore[arg-type]

    return call_validated


def validate_options[M: Mapping[str, Any]](schema: Callable[..., object], options: M) -> M:
    """Validate and coerce `options` against the annotations of `schema`: a dataclass, a TypedDict or a function."""
    return cast(M, _coerce_arguments(options, get_annotations(schema, format=Format.FORWARDREF)))


def validate_value(name: str, value: Any, hint: Any) -> Any:
    """Return `value` coerced to the annotation `hint`, or raise `InvalidInputError` for the parameter `name`."""
    try:
        return _coerce_value(value, hint)
    except _TypeMismatchError as error:
        actual_value, expected_hint = error.args
        message_values = {"name": name, "wanted": _describe_type(expected_hint), "kind": type(actual_value).__name__}
        if actual_value is value:
            raise InvalidInputError(msg("{name} must be {wanted}, not {kind}.", **message_values), field=name) from None
        raise InvalidInputError(
            msg("Each part of {name} must be {wanted}, not {kind}.", **message_values), field=name
        ) from None


def check_range(value: float | None, minimum: float, maximum: float, field: str) -> None:
    """Raise an error for the parameter `field` unless `value` is None or between `minimum` and `maximum`."""
    if value is not None and not minimum <= value <= maximum:
        message = msg(
            "{name} must be between {minimum:,} and {maximum:,}; got {value}.",
            name=param(field),
            minimum=minimum,
            maximum=maximum,
            value=str(value),
        )
        raise InvalidInputError(message, field=field)


def _coerce_arguments(arguments: Mapping[str, Any], hints: Mapping[str, Any]) -> dict[str, Any]:
    return {name: validate_value(name, value, hints.get(name, Any)) for name, value in arguments.items()}


def _coerce_value(value: Any, hint: Any) -> Any:
    origin, type_arguments = get_origin(hint) or hint, get_args(hint)
    if type(value) is hint or origin is Any:
        return value
    if origin is Union:
        return _coerce_union(value, hint)
    if not isinstance(origin, type) or origin is IO or getattr(origin, "_is_protocol", False):  # structural types
        return value
    if hasattr(value, "tolist") and not isinstance(value, origin if origin not in _LIST_TYPES else Sequence):
        value = value.tolist()
    if origin is tuple and type_arguments[1:] == (...,):
        return tuple(_coerce_list(value, Sequence[type_arguments[0]]))  # type: ignore[valid-type]
    if origin in _LIST_TYPES and type_arguments:
        return _coerce_list(value, hint)
    if origin is Mapping and type_arguments and isinstance(value, Mapping):
        return {
            _coerce_value(key, type_arguments[0]): _coerce_value(member, type_arguments[1])
            for key, member in value.items()
        }
    if origin is str and type(value) is int:
        return str(value)
    accepted_types = (
        (int, float) if origin is float else str if issubclass(origin, Enum) and issubclass(origin, str) else origin
    )
    if not isinstance(value, accepted_types) or (isinstance(value, bool) and origin in (int, float)):
        raise _TypeMismatchError(value, hint)
    return value


def _coerce_union(value: Any, hint: Any) -> Any:
    if type(value) in get_args(hint):
        return value
    mismatch = _TypeMismatchError(value, hint)
    for member_hint in get_args(hint):
        try:
            return _coerce_value(value, member_hint)
        except _TypeMismatchError as error:
            mismatch = mismatch if error.args[0] is value else error
    raise mismatch


def _coerce_list(value: Any, hint: Any) -> Any:
    element_hint = get_args(hint)[0]
    if isinstance(value, str | int | PathLike):
        return [_coerce_value(value, element_hint)]
    if isinstance(value, bytes | Mapping) or not isinstance(value, get_origin(hint)):
        raise _TypeMismatchError(value, hint)
    elements = [_coerce_value(element, element_hint) for element in value]
    return tuple(elements) if isinstance(value, tuple) else elements


def _describe_type(hint: Any) -> str:
    member_hints = get_args(hint) if get_origin(hint) is Union else (hint,)
    origins = [get_origin(member_hint) or member_hint for member_hint in member_hints if member_hint is not NoneType]
    names = [_TYPE_DESCRIPTIONS.get(origin, origin.__name__) for origin in origins]
    return names[0] if len(names) == 1 else msg("{one} or {other}", one=names[0], other=names[1])
