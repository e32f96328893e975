"""Snapshot entries for the OpenAPI document and the pages' URLs."""

import json
import re
import tempfile
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path

import goldset
from tests.support.serving import make_site

CONSTRAINTS = ("format", "default", "minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength")


@contextmanager
def open_site():
    with tempfile.TemporaryDirectory() as directory, goldset.open(Path(directory, "goldset.db")) as workspace:
        yield make_site(workspace)


def list_page_entries():
    """Yield each URL that can be bookmarked. Forms' targets and the scripts' heartbeat are internal."""
    with open_site() as site:
        for rule in site.url_map.iter_rules():
            if "GET" in rule.methods and not rule.rule.endswith("/pulse"):
                yield re.sub(r"<[^>]+>", "{}", rule.rule)


def list_openapi_entries():
    with open_site() as site:
        document = site.test_client().get("/api/v1/openapi.json").json
    for name, scheme in document["components"]["securitySchemes"].items():
        yield f"security {name} {scheme['type']} {scheme.get('scheme')}"
    for path, path_item in document["paths"].items():
        for method in path_item.keys() - {"parameters"}:
            prefix = f"{method.upper()} {path.removeprefix('/api/v1')}"
            yield f"{prefix} url {path}"
            for entry in list_operation_entries(document, path_item[method]):
                yield f"{prefix} {entry}"


def list_operation_entries(document, operation):
    yield from (f"{key} {operation[key]}" for key in ("operationId", "x-permission") if key in operation)
    yield from (f"tag {tag}" for tag in operation.get("tags", ()))
    for parameter in operation.get("parameters", ()):
        prefix = f"{parameter['in']} {parameter['name']}"
        yield prefix
        if not parameter.get("required"):
            yield f"{prefix} optional"
        yield from list_schema_entries(document, parameter["schema"], prefix, is_response=False)
    for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
        yield from list_schema_entries(document, content["schema"], f"request {media_type} $", is_response=False)
    for status, response in operation["responses"].items():
        yield f"response {status}"
        for media_type, content in resolve_reference(document, response).get("content", {}).items():
            yield f"response {status} {media_type}"
            if status not in ("422", "default") or operation["operationId"] == "projects_status":  # one error schema
                prefix = f"response {status} $"
                yield from list_schema_entries(document, content.get("schema", {}), prefix, is_response=True)


def resolve_reference(document, node):
    if "$ref" not in node:
        return node
    siblings = {key: value for key, value in node.items() if key != "$ref"}
    return reduce(getitem, node["$ref"].split("/")[1:], document) | siblings


def list_schema_entries(document, schema, path, *, is_response, ancestors=()):
    """Yield what a client relies on: each type and constraint, required response keys and optional request keys."""
    if not isinstance(schema, dict) or schema.get("$ref") in ancestors:
        return
    options = {"is_response": is_response, "ancestors": (*ancestors, schema["$ref"]) if "$ref" in schema else ancestors}
    schema = resolve_reference(document, schema)
    types = schema.get("type", [])
    yield from (f"{path} type {name}" for name in ([types] if isinstance(types, str) else types))
    yield from (f"{path} enum {json.dumps(value)}" for value in schema.get("enum", ()))
    yield from (f"{path} {key} {json.dumps(schema[key])}" for key in CONSTRAINTS if key in schema)
    for keyword in ("anyOf", "oneOf", "allOf"):
        for alternative in schema.get(keyword, ()):
            yield from list_schema_entries(document, alternative, path, **options)
    yield from list_schema_entries(document, schema.get("items"), f"{path}[]", **options)
    yield from list_schema_entries(document, schema.get("additionalProperties"), f"{path}{{}}", **options)
    for name, child in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        if (name in schema.get("required", ())) == is_response:
            yield f"{path}.{name} {'required' if is_response else 'optional'}"
        yield from list_schema_entries(document, child, f"{path}.{name}", **options)
