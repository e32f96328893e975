"""Reads values from JSON data of unknown structure."""

from typing import Any


def get_nested_value(value: Any, *path: str | int) -> Any:
    """Return the value at `path`, a sequence of keys and indexes, or None if `value` has no such path."""
    for step in path:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        else:
            value = value[step] if isinstance(value, list) and step < len(value) else None
    return value
