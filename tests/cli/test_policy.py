"""The policy commands."""

import pytest

from goldset import paths

pytestmark = pytest.mark.sqlite


def test_policy_commands_import_edit_reopen_and_retire(cli):
    cli("project", "create", "ads")
    assert len(cli("policy", "import", "ads", paths.SEEDS / "policy.md", "--json")["added"]) == 8
    assert "8 unchanged" in cli("policy", "import", "ads", paths.SEEDS / "policy.md")
    cli("import", "ads", paths.SEEDS / "items.csv", "--fields", "headline,description")
    cli("import", "ads", paths.SEEDS / "votes.csv")

    assert "goldset policy affected ads HEALTH-1" in cli("policy", "write", "ads", "HEALTH-1", "--text", "No cures.")

    new, old = (version["clause"] for version in cli("policy", "show", "ads", "HEALTH-1", "--json")["versions"])
    assert new == {**old, "text": "No cures.", "version": 2}
    ids = [item["id"] for item in cli("policy", "affected", "ads", "HEALTH-1", "--json")["items"]]
    assert "ad-001" in ids
    assert cli("policy", "publish", "ads", "HEALTH-1", "ad-001", "--json", status=2)["error"]["code"] == "conflict"
    assert cli("policy", "reopen", "ads", "HEALTH-1", "--json") == {"reopened": len(ids)}
    cli("policy", "retire", "ads", "HEALTH-1")
    assert "HEALTH-1" not in cli("policy", "list", "ads")
