"""Real responses match the OpenAPI document, and have no key that it omits."""

from pathlib import Path

import jsonschema_rs
import pytest

pytestmark = pytest.mark.sqlite

BACKUP_PATH = Path(__file__).parents[1] / "stored" / "0001-full" / "goldset.backup"


def list_response_schemas(document):
    for path, path_item in document["paths"].items():
        for method, operation in path_item.items():
            for status, response in ({} if method == "parameters" else operation["responses"]).items():
                if status.startswith("2") and (content := response.get("content", {}).get("application/json")):
                    yield method.upper(), path, content["schema"]


def make_strict_schema(schema):
    if isinstance(schema, list):
        return [make_strict_schema(child) for child in schema]
    if not isinstance(schema, dict):
        return schema
    strict_schema = {key: make_strict_schema(child) for key, child in schema.items()}
    return {"additionalProperties": False} | strict_schema if "properties" in schema else strict_schema


def list_violations(document, schema, body):
    validator = jsonschema_rs.Draft202012Validator(make_strict_schema(schema | {"components": document["components"]}))
    return [f"{error.instance_path}: {error.message:.200}" for error in validator.iter_errors(body)]


@pytest.fixture
def document(site):
    return site.test_client().get("/api/v1/openapi.json").json


def test_response_schemas_are_not_opaque(document):
    for method, path, schema in list_response_schemas(document):
        row_schema = schema.get("properties", {}).get("rows", {}).get("items", schema)
        assert row_schema.get("properties") or row_schema.get("additionalProperties"), f"{method} {path}"


def test_get_responses_match_their_schemas(workspace, api, document):
    workspace.upkeep.restore(BACKUP_PATH)
    routes = {path: schema for method, path, schema in list_response_schemas(document) if method == "GET"}
    violations, validated_paths = [], set()
    for user_name in ("owner", "engineer"):
        client, user_workspace = api(user_name).client, workspace.acting_as(user_name)
        for project_name in ("ads", "shop", "rating", "relevance", "pairwise"):
            version = user_workspace.releases.list(project_name)[0].version
            clauses = user_workspace.policy.get(project_name).clauses
            for path, schema in routes.items():
                rows = user_workspace.jobs.list(project_name).rows if "/jobs/" in path else None
                rows = user_workspace.runs.list(project_name) if "/runs/" in path else rows
                values = {"project": project_name, "version": version, "id": rows[0].id if rows else 0}
                url = path.format(**values, code=clauses[0].code if clauses else "none")
                url += {"item": "?id=doomed", "diff": "?to=v1"}.get(path.rpartition("/")[2], "")
                if (response := client.get(url)).status_code == 200:
                    validated_paths.add(path)
                    violations += [f"{url} {text}" for text in list_violations(document, schema, response.json)]

    assert violations == []
    assert validated_paths == routes.keys()


def test_started_audit_matches_its_schema(team, api, document):
    rows = [{"id": str(index), "text": f"Text {index}", "label": "OK"} for index in range(100)]
    batch = team.owner.imports.add("ads", rows, silver=True).batch
    schemas = {(method, path): schema for method, path, schema in list_response_schemas(document)}

    body = api("owner")("POST", "audits", json={"batch": batch})

    assert list_violations(document, schemas["POST", "/api/v1/projects/{project}/audits"], body) == []
