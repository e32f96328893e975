"""Converts values to and from JSON: bytes, public data, stored documents and JSON Schemas.

This is the only module that imports msgspec or derives JSON keys from dataclass fields. A key is its field's name
unless `json_key` gives another, and no class name is ever written as data.
"""

import gc
import math
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import MISSING, fields, is_dataclass
from datetime import date, datetime, time
from enum import Enum
from functools import cache
from os import PathLike, fspath
from types import NoneType
from typing import Annotated, Any, NamedTuple, NotRequired, Union, get_args, get_origin, get_type_hints, is_typeddict
lazy from decimal import Decimal

lazy import msgspec

from goldset.errors import GoldsetError
from goldset.i18n import Message

# The version of stored documents. Raise it, with a migration, when a stored key is removed or changes its meaning.
FORMAT_VERSION = 1

# These bound a whole document. The limit for imported rows, `limits.JSON_DEPTH`, is lower.
MAX_DECODE_DEPTH = 1024
MAX_ENCODE_DEPTH = 255

_UNCHANGED_TYPES = frozenset({str, bool, type(None)})
_MIN_EXPONENT_FLOAT = 1e16
_UNICODE_LINE_BREAKS = {character.encode(): b"\\u%04x" % ord(character) for character in "\x85\u2028\u2029"}
_SCALAR_TYPES = _UNCHANGED_TYPES | {int, float}
# Marks a stored message. A mapping's own keys that start with "$" are stored with a second "$".
_MESSAGE_KEY = "$message"
_SCALAR_SCHEMAS: dict[Any, dict[str, Any]] = {
    Any: {},
    object: {},
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    datetime: {"type": "string", "format": "date-time"},
}


class JsonDecodeError(ValueError):
    """The input is not valid JSON."""


class JsonEncodeError(TypeError):
    """The value has no JSON representation."""


class DocumentError(ValueError):
    """A stored document has another format version, or does not match the expected type."""


# JSON text


def decode_json(data: str | bytes) -> Any:
    """Parse one JSON document. Integers of any size are exact.

    Raises:
        JsonDecodeError: For invalid syntax, NaN, infinity, a lone surrogate, or nesting past `MAX_DECODE_DEPTH`.
    """
    try:
        value = msgspec.json.decode(data if isinstance(data, bytes) else data.encode())
    except (ValueError, RecursionError) as error:
        raise JsonDecodeError(str(error)) from error
    if len(data) > 2 * MAX_DECODE_DEPTH and _is_deeper_than(value, MAX_DECODE_DEPTH):
        raise JsonDecodeError(f"JSON is nested deeper than {MAX_DECODE_DEPTH} levels")
    return value


def encode_json(
    value: object, *, default: Callable[[Any], object] | None = None, strict: bool = False, indent: bool = False
) -> bytes:
    """Return `value` as UTF-8 JSON. Content hashes depend on these exact bytes. NaN and infinity become null.

    Args:
        default: Converts a value of an unsupported type.
        strict: Reject keys that are not strings, and integers past 64 bits.
        indent: Indent by two spaces and end with a newline.

    Raises:
        JsonEncodeError: For an unsupported type, a lone surrogate, or nesting past `MAX_ENCODE_DEPTH`.
    """
    try:
        data = msgspec.json.encode(_normalize_value(value, default, strict, 1))
    except (TypeError, UnicodeError) as error:
        raise JsonEncodeError(str(error)) from error
    return msgspec.json.format(data) + b"\n" if indent else data


def escape_line_breaks(data: bytes) -> bytes:
    """Escape the characters in the JSON `data` that JSON allows in a string, but `str.splitlines` splits at."""
    if not data.isascii():
        for character, escape in _UNICODE_LINE_BREAKS.items():
            data = data.replace(character, escape)
    return data


def encode_sorted_json(value: object) -> bytes:
    """Return plain data as JSON, with keys in byte order. Content hashes depend on these exact bytes."""
    return msgspec.json.encode(value, order="sorted")


def encode_json_line(value: object) -> bytes:
    """Return `value` as one line of JSON Lines."""
    return escape_line_breaks(encode_json(value)) + b"\n"


def _is_deeper_than(value: object, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth):
        if not (level := gc.get_referents(*level)):  # the children of every list and dict, without a Python loop
            return False
    return any(isinstance(child, list | dict) for child in level)


def _normalize_value(value: Any, default: Callable[[Any], object] | None, strict: bool, depth: int) -> Any:
    """Return `value` as built-in types, so that its spelling does not depend on msgspec's conventions."""
    if isinstance(value, dict | list) or type(value) is tuple:
        if depth > MAX_ENCODE_DEPTH:
            raise TypeError(f"value is nested deeper than {MAX_ENCODE_DEPTH} levels")
        if isinstance(value, dict):
            return {
                key if type(key) is str else _normalize_key(key, strict): (
                    child if type(child) in _UNCHANGED_TYPES else _normalize_value(child, default, strict, depth + 1)
                )
                for key, child in value.items()
            }
        return [
            child if type(child) in _UNCHANGED_TYPES else _normalize_value(child, default, strict, depth + 1)
            for child in value
        ]
    if type(value) in _UNCHANGED_TYPES or type(value) is msgspec.Raw:
        return value
    if type(value) is int:
        if strict and not -(2**63) <= value < 2**64:
            raise TypeError("integer exceeds 64 bits")
        return value
    if type(value) is float:
        # msgspec writes 1e16 where stored hashes have 1e+16.
        return msgspec.Raw(repr(value)) if _MIN_EXPONENT_FLOAT <= abs(value) < math.inf else value
    return _normalize_value(_convert_object(value, default), default, strict, depth)


def _normalize_key(key: object, strict: bool) -> str:
    if strict:
        raise TypeError(f"key must be a string; got {key!r}")
    normalized = _normalize_value(key, None, strict, 1)
    return normalized if isinstance(normalized, str) else msgspec.json.encode(normalized).decode()


def _convert_object(value: Any, default: Callable[[Any], object] | None) -> object:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, date | time) and type(value).__module__ == "datetime":
        return value.isoformat()
    if is_dataclass(value):
        return get_field_values(value)
    if type(value).__module__ == "numpy" and (converted := _convert_numpy(value)) is not None:
        return converted
    if default is None:
        raise TypeError(f"type {type(value).__name__} is not JSON serializable")
    return default(value)


def _convert_numpy(value: Any) -> object:
    """Return a numeric, Boolean or datetime array or scalar as Python values, or None for any other."""
    if value.dtype.kind == "f" and value.dtype.itemsize < 8:
        return list(value) if value.ndim else _convert_float32(Decimal(str(value.astype("float32"))))
    if value.dtype.kind == "M":
        return value.astype("datetime64[us]").tolist()
    return value.tolist() if value.dtype.kind in "biuf" else None


def _convert_float32(number: Decimal) -> object:
    """Keep a float32's shortest digits (0.7, not 0.699999988079071), with an exponent outside 1e-6 to 1e13."""
    if not number.is_finite() or not number:
        return float(number)
    if not -6 <= number.adjusted() < 13:
        return msgspec.Raw(f"{number.normalize():e}")
    return float(number) if number.adjusted() >= 0 else msgspec.Raw(f"{number:f}")


# Keys


class JsonField(NamedTuple):
    attribute: str
    key: str
    required: bool = True


def json_key(key: str) -> Mapping[str, str]:
    """Return field metadata that sets the JSON key, as in `reason: str = field(metadata=json_key("why"))`."""
    return {"json_key": key}


def json_output[F: Callable[..., Any]](key: str) -> Callable[[F], F]:
    """Add a property to its dataclass's public JSON as `key`. It is not stored. Apply this below `@property`."""

    def mark_getter(getter: F) -> F:
        vars(getter)["json_key"] = key
        return getter

    return mark_getter


@cache
def list_json_fields(cls: Any) -> tuple[JsonField, ...]:
    """Return the attribute name and JSON key of each field of the dataclass `cls`."""
    return tuple(
        JsonField(
            field.name,
            field.metadata.get("json_key", field.name),
            required=field.default is MISSING and field.default_factory is MISSING,
        )
        for field in fields(cls)
    )


def get_field_values(instance: Any) -> dict[str, Any]:
    """Return a dataclass instance's field values by JSON key, without converting them."""
    return {field.key: getattr(instance, field.attribute) for field in list_json_fields(instance.__class__)}


@cache
def _list_public_fields(cls: Any) -> tuple[JsonField, ...]:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    outputs = [
        JsonField(name, key)
        for name, member in members.items()
        if isinstance(member, property) and (key := getattr(member.fget, "json_key", None))
    ]
    return *list_json_fields(cls), *outputs


# Public data: `--json`, the API and `to_dict()`


def to_jsonable(value: Any) -> Any:
    """Return `value` as public JSON data, using `to_dict()` where a class defines it. Messages become English text."""
    if type(value) in _SCALAR_TYPES:
        return value
    if isinstance(value, str | PathLike):
        return str(value)
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if is_dataclass(value):
        return fields_to_jsonable(value)
    if isinstance(value, Mapping):
        return {str(key): to_jsonable(child) for key, child in value.items()}
    if isinstance(value, list | tuple | Set):
        return [to_jsonable(child) for child in (sorted(value) if isinstance(value, Set) else value)]
    return value.isoformat() if isinstance(value, datetime) else value


def fields_to_jsonable(instance: Any) -> dict[str, Any]:
    """Return a dataclass instance's fields and `json_output` properties as public JSON data, for its `to_dict()`."""
    public_fields = _list_public_fields(instance.__class__)
    return {field.key: to_jsonable(getattr(instance, field.attribute)) for field in public_fields}


# Stored documents


def serialize(value: object) -> dict[str, Any]:
    """Return a versioned document from which `deserialize` rebuilds `value`. Messages remain translatable."""
    return {"format_version": FORMAT_VERSION, "data": _to_stored(value, use_to_dict=False)}


def deserialize(document: Any, expected_type: Any) -> Any:
    """Rebuild a value of `expected_type` from the output of `serialize`. Sequences become tuples.

    A missing key takes its field's default, and an unknown key is ignored.

    Raises:
        DocumentError: If the format version is not `FORMAT_VERSION`, or the data does not match `expected_type`.
    """
    version = document.get("format_version") if isinstance(document, dict) else None
    if version != FORMAT_VERSION:
        raise DocumentError(f"format_version must be {FORMAT_VERSION}; got {version!r}")
    try:
        return _build_converter(expected_type)(document["data"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DocumentError(f"data does not match {expected_type}: {error!r}") from error


def encode_outcome(outcome: object) -> str:
    """Return the result or error of a job or model task as a versioned document that holds its public keys."""
    return encode_json({"format_version": FORMAT_VERSION, "data": _to_stored(outcome, use_to_dict=True)}).decode()


def decode_outcome(text: str) -> Any:
    """Return the output of `encode_outcome` as dicts and lists, with translatable messages."""
    return deserialize(decode_json(text), Any)


def deserialize_error(details: Mapping[str, Any]) -> GoldsetError:
    """Rebuild an error from the `code`, `message`, `field` and `problems` of an outcome or an API response."""
    error_type = next((cls for cls in GoldsetError.__subclasses__() if cls.code == details["code"]), GoldsetError)
    return error_type(details["message"], field=details["field"], problems=details["problems"])


def serialize_message(value: object) -> Any:
    """Return a message as JSON data that can be translated later. Other values become a number or a string."""
    if not isinstance(value, Message):
        return value if isinstance(value, int | float) else str(value)
    values = {name: serialize_message(child) for name, child in value.values.items()}
    data = {"text": str(value), "template": value.template, "values": values}
    return data | {"plural": value.plural} if value.plural and value.has_parameter else data


def deserialize_message(data: Any) -> Any:
    """Rebuild a message from the output of `serialize_message`, with its parameters spelled in the current style."""
    if not isinstance(data, dict):
        return data
    message = str.__new__(Message, data["text"])
    message.template = data["template"]
    message.values = {name: deserialize_message(child) for name, child in data["values"].items()}
    return Message(message.template, message.values, data.get("plural")) if message.has_parameter else message


def _to_stored(value: Any, use_to_dict: bool) -> Any:
    if type(value) in _SCALAR_TYPES:
        return value
    if isinstance(value, Message):
        return {_MESSAGE_KEY: serialize_message(value)}
    if isinstance(value, GoldsetError):
        value = {"code": value.code, "message": value.message, "field": value.field, "problems": value.problems}
    elif use_to_dict and hasattr(value, "to_dict"):
        value = value.to_dict()
    elif is_dataclass(value):
        json_fields = (_list_public_fields if use_to_dict else list_json_fields)(value.__class__)
        return {field.key: _to_stored(getattr(value, field.attribute), use_to_dict) for field in json_fields}
    if isinstance(value, Mapping):
        return {_escape_key(key): _to_stored(child, use_to_dict) for key, child in value.items()}
    if isinstance(value, list | tuple | Set):
        return [_to_stored(child, use_to_dict) for child in (sorted(value) if isinstance(value, Set) else value)]
    return fspath(value) if isinstance(value, PathLike) else value


def _escape_key(key: object) -> object:
    return f"${key}" if isinstance(key, str) and key.startswith("$") else key


def _convert_untyped(data: Any) -> Any:
    if type(data) is list:
        return [_convert_untyped(child) for child in data]
    if type(data) is not dict:
        return data
    if _MESSAGE_KEY in data:
        return deserialize_message(data[_MESSAGE_KEY])
    return {key.removeprefix("$"): _convert_untyped(child) for key, child in data.items()}


@cache
def _build_converter(hint: Any) -> Callable[[Any], Any]:
    """Return a function that converts stored data to the type `hint`.

    `msgspec.convert` supports neither messages, renamed dataclass fields, nor unions of dataclasses.
    """
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin is Union:
        return _build_union_converter([member for member in arguments if member is not NoneType])
    if origin is datetime:
        return datetime.fromisoformat
    if origin in _SCALAR_SCHEMAS:
        return _convert_untyped
    if issubclass(origin, Enum):
        return lambda data: origin(data)
    if is_dataclass(origin):
        return lambda data: _convert_dataclass(origin, data)
    if issubclass(origin, Mapping):
        key_type, convert_value = arguments[0], _build_converter(arguments[1])
        return lambda data: {key_type(key.removeprefix("$")): convert_value(child) for key, child in data.items()}
    if origin is tuple and ... not in arguments:
        converters = [_build_converter(argument) for argument in arguments]
        return lambda data: tuple(convert(child) for convert, child in zip(converters, data, strict=True))
    if issubclass(origin, Collection):
        collection_type = list if origin is list else frozenset if issubclass(origin, Set) else tuple
        convert_element = _build_converter(arguments[0])
        return lambda data: collection_type(map(convert_element, data))
    raise TypeError(f"{hint} has no stored form")


def _build_union_converter(members: list[Any]) -> Callable[[Any], Any]:
    """Return a converter for a union.

    Among dataclasses, it selects the one with the most required keys, all present.
    """
    candidates = [
        ({field.key for field in list_json_fields(member) if field.required}, _build_converter(member))
        for member in members
        if isinstance(member, type) and hasattr(member, "__dataclass_fields__")
    ]
    candidates.sort(key=lambda candidate: -len(candidate[0]))
    other_converters = {_build_converter(member) for member in members if not is_dataclass(member)}
    if len(other_converters) > 1:
        raise TypeError(f"the stored forms of {members} cannot be distinguished")
    convert_other = next(iter(other_converters), None)

    def convert_union(data: Any) -> Any:
        if data is None:
            return None
        if type(data) is dict and _MESSAGE_KEY not in data:
            for required_keys, convert in candidates:
                if required_keys <= data.keys():
                    return convert(data)
        if convert_other is None:
            raise TypeError(f"expected one of {members}")
        return convert_other(data)

    return convert_union


def _convert_dataclass(cls: Any, data: Any) -> Any:
    converters = _list_field_converters(cls)
    return cls(**{attribute: convert(data[key]) for attribute, key, convert in converters if key in data})


@cache
def _list_field_converters(cls: Any) -> list[tuple[str, str, Callable[[Any], Any]]]:
    hints = get_type_hints(cls)
    return [(field.attribute, field.key, _build_converter(hints[field.attribute])) for field in list_json_fields(cls)]


# JSON Schema


class SchemaBuilder:
    """Builds the JSON Schema of what `to_jsonable` returns for a type.

    Schemas are inline, except that a recursive type refers to its entry in `components`.
    """

    def __init__(self) -> None:
        self.components: dict[str, dict[str, Any]] = {}
        self._ancestors: list[Any] = []

    def build_schema(self, hint: Any, type_arguments: Mapping[Any, Any] | None = None) -> dict[str, Any]:
        """Return the schema of `hint`. `type_arguments` gives the value of each type variable in it."""
        hint = (type_arguments or {}).get(hint, hint)
        if hint in _SCALAR_SCHEMAS:
            return dict(_SCALAR_SCHEMAS[hint])
        origin, arguments = get_origin(hint) or hint, get_args(hint)
        if origin is Annotated:  # `Annotated[dict[str, Any], T]` is a dict with the keys of T
            return self.build_schema(arguments[1])
        if origin is Union:
            return {"anyOf": [self.build_schema(member, type_arguments) for member in arguments]}
        if issubclass(origin, Enum):
            return {"type": "string", "enum": [member.value for member in origin]}
        if hasattr(origin, "to_dict") and is_typeddict(dict_type := get_type_hints(origin.to_dict)["return"]):
            return self.build_schema(dict_type) | {"title": origin.__name__}
        if is_dataclass(origin) or is_typeddict(origin):
            parameters = getattr(origin, "__parameters__", ())
            return self._build_object_schema(origin, dict(zip(parameters, arguments, strict=True)))
        if issubclass(origin, Mapping):
            return {"type": "object", "additionalProperties": self.build_schema(arguments[1], type_arguments)}
        if issubclass(origin, Collection):
            is_homogeneous = len(set(arguments) - {...}) == 1
            return {"type": "array", "items": self.build_schema(arguments[0], type_arguments) if is_homogeneous else {}}
        raise TypeError(f"{hint} has no JSON Schema")

    def _build_object_schema(self, cls: Any, type_arguments: Mapping[Any, Any]) -> dict[str, Any]:
        title = cls.__name__.lstrip("_") + "".join(f"Of{hint.__name__.title()}" for hint in type_arguments.values())
        if cls in self._ancestors:
            self.components.setdefault(title, {})
            return {"$ref": f"#/components/schemas/{title}"}
        hints = _get_public_hints(cls)
        self._ancestors.append(cls)
        properties = {key: self.build_schema(hint, type_arguments) for key, hint in hints.items()}
        self._ancestors.pop()
        required = [key for key in hints if key not in getattr(cls, "__optional_keys__", ())]
        schema = {"title": title, "type": "object", "properties": properties, "required": required}
        if self.components.get(title) == {}:
            self.components[title] = schema
        return schema


def _get_public_hints(cls: Any) -> dict[str, Any]:
    """Return the type of each public JSON key of a dataclass or TypedDict."""
    hints = get_type_hints(cls, include_extras=True)
    if is_typeddict(cls):
        return {key: get_args(hint)[0] if get_origin(hint) is NotRequired else hint for key, hint in hints.items()}
    return {
        key: hints[attribute] if attribute in hints else get_type_hints(getattr(cls, attribute).fget)["return"]
        for attribute, key, _ in _list_public_fields(cls)
    }
