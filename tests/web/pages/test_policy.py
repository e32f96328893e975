"""The policy pages."""

import io

import pytest

from goldset import paths

pytestmark = pytest.mark.sqlite

POLICY_URL = "/projects/ads/policy"


def confirm_import(owner, preview, status=200):
    form = preview.main.form
    return owner.post(form["action"], {field["name"]: field["value"] for field in form.select("input")}, status)


def test_policy_import_stores_only_what_was_previewed(workspace, team, visit):
    owner, filler = visit("owner"), "A long rule. " * 50
    for code, text in {"A-1": "No cures.", "B-1": f"{filler}Old. {filler}".strip(), "C-1": "Dropped."}.items():
        workspace.policy.write("ads", code, title="Title", text=text)
    file = (
        f"Read this.\n## a-1 Title\nNo <b> cures.\n## B-1 Title\n{filler}New. {filler}\n## D-1 Fresh\nAdded.".encode()
    )

    def upload_policy():
        return owner.post(f"{POLICY_URL}/import", {"file": (io.BytesIO(file), "p.md"), "retire_missing": "y"})

    preview = upload_policy()
    assert [mark.text.strip() for mark in preview.select("mark")] == ["<b>", "Old", "New", "Read this."]
    assert "Clauses to retire C-1 Title Dropped. New clauses D-1 Fresh Added." in preview.words
    assert workspace.policy.get("ads").version == 3

    workspace.policy.retire("ads", "A-1")
    new_preview = confirm_import(owner, preview, status=422)
    assert "nothing was stored" in new_preview.words
    assert "A-1 Comes back into effect" in new_preview.words
    assert "1 added, 2 changed, 0 unchanged, 1 retired" in confirm_import(owner, new_preview).words
    assert upload_policy().main.form is None


def test_policy_pages_import_edit_publish_and_reopen(workspace, team, visit):
    owner = visit("owner")
    assert "has no clause" in owner.post(f"{POLICY_URL}/import", {"file": (io.BytesIO(b"x"), "p.md")}, status=422).words
    file = io.BytesIO((paths.SEEDS / "policy.md").read_bytes()), "policy.md"
    assert "8 added" in confirm_import(owner, owner.post(f"{POLICY_URL}/import", {"file": file})).words
    assert (
        "already a clause" in owner.post(f"{POLICY_URL}/new", {"code": "body-1", "title": "t", "version": 0}, 422).words
    )
    workspace.imports.add("ads", [{"id": id, "text": f"advert {id}"} for id in ("a/1", "b")])
    for id in ("a/1", "b"):
        workspace.items.decide("ads", id, label="NG", rationale="A cure.", clauses=["HEALTH-1"])
    publish_form = owner.get("/projects/ads/items/item", id="a/1").select_one("form[action*='policy/examples']")
    owner.post(publish_form["action"], {"code": publish_form.select_one("[selected]")["value"]})

    clause_url = f"{POLICY_URL}/clauses/HEALTH-1"
    page = owner.post(f"{clause_url}/edit", {"title": "Cures", "text": "**None** at all.", "version": 1})
    assert "2 gold items rest on an earlier version" in page.words
    assert "Reopened 1 item" in owner.post(f"{clause_url}/reopen").words

    page = visit("first").get(clause_url)
    assert page.select_one(".prose strong").text == "None"
    assert "advert a/1 NG A cure." in page.words
    assert not page.main.select("form, table, a[href*=items]")
    assert "Retired clauses" in owner.get(owner.post(f"{clause_url}/retire") and POLICY_URL).words
