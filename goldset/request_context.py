"""Request state and the permission check, shared by the pages and the JSON API.

Import Flask's `g` from here, so that mypy checks each use of its attributes.
"""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, Protocol, cast

import flask

from goldset.domain.permissions import SERVER_PERMISSIONS, Permission
from goldset.services.access import Actor, Project, require_admin

if TYPE_CHECKING:
    from goldset.workspace.root import Workspace


class RequestState(Protocol):
    current_user: Actor | None  # None if nobody is signed in
    workspace: Workspace  # acts as `current_user`
    project: Project  # the project in the URL, unless the route is `checked_by_service`
    permission: Permission  # the permission that the route declares


g = cast(RequestState, flask.g)


def requires[**P, R](
    permission: Permission, *, checked_by_service: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that checks `permission` before a view runs, and then the CSRF token of a page's form.

    The application's `authenticate` extension returns the request's user, or raises `NotSignedInError`.

    Args:
        checked_by_service: The view makes one call to a service that checks the same permission on the project. The
            decorator then neither loads the project nor sets `g.project`, so that it is not read twice.
    """

    def decorate_view(view: Callable[P, R]) -> Callable[P, R]:
        @wraps(view)
        def call_view(*args: P.args, **kwargs: P.kwargs) -> R:
            _check_permission(permission, None if checked_by_service else kwargs.get("project"))
            _check_csrf_token()
            return view(*args, **kwargs)

        vars(call_view)["permission"] = permission
        return call_view

    return decorate_view


def _check_permission(permission: Permission, project_name: Any) -> None:
    g.permission = permission
    if permission is Permission.PUBLIC:
        return
    user = flask.current_app.extensions["authenticate"]()
    if permission is Permission.ADMIN:
        require_admin(user)
    if permission not in SERVER_PERMISSIONS and project_name is not None:
        g.project = g.workspace.projects.get(project_name)
        g.project.require_permission(permission)


def _check_csrf_token() -> None:
    """Check the token of a state-changing request. The API accepts no cookies, so it has no `csrf` extension."""
    csrf = flask.current_app.extensions.get("csrf")
    if csrf is not None and flask.request.method not in ("GET", "HEAD"):
        csrf.protect()


def get_current_user() -> Actor:
    """Return the signed-in user, in a route that requires one."""
    assert g.current_user is not None, "the route's permission must require a signed-in user"
    return g.current_user


def find_current_user() -> Actor | None:
    """Return the signed-in user, or None, also if the request failed before authentication."""
    try:
        return g.current_user
    except AttributeError:
        return None


def find_project() -> Project | None:
    """Return the request's project, or None if none was loaded."""
    try:
        return g.project
    except AttributeError:
        return None
