"""The Flask application of the JSON API. It accepts bearer tokens and no cookies, so it needs no CSRF check."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from flask import Flask, Response, current_app, request
from flask.json.provider import JSONProvider
from flask_smorest import Api

from goldset.api import annotation, errors, items, jobs, planning, projects, releases, runs
from goldset.api.operations import URL_PREFIX, schema_builder
from goldset.domain import limits
from goldset.domain.permissions import Permission
from goldset.errors import NotSignedInError
from goldset.i18n import msg
from goldset.request_context import g, requires
from goldset.serialization import decode_json, encode_json
from goldset.services.access import Actor
from goldset.workspace.root import Workspace

# In the order of the OpenAPI document's tags.
ROUTE_GROUPS = (
    projects.account_routes,
    annotation.agreement_routes,
    items.decision_routes,
    annotation.annotation_routes,
    items.import_routes,
    items.item_routes,
    jobs.job_routes,
    projects.member_routes,
    planning.planning_routes,
    projects.policy_routes,
    projects.project_routes,
    releases.release_routes,
    runs.run_routes,
)


_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
}


class _StrictJsonProvider(JSONProvider):
    """A JSON provider that rejects NaN, lone surrogates and unbounded nesting before a service receives them."""

    def dumps(self, obj: Any, **_: Any) -> str:
        return encode_json(obj).decode()

    def loads(self, s: str | bytes, **_: Any) -> Any:
        return decode_json(s)


def create_api(workspace: Workspace, hosts: Sequence[str], *, render_metrics: Callable[[], bytes]) -> Flask:
    """Create the API application.

    `hosts` lists the accepted `Host` headers, and `render_metrics` returns the body of `/metrics`.
    """
    app = Flask("goldset", static_folder=None)
    app.json = _StrictJsonProvider(app)
    app.url_map.merge_slashes = False
    app.config.update(
        API_TITLE="goldset",
        API_VERSION=version("goldset"),
        OPENAPI_VERSION="3.1.0",
        TRUSTED_HOSTS=hosts,
        MAX_CONTENT_LENGTH=limits.UPLOAD_BYTES + 100_000,
        PROVIDE_AUTOMATIC_OPTIONS=False,
    )
    app.extensions["workspace"] = workspace
    app.extensions["authenticate"] = _authenticate_token
    api = _register_blueprints(app)
    errors.register_error_handlers(app)
    app.after_request(_add_security_headers)

    @app.get(f"{URL_PREFIX}/openapi.json")
    @requires(Permission.PUBLIC)
    def get_openapi_document() -> Any:
        return api.spec.to_dict()

    @app.get("/metrics")
    @requires(Permission.ADMIN)
    def get_metrics() -> Response:
        return Response(render_metrics(), content_type="text/plain; version=0.0.4; charset=utf-8")

    return app


def _authenticate_token() -> Actor:
    """Return the user of the request's bearer token, and make `g.workspace` act as that user."""
    root_workspace: Workspace = current_app.extensions["workspace"]
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    g.current_user = root_workspace.accounts.identify("token", token.strip()) if scheme.lower() == "bearer" else None
    if g.current_user is None:
        raise NotSignedInError(msg("Send a valid API token, as in 'Authorization: Bearer TOKEN'."))
    g.workspace = root_workspace.acting_as(g.current_user)
    return g.current_user


def _register_blueprints(app: Flask) -> Api:
    """Register the routes on `app`, and return the `Api` that holds their OpenAPI document."""
    api = Api(app, spec_kwargs={"security": [{"token": []}]})
    api.spec.components.security_scheme("token", {"type": "http", "scheme": "bearer"})
    for unused_name in ("Error", "PaginationMetadata"):  # flask-smorest's own schemas
        api.spec.components.schemas.pop(unused_name, None)
    content = {"application/json": {"schema": schema_builder.build_schema(errors.ErrorResponse)}}
    for name in ("DEFAULT_ERROR", "UNPROCESSABLE_CONTENT"):
        api.spec.components.response(name, {"description": "An error.", "content": content}, lazy=True)
    for route_group in ROUTE_GROUPS:
        api.register_blueprint(route_group.blueprint)
    for name, schema in schema_builder.components.items():
        api.spec.components.schema(name, schema)
    return api


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    return response
