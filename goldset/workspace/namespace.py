"""The base class of the workspace's namespaces, and the decorators that bind a service as a method."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import update_wrapper
from typing import Concatenate

from sqlalchemy import Connection

from goldset.db.connection import Database
from goldset.domain.arguments import validate_arguments
from goldset.services.access import Actor


class Namespace:
    """A group of workspace methods, whose arguments are validated against their annotations.

    A bound method has its service's signature and docstring.
    """

    def __init_subclass__(cls) -> None:
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and not name.startswith("_"):
                setattr(cls, name, validate_arguments(method))

    def __init__(self, database: Database, actor: Actor) -> None:
        self.database = database
        self.actor = actor


def with_read_transaction[**P, R](
    service: Callable[Concatenate[Connection, Actor, P], R],
) -> Callable[Concatenate[Namespace, P], R]:
    """Return a method that calls `service` in a read transaction, as the workspace's actor."""
    return _bind_service(service, is_write=False)


def with_write_transaction[**P, R](
    service: Callable[Concatenate[Connection, Actor, P], R],
) -> Callable[Concatenate[Namespace, P], R]:
    """Return a method that calls `service` in a write transaction, as the workspace's actor."""
    return _bind_service(service, is_write=True)


def with_database[**P, R](
    service: Callable[Concatenate[Database, Actor, P], R],
) -> Callable[Concatenate[Namespace, P], R]:
    """Return a method that calls `service`, which opens its own transactions, as the workspace's actor."""

    def call_service(namespace: Namespace, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return service(namespace.database, namespace.actor, *args, **kwargs)

    return _copy_signature(service, call_service)


def _bind_service[**P, R](
    service: Callable[Concatenate[Connection, Actor, P], R], is_write: bool
) -> Callable[Concatenate[Namespace, P], R]:
    def call_service(namespace: Namespace, /, *args: P.args, **kwargs: P.kwargs) -> R:
        with namespace.database.write() if is_write else namespace.database.read() as connection:
            return service(connection, namespace.actor, *args, **kwargs)

    return _copy_signature(service, call_service)


def _copy_signature[F: Callable[..., object]](service: Callable[..., object], method: F) -> F:
    """Give `method` the docstring and signature of `service`, with `self` in place of the first two parameters."""
    update_wrapper(method, service)
    signature = inspect.signature(service, annotation_format=Format.FORWARDREF)
    parameters = [
        inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY),
        *list(signature.parameters.values())[2:],
    ]
    method.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return method
