"""Renders the body of `python.md` from the public API's signatures and docstrings."""

import inspect
import tempfile
import textwrap
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Unpack, get_args, get_origin

import goldset
from goldset.workspace.namespace import Namespace


def render_reference() -> str:
    """Return the Markdown for every exported name, and for every area of the workspace."""
    exports = {name: getattr(goldset, name) for name in goldset.__all__}
    blocks = ["\n## Functions"]
    blocks += [
        render_function(f"goldset.{name}", value) for name, value in exports.items() if inspect.isfunction(value)
    ]
    blocks += ["## Result and error types", "\n".join(iter_type_rows(exports))]
    with tempfile.TemporaryDirectory() as directory, goldset.open(Path(directory, "goldset.db")) as workspace:
        for area_name, area in iter_public_members(workspace):
            if isinstance(area, Namespace):
                blocks += [f"## workspace.{area_name}", inspect.getdoc(area) or ""]
                blocks += [render_function(f"{area_name}.{name}", method) for name, method in iter_public_members(area)]
    return "\n\n".join(blocks) + "\n\n"


def render_function(name: str, function: Callable[..., Any]) -> str:
    """Return a heading, the signature without types, and the docstring."""
    signature = f"{name}({', '.join(iter_parameters(function))})"
    lines = textwrap.wrap(signature, 116, subsequent_indent="    ", break_long_words=False)
    return "\n".join([f"### {name}", "", "```text", *lines, "```", "", inspect.getdoc(function) or ""]).rstrip()


def iter_parameters(function: Callable[..., Any]) -> Iterator[str]:
    """Yield each parameter as it is written in a call. An unpacked TypedDict is expanded into its keys."""
    has_keyword_marker = False
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD) and not has_keyword_marker:
            has_keyword_marker = True
            yield "*"
        if get_origin(parameter.annotation) is Unpack:
            [options] = get_args(parameter.annotation)
            yield from (f"{key}=..." for key in get_annotations(options, format=Format.STRING))
        elif parameter.default is parameter.empty:
            yield str(parameter.replace(annotation=parameter.empty))
        else:
            is_literal = type(parameter.default) in (bool, int, float, str, tuple, type(None))
            yield f"{parameter.name}={repr(parameter.default) if is_literal else '...'}"


def iter_type_rows(exports: dict[str, Any]) -> Iterator[str]:
    yield "| Type | Description |\n|---|---|"
    for name, value in exports.items():
        if inspect.isclass(value):
            yield f"| `goldset.{name}` | {(inspect.getdoc(value) or '').splitlines()[0]} |"


def iter_public_members(instance: object) -> Iterator[tuple[str, Any]]:
    return ((name, getattr(instance, name)) for name in dir(type(instance)) if not name.startswith("_"))
