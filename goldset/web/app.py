"""The Flask application factory, with its error handlers, navigation menu and demo sign-in."""

import hashlib
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from flask import Blueprint, Flask, Response, current_app, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError, CSRFProtect
from werkzeug.exceptions import HTTPException, SecurityError

from goldset import paths, rendering
from goldset.domain import limits
from goldset.domain.permissions import Permission
from goldset.errors import GoldsetError, NotFoundError, NotSignedInError
from goldset.i18n import LANGUAGES, current_language, msg
from goldset.request_context import find_current_user, find_project, g, requires
from goldset.services.access import Actor, Project
from goldset.web import context
from goldset.web.context import get_referrer_path
from goldset.web.pages import (
    accounts,
    admin,
    annotation,
    imports,
    items,
    jobs,
    judges,
    overlap,
    plans,
    policy,
    projects,
    quality,
    releases,
    runs,
    settings,
)
from goldset.workspace.demo import MEMBER_ROLES, OWNER, PROJECT
from goldset.workspace.root import Workspace

BLUEPRINTS = (
    accounts.account_blueprint,
    admin.admin_blueprint,
    quality.agreement_blueprint,
    plans.audits_blueprint,
    accounts.auth_blueprint,
    overlap.contamination_blueprint,
    annotation.blueprint,
    overlap.duplicates_blueprint,
    admin.endpoints_blueprint,
    projects.projects_blueprint,
    items.images_blueprint,
    imports.blueprint,
    items.items_blueprint,
    jobs.blueprint,
    judges.blueprint,
    projects.log_blueprint,
    projects.members_blueprint,
    plans.plans_blueprint,
    policy.blueprint,
    projects.overview_blueprint,
    quality.quality_blueprint,
    items.disputes_blueprint,
    releases.blueprint,
    runs.blueprint,
    settings.blueprint,
    accounts.sso_blueprint,
    admin.maintenance_blueprint,
)


_ERROR_TITLES = {
    403: msg("Access denied"),
    404: msg("Not found"),
    500: msg("Server error"),
    503: msg("Service unavailable"),
}
_HTTP_ERROR_MESSAGES = {
    404: msg("There is no page at this URL."),
    413: msg(
        "This is over the limit of {limit} MB for an upload. The command line has no limit.",
        limit=limits.UPLOAD_BYTES // 1_000_000,
    ),
    500: msg("goldset raised an unexpected error. The server log has the details."),
}


def register_error_handlers(app: Flask) -> None:
    app.register_error_handler(GoldsetError, _render_error)
    app.register_error_handler(HTTPException, _render_http_error)
    app.register_error_handler(SecurityError, _reject_unknown_host)


def _render_error(error: GoldsetError) -> ResponseReturnValue:
    """Return `error` as JSON if the client prefers it, else as an error page or a redirect to the sign-in page."""
    if request.accept_mimetypes.best == "application/json":
        return error.to_dict(), error.status
    if isinstance(error, NotSignedInError):
        current_url = request.script_root + request.full_path.rstrip("?")
        return redirect(
            url_for("auth.sign_in", next=current_url if request.method == "GET" else get_referrer_path("/")), 303
        )
    title = _ERROR_TITLES.get(error.status, msg("The request failed"))
    back_url = get_referrer_path("") if request.method == "POST" else ""
    if error.status >= 500 and find_project():
        del g.project
    return render_template("errors/error.html", title=title, error=error, back_url=back_url), error.status


def _render_http_error(exception: HTTPException) -> ResponseReturnValue:
    status = exception.code or 500
    if isinstance(exception, CSRFError):
        error = GoldsetError(msg("This page is out of date. Reload it, and try again."))
        error.code = "stale_form"
    else:
        error = GoldsetError(_HTTP_ERROR_MESSAGES.get(status, msg("The server could not process this request.")))
    error.status = status
    return _render_error(error)


def _reject_unknown_host(_: SecurityError) -> ResponseReturnValue:
    message = "The Host header is not trusted. Start goldset with GOLDSET_URL set to the URL that users open.\n"
    return Response(message, 400, mimetype="text/plain")


# Link text by endpoint, for each group. A link is current on every page of its blueprint.
_PROJECT_MENU: dict[str, dict[str, str]] = {
    "": {
        "overview.show_overview": msg("Overview"),
        "annotation.show_next_item": msg("Annotate"),
        "disputes.show_dispute": msg("Disputes"),
        "policy.show_policy": msg("Policy"),
    },
    msg("Build the set"): {
        "items.list_items": msg("Items"),
        "imports.upload_items": msg("Import"),
        "plans.show_plan": msg("Plan"),
        "audits.list_batches": msg("Silver audits"),
        "duplicates.list_duplicates": msg("Duplicates"),
        "agreement.show_agreement": msg("Agreement"),
        "quality.show_quality": msg("Annotator quality"),
    },
    msg("Use the set"): {
        "releases.list_releases": msg("Releases"),
        "runs.list_runs": msg("Runs"),
        "judges.list_tasks": msg("Language models"),
        "contamination.list_scans": msg("Contamination"),
    },
    msg("Manage"): {
        "members.list_members": msg("Members"),
        "settings.show_settings": msg("Settings"),
        "log.show_project_log": msg("Log"),
        "jobs.list_jobs": msg("Jobs"),
    },
}
_SERVER_MENU: dict[str, dict[str, str]] = {
    "": {"projects.list_projects": msg("Projects"), "account.show_account": msg("Your account")},
    msg("Server"): {
        "admin.list_accounts": msg("Accounts"),
        "endpoints.list_endpoints": msg("Model endpoints"),
        "maintenance.show_maintenance": msg("Backups and erasure"),
    },
}


@dataclass(frozen=True)
class MenuLink:
    caption: str
    url: str
    is_current: bool


@dataclass(frozen=True)
class MenuGroup:
    caption: str
    links: list[MenuLink]


def build_menu(app: Flask, current_user: Actor, project: Project | None) -> list[MenuGroup]:
    """Return the menu for `project` (or the server, if None), with the links that `current_user` may open."""

    def is_permitted(endpoint: str) -> bool:
        permission = vars(app.view_functions[endpoint])["permission"]
        return (
            project.has_permission(permission)
            if project
            else current_user.is_admin or permission is not Permission.ADMIN
        )

    def make_link(endpoint: str, caption: str) -> MenuLink:
        url = url_for(endpoint, project=project and project.name)
        return MenuLink(caption, url, is_current=request.blueprint == endpoint.partition(".")[0])

    groups = (
        MenuGroup(caption, [make_link(endpoint, text) for endpoint, text in links.items() if is_permitted(endpoint)])
        for caption, links in (_PROJECT_MENU if project else _SERVER_MENU).items()
    )
    return [group for group in groups if group.links]


LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")

_DEFAULT_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def create_app(workspace: Workspace, *, public_url: str | None = None) -> Flask:
    """Create the Flask application that serves the pages.

    `public_url` is the URL at which users reach the server. Without it, only loopback host names are accepted.
    """
    app = Flask("goldset", static_folder=paths.STATIC, static_url_path="/static", template_folder=paths.TEMPLATES)
    app.config.update(_build_config(workspace.accounts.server_secret(), public_url))
    app.extensions["workspace"] = workspace
    app.jinja_options = rendering.JINJA_OPTIONS
    rendering.configure_jinja_environment(app.jinja_env).globals.update(
        languages=LANGUAGES, Permission=Permission, demo_users=()
    )
    app.extensions["authenticate"] = context.require_session_user
    app.extensions["csrf"] = CSRFProtect(app)
    app.before_request(context.load_current_user)
    app.teardown_request(context.reset_locale)
    app.after_request(_add_default_headers)
    app.context_processor(_build_template_context)
    register_error_handlers(app)
    for blueprint in BLUEPRINTS:
        app.register_blueprint(blueprint)
    return app


def _build_config(secret: str, public_url: str | None) -> dict[str, Any]:
    url_parts = urlsplit(public_url or "")
    return {
        "PUBLIC_URL": public_url,
        "SECRET_KEY": secret,
        "TRUSTED_HOSTS": [*LOOPBACK_HOSTS, *([url_parts.netloc] if public_url else [])],
        # Cookies ignore ports, so two databases served from one machine need different names.
        "SESSION_COOKIE_NAME": f"goldset-{hashlib.sha256(secret.encode()).hexdigest()[:8]}",
        "SESSION_COOKIE_SAMESITE": "Lax",
        "SESSION_COOKIE_SECURE": url_parts.scheme == "https",
        "SESSION_REFRESH_EACH_REQUEST": False,
        "PERMANENT_SESSION_LIFETIME": timedelta(days=14),
        "SEND_FILE_MAX_AGE_DEFAULT": 300,
        "MAX_CONTENT_LENGTH": limits.UPLOAD_BYTES + 100_000,  # the file, and the form around it
        "MAX_FORM_MEMORY_SIZE": 20_000_000,
        "MAX_FORM_PARTS": 5_000,
        "WTF_CSRF_CHECK_DEFAULT": False,  # `requires` checks it, after the permission
        "WTF_CSRF_TIME_LIMIT": None,
        "WTF_I18N_ENABLED": False,
    }


def _add_default_headers(response: Response) -> Response:
    for name, value in _DEFAULT_HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _build_template_context() -> dict[str, Any]:
    current_user, current_project = find_current_user(), find_project()
    navigation = build_menu(current_app, current_user, current_project) if current_user else []
    return {
        "language": current_language.get(),
        "current_user": current_user,
        "current_project": current_project,
        "navigation": navigation,
    }


demo_blueprint = Blueprint("demo", __name__, url_prefix="/demo")


def enable_demo_sign_in(app: Flask) -> None:
    """Add sign-in without a password to `app`. Only `goldset demo` calls this."""
    app.register_blueprint(demo_blueprint)
    app.jinja_env.globals["demo_users"] = [
        {"name": name, "caption": role.caption} for name, role in MEMBER_ROLES.items()
    ]


@demo_blueprint.before_app_request
def sign_in_demo_owner() -> None:
    """Sign an anonymous user in as the demo project's owner."""
    if request.endpoint not in (None, "static") and g.current_user is None:
        _sign_in_as(OWNER)
        context.load_current_user()


@demo_blueprint.post("/switch")
@requires(Permission.PUBLIC)
def switch_user() -> ResponseReturnValue:
    name = request.form.get("name", "")
    if name not in MEMBER_ROLES:
        raise NotFoundError(msg("There is no demo user named {name!r}.", name=name[:100]))
    _sign_in_as(name)
    return redirect(url_for("overview.show_overview", project=PROJECT), 303)


def _sign_in_as(name: str) -> None:
    context.sign_in(context.get_root_workspace().accounts.start_session(name))
