"""The clause rule and evidence spans on the command line."""

from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _import_clause_dispute(cli):
    cli("project", "create", "ads")
    for code in ("A-1", "B-1"):
        cli("policy", "write", "ads", code, "--title", "A clause")
    Path("ads.csv").write_text("id,text,annotator,label,clauses\na,It cures,x,NG,A-1\na,It cures,y,NG,B-1\n")
    cli("import", "ads", "ads.csv")


def test_project_rules_previews_and_changes_clause_rule(cli):
    assert cli("project", "rules", "ads", "--no-needs-same-clauses", "--dry-run", "--json")["moved"] == 1
    assert "Disputed clauses: A-1, B-1" in cli("item", "show", "ads", "a")

    cli("project", "rules", "ads", "--no-needs-same-clauses")

    assert "Unknown clauses: A-1, B-1" in cli("item", "show", "ads", "a")


def test_item_decide_locates_evidence_phrase(cli):
    cli("project", "set", "ads", "--needs-evidence")
    command = "item", "decide", "ads", "a", "--label", "NG", "--reason", "A cure.", "--clauses", "A-1", "--json"
    for options in ([], ["--evidence", "A-1=absent"], ["--evidence", "cures"]):
        assert cli(*command, *options, status=2)["error"]["field"] == "evidence"

    cli(*command, "--evidence", "A-1=cures")

    assert "Evidence for A-1, in text 3-8: cures" in cli("item", "show", "ads", "a")
