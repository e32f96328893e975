"""Generated requests to a running server cause no server error, and every response matches the OpenAPI document."""

import os
import subprocess
import sys

import pytest

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
SETTINGS = """
[parameters]
"path.project" = "ads"
"path.version" = "v1"
"query.wait" = 0
"""
# More examples find more: GOLDSET_TEST_EXAMPLES=100 pytest tests/api/test_schemathesis.py
EXAMPLE_COUNT = os.environ.get("GOLDSET_TEST_EXAMPLES", "3")


@pytest.mark.sqlite
def test_api_conforms_to_openapi_document(team, workspace, server, tmp_path):
    rows = [{"id": str(n), "text": f"t{n}", "gold": "NG" if n % 2 else "OK"} for n in range(6)]
    team.owner.imports.add("ads", [*rows, {"id": "open", "text": "open"}])
    team.owner.releases.create("ads", "v1")
    workspace.accounts.change("owner", is_admin=True)
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
    options = {
        "--header": f"Authorization: Bearer {team.owner.accounts.create_token()}",
        "--checks": CHECKS,
        "--phases": "fuzzing",
        "--seed": "1",
        "--max-examples": EXAMPLE_COUNT,
        "--suppress-health-check": "all",
        # These would lock the run out of the rest.
        "--exclude-operation-id-regex": "account_revoke_token|projects_archive|people_add",
    }
    arguments = [f"{name}={value}" for name, value in options.items()]

    process = subprocess.run(
        [*command, f"{server.url}/api/v1/openapi.json", *arguments], cwd=tmp_path, capture_output=True, text=True
    )

    assert process.returncode == 0, process.stdout + process.stderr
    assert team.owner.projects.get("ads").role == "owner"
