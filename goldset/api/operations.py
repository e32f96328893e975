"""Declares a route's permission, request fields and response type, for both Flask and the OpenAPI document."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, NoReturn

from flask import Request, Response, abort, current_app
from flask_smorest import Blueprint
from marshmallow import RAISE, Schema, ValidationError
from marshmallow.fields import List
from webargs.core import missing
from webargs.flaskparser import FlaskParser
from werkzeug.datastructures import CombinedMultiDict, MultiDict

from goldset.api.errors import make_validation_error
from goldset.api.fields import Field
from goldset.domain.permissions import Permission
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.request_context import requires
from goldset.serialization import SchemaBuilder, to_jsonable

URL_PREFIX = "/api/v1"
_MAX_JSON_BYTES = 20_000_000
_BINARY_BODY_SPEC = {
    "requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
}

Fields = Mapping[str, Field]

schema_builder = SchemaBuilder()


class _StrictParser(FlaskParser):
    """A parser that rejects unknown names in every location, so that a mistyped option cannot take its default."""

    DEFAULT_UNKNOWN_BY_LOCATION = dict.fromkeys(("json", "query", "files"), RAISE)

    def load_json(self, req: Request, schema: Schema) -> Any:
        if (req.content_length or 0) > _MAX_JSON_BYTES:
            abort(413)
        return req.get_json() if req.get_data() else missing

    def load_files(self, req: Request, schema: Schema) -> Any:
        return self._load_parameters(CombinedMultiDict([req.files, req.form]), schema)

    def load_querystring(self, req: Request, schema: Schema) -> Any:
        return self._load_parameters(req.args, schema)

    def _load_parameters(self, parameters: MultiDict[str, Any], schema: Schema) -> Any:
        """Reject a repeated single-value parameter, of which webargs would silently keep the first value."""
        for name, field in schema.fields.items():
            parameter_name = field.data_key or name
            count = len(parameters.getlist(parameter_name))
            if count > 1 and not isinstance(field, List):
                message = msg("{name} must be given once; got it {count} times.", name=parameter_name, count=count)
                raise InvalidInputError(message, field=parameter_name)
        return self._makeproxy(parameters, schema)

    def handle_error(self, error: ValidationError, *_: Any, **__: Any) -> NoReturn:
        raise make_validation_error(next(iter(error.messages_dict.values())))


class _StrictBlueprint(Blueprint):  # type: ignore[misc]
    ARGUMENTS_PARSER = _StrictParser()


class RouteGroup:
    """A blueprint and an OpenAPI tag, with a route decorator for each HTTP method."""

    def __init__(self, name: str, description: str, prefix: str = "/projects/<project>") -> None:
        self.blueprint = _StrictBlueprint(name, __name__, url_prefix=URL_PREFIX + prefix, description=description)
        self.get, self.post, self.put, self.patch, self.delete = (
            _RouteDecorator(self.blueprint, method) for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
        )


class _RouteDecorator:
    def __init__(self, blueprint: _StrictBlueprint, method: str) -> None:
        self.blueprint, self.method = blueprint, method

    def __call__[View: Callable[..., Any]](
        self,
        rule: str,
        permission: Permission,
        response_type: Any = None,
        *,
        operation_id: str,
        status: int = 200,
        checked_by_service: bool = False,
        query: Fields | None = None,
        json: Fields | None = None,
        form: Fields | None = None,
        has_binary_body: bool = False,
    ) -> Callable[[View], View]:
        """Return a decorator that registers a view. The permission is checked before the request is parsed.

        Args:
            response_type: The type of the view's result: `bytes` for a file, or None for an empty 204 response.
            operation_id: The route's public name in the OpenAPI document. Generated clients depend on it.
            checked_by_service: See `requires`.
            query: The query parameters. The view receives these, and the fields of `json` and `form`, as keywords.
            has_binary_body: The view reads the request body itself, as a file.
        """

        def register_view(view: View) -> View:
            operation = _with_json_response(view, status)
            schema_name = operation_id.title().replace("_", "")
            # A route with a body checks its query too, so that an option in the wrong location is not ignored.
            fields_by_location = {"query": query or ({} if json or form else None), "json": json, "files": form}
            for location, fields in fields_by_location.items():
                if fields is not None:
                    schema = Schema.from_dict(dict(fields), name=schema_name)()
                    is_required = any(field.required for field in fields.values())
                    parse = self.blueprint.arguments(schema, location=location, required=is_required, as_kwargs=True)
                    operation = parse(operation)
            spec = {
                "operationId": operation_id,
                "x-permission": permission.value,
                "responses": _build_response_specs(response_type, status),
                **(_BINARY_BODY_SPEC if has_binary_body else {}),
            }
            operation = self.blueprint.doc(**spec)(operation)
            operation = requires(permission, checked_by_service=checked_by_service)(operation)
            self.blueprint.route(rule, methods=[self.method])(operation)
            return view

        return register_view


def _with_json_response(view: Callable[..., Any], status: int) -> Callable[..., Response]:
    """Wrap `view` so that its result becomes a JSON response with `status`, or 204 if the result is None."""

    @wraps(view)
    def call_view(**arguments: Any) -> Response:
        result = view(**arguments)
        if result is None:
            return Response(status=204)
        if isinstance(result, Response):
            return result
        return Response(current_app.json.dumps(to_jsonable(result)), status, mimetype="application/json")

    return call_view


def _build_response_specs(response_type: Any, status: int) -> dict[int, Any]:
    """Return the OpenAPI responses of a route, by status. An optional `response_type` adds 204."""
    no_content = {204: {"description": "No content."}}
    if response_type is None:
        return no_content
    if response_type is bytes:
        return {status: {"description": "The file.", "content": {"*/*": {}}}}
    schema = schema_builder.build_schema(response_type)
    is_optional = {"type": "null"} in schema.get("anyOf", ())
    content = {"application/json": {"schema": schema["anyOf"][0] if is_optional else schema}}
    return {status: {"description": "The result.", "content": content}, **(no_content if is_optional else {})}
