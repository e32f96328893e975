"""The server's account list."""

import pytest

pytestmark = pytest.mark.sqlite


def test_admin_deactivates_account(workspace, team, visit):
    workspace.accounts.change("owner", is_admin=True)
    user = visit("first")

    visit("owner").post("/admin/", {"name": "first", "active": "no"})

    assert user.get("/projects/ads/").url.startswith("/sign-in")
    assert "Deactivated this account." in visit("owner").get("/admin/log").words
    assert visit("owner").post("/admin/", {"name": "owner", "is_admin": "no"}).select(".notice.error")
    assert [account.name for account in workspace.accounts.list() if account.is_admin] == ["owner"]
