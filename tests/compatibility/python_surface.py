"""Snapshot entries for the Python API: functions, areas, methods, parameters and result attributes."""

import ast
import inspect
import sys
import tempfile
from annotationlib import Format, get_annotations
from dataclasses import is_dataclass
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from typing import TypeAliasType, TypeVar, Unpack, get_args, get_origin, is_typeddict

import goldset
from goldset.workspace.namespace import Namespace

ERROR_ATTRIBUTES = {"code", "message", "field", "problems", "to_dict"}
INTERNAL_ATTRIBUTES = {"blocks", "database", "to_item_id()"}


def list_python_entries():
    for name in goldset.__all__:
        yield f"goldset.{name}"
        if inspect.isfunction(function := getattr(goldset, name)):
            yield from list_function_entries(f"goldset.{name}", function)
    yield from (f"goldset.GoldsetError.{name}" for name in dir(goldset.GoldsetError("")) if name in ERROR_ATTRIBUTES)
    with tempfile.TemporaryDirectory() as directory, goldset.open(Path(directory, "goldset.db")) as workspace:
        for name in list_public_names(type(workspace)):
            yield f"workspace.{name}"
            if isinstance(member := getattr(workspace, name), Namespace):
                for method_name in list_public_names(type(member)):
                    yield from list_function_entries(f"{name}.{method_name}", getattr(member, method_name))
            else:
                yield from list_function_entries(f"workspace.{name}", member)


def list_public_names(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


def get_parameters(function):
    return list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values())


def list_function_entries(name, function):
    yield f"{name}()"
    hints = get_hints(inspect.unwrap(function))
    for index, parameter in enumerate(get_parameters(function)):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from (f"{name}({keyword}=)" for keyword in list_variadic_keywords(name, hints[parameter.name]))
        elif parameter.kind is parameter.VAR_POSITIONAL:
            yield f"{name}(*)"
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            yield f"{name}(#{index})"
        else:
            yield f"{name}({parameter.name}=)"
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                yield f"{name}({parameter.name}=) position {index}"
            if parameter.default is not parameter.empty:
                yield f"{name}({parameter.name}=) optional"
            if isinstance(parameter.default, int | float | str):
                yield f"{name}({parameter.name}=) default {parameter.default}"
    yield from list_attribute_entries(f"{name}()", hints.get("return"))


def list_variadic_keywords(name, hint):
    assert get_origin(hint) is Unpack, f"Declare the keywords of {name} with Unpack and a TypedDict."
    return get_annotations(get_args(hint)[0], format=Format.STRING)


def list_attribute_entries(path, hint, ancestors=(), type_arguments=None):
    """Yield the path of each attribute that can be reached from a value of type `hint`. No class is named."""
    if isinstance(hint, TypeVar):
        hint = (type_arguments or {}).get(hint)
    if isinstance(hint, TypeAliasType):
        hint = hint.__value__
    origin = get_origin(hint) or hint
    if isinstance(origin, type) and issubclass(origin, Enum):
        return
    if not (is_dataclass(origin) or is_typeddict(origin) or hasattr(origin, "__match_args__")):
        for argument in get_args(hint):
            yield from list_attribute_entries(path, argument, ancestors, type_arguments)
    elif origin not in ancestors:
        type_arguments = dict(zip(getattr(origin, "__type_params__", ()), get_args(hint), strict=False))
        for name, attribute_hint in get_attribute_hints(origin).items():
            yield f"{path}.{name}"
            yield from list_attribute_entries(f"{path}.{name}", attribute_hint, (*ancestors, origin), type_arguments)


@cache
def get_attribute_hints(result_type):
    """Return the type of each field and property, and None for each conversion method such as `to_frame`."""
    hints = {name: hint for base in reversed(result_type.__mro__) for name, hint in get_hints(base).items()}
    for name in list_public_names(result_type):
        member = inspect.getattr_static(result_type, name)
        if isinstance(member, property | cached_property):
            hints[name] = None
        elif name.startswith("to_") or name.endswith("_frame"):
            hints[f"{name}()"] = None
    return {name: hint for name, hint in hints.items() if name[0] != "_" and name not in INTERNAL_ATTRIBUTES}


def get_hints(owner):
    """Like `typing.get_type_hints`, and also resolves the names that are imported under `TYPE_CHECKING`."""
    if not owner.__module__.startswith("goldset"):
        return {}
    type_parameters = {parameter.__name__: parameter for parameter in owner.__type_params__}
    return {
        name: eval(source, get_namespace(owner.__module__), type_parameters)
        for name, source in get_annotations(owner, format=Format.STRING).items()
    }


@cache
def get_namespace(module_name):
    module = sys.modules[module_name]
    namespace = {name: getattr(module, name) for name in list(vars(module))}
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING":
            exec(ast.unparse(statement.body), namespace)
    return namespace
