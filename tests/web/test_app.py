"""Route declarations, security headers and the demo sign-in."""

import pytest

from goldset.web.app import enable_demo_sign_in


@pytest.mark.sqlite
def test_routes_all_declare_permission(app):
    enable_demo_sign_in(app)
    assert [name for name, view in app.view_functions.items() if not hasattr(view, "permission")] == ["static"]


@pytest.mark.sqlite
def test_app_sets_csp_and_rejects_unknown_host(app):
    assert "default-src 'self'" in app.test_client().get("/sign-in").headers["Content-Security-Policy"]
    response = app.test_client().get("/sign-in", headers={"Host": "elsewhere.invalid"})
    assert (response.status_code, "GOLDSET_URL" in response.text) == (400, True)


@pytest.mark.sqlite
def test_demo_sign_in_exists_only_when_enabled(demo, app, visit):
    assert "demo.switch_user" not in app.view_functions
    enable_demo_sign_in(app)
    anonymous_user = visit(None)

    assert "133 of 270 items are gold" in anonymous_user.get("/").words
    anonymous_user.client.environ_base["HTTP_X_CSRFTOKEN"] = anonymous_user.get("/").select_one("[name=csrf_token]")[
        "value"
    ]
    assert "waiting for you" in anonymous_user.post("/demo/switch", {"name": "demo-annotator-1"}).words
    anonymous_user.get("/projects/demo/items/", status=403)
