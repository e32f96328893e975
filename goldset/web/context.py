"""Per-request state: the current user, locale and session, and safe redirect targets."""

from urllib.parse import urlsplit

from flask import current_app, request, session

from goldset.errors import NotSignedInError
from goldset.i18n import LANGUAGES, ParameterStyle, current_language, current_parameter_style, msg
from goldset.request_context import g
from goldset.services.access import Actor
from goldset.workspace.root import Workspace

ANONYMOUS_ACTOR = Actor(user_id=0, name="", is_admin=False)


def get_root_workspace() -> Workspace:
    """Return the unrestricted workspace, for operations that precede authentication."""
    workspace: Workspace = current_app.extensions["workspace"]
    return workspace


def load_current_user() -> None:
    """Set the current user, the workspace that acts as that user, and the locale for this request."""
    if request.endpoint == "static":
        return
    root_workspace, secret = get_root_workspace(), session.get("secret")
    g.current_user = root_workspace.accounts.identify("session", secret) if secret else None
    g.workspace = root_workspace.acting_as(g.current_user or ANONYMOUS_ACTOR)
    preferred_language = (g.current_user and g.current_user.language) or session.get("language")
    accepted_languages = (tag[:2].lower() for tag, quality in request.accept_languages if quality)
    current_language.set(preferred_language or next((code for code in accepted_languages if code in LANGUAGES), "en"))
    current_parameter_style.set(ParameterStyle.DISPLAY_NAME)


def require_session_user() -> Actor:
    """Return the user of the request's session, or raise `NotSignedInError` if there is none."""
    if g.current_user is None:
        raise NotSignedInError(msg("Sign in to continue."))
    return g.current_user


def reset_locale(_: BaseException | None) -> None:
    current_language.set("en")
    current_parameter_style.set(ParameterStyle.KEYWORD)


def sign_in(secret: str) -> None:
    """Store the session `secret` in the browser's cookie, ending any previous session."""
    sign_out()
    session["secret"] = secret
    session.permanent = True


def sign_out() -> None:
    """End the session and clear the cookie, except for the language."""
    if secret := session.get("secret"):
        get_root_workspace().accounts.end_session(secret)
    for name in session.keys() - {"language"}:
        del session[name]


def get_base_url() -> str:
    """Return the URL prefix for links that are sent to other users."""
    return str(current_app.config["PUBLIC_URL"] or request.url_root.rstrip("/"))


def get_safe_redirect_path(url: str | None, default: str) -> str:
    """Return the untrusted `url` if it is a path on this server, else `default`."""
    is_well_formed = url and url.isprintable() and "\\" not in url
    return url if url and is_well_formed and url.startswith("/") and not url.startswith("//") else default


def get_referrer_path(default: str) -> str:
    """Return the path and query of the referrer if it is on this server, else `default`."""
    try:
        parts = urlsplit(request.referrer or "")
    except ValueError:
        return default
    return get_safe_redirect_path(
        parts._replace(scheme="", netloc="").geturl() if parts.netloc == request.host else "", default
    )
