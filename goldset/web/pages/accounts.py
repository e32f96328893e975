"""Sign-in pages (password, one-time link, OpenID Connect) and the user's own account page."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flask import Blueprint, abort, current_app, redirect, render_template, request, session, url_for
from flask.blueprints import BlueprintSetupState
from flask.typing import ResponseReturnValue
from wtforms import PasswordField, StringField
lazy from authlib.common.errors import AuthlibBaseError
lazy from requests import RequestException

from goldset.domain.permissions import Permission
from goldset.errors import ForbiddenError, InvalidInputError, UnavailableError, require_extra
from goldset.i18n import LANGUAGES, msg
from goldset.request_context import g, requires
from goldset.services.authentication import MIN_PASSWORD_LENGTH
from goldset.web import context
from goldset.web.forms import Form, flash_errors, flash_message, get_status_code, show_errors_on
from goldset.workspace.accounts import SingleSignOnNamespace

auth_blueprint = Blueprint("auth", __name__)

PASSWORD_HINT = msg("Use at least {n} characters.", n=MIN_PASSWORD_LENGTH)


class SignInForm(Form):
    name = StringField(msg("Name"), default="", render_kw={"autocomplete": "username", "autofocus": True})
    password = PasswordField(msg("Password"), default="", render_kw={"autocomplete": "current-password"})


class InviteForm(Form):
    password = PasswordField(
        msg("New password"), default="", description=PASSWORD_HINT, render_kw={"autocomplete": "new-password"}
    )


class SetupForm(Form):
    name = StringField(msg("Your name"), default="", render_kw={"autocomplete": "username", "autofocus": True})
    password = PasswordField(
        msg("New password"), default="", description=PASSWORD_HINT, render_kw={"autocomplete": "new-password"}
    )


@auth_blueprint.route("/sign-in", methods=["GET", "POST"])
@requires(Permission.PUBLIC)
def sign_in() -> ResponseReturnValue:
    form = SignInForm()
    if form.validate_on_submit():
        with show_errors_on(form):
            address = request.remote_addr or ""
            return _sign_in_and_redirect(
                g.workspace.accounts.sign_in(form.name.data or "", form.password.data or "", address=address)
            )
    return render_template("auth/sign_in.html", form=form), get_status_code(form)


@auth_blueprint.post("/sign-out")
@requires(Permission.PUBLIC)
def sign_out() -> ResponseReturnValue:
    context.sign_out()
    return redirect(url_for(".sign_in"), 303)


@auth_blueprint.route("/setup/<secret>", methods=["GET", "POST"])
@requires(Permission.PUBLIC)
def create_first_admin(secret: str) -> ResponseReturnValue:
    g.workspace.accounts.check_setup(secret)
    form = SetupForm()
    if form.validate_on_submit():
        with show_errors_on(form):
            return _sign_in_and_redirect(
                g.workspace.accounts.set_up(secret, form.name.data or "", form.password.data or "")
            )
    return render_template("auth/setup.html", form=form), get_status_code(form)


@auth_blueprint.route("/invite/<secret>", methods=["GET", "POST"])
@requires(Permission.PUBLIC)
def accept_invite(secret: str) -> ResponseReturnValue:
    invited_user = g.workspace.accounts.check_invite(secret)
    form = InviteForm()
    if form.validate_on_submit():
        with show_errors_on(form):
            return _sign_in_and_redirect(g.workspace.accounts.accept_invite(secret, form.password.data or ""))
    return render_template("auth/invite.html", form=form, invited=invited_user), get_status_code(form)


def _sign_in_and_redirect(secret: str) -> ResponseReturnValue:
    context.sign_in(secret)
    return redirect(
        context.get_safe_redirect_path(request.args.get("next"), url_for("projects.redirect_to_start_page")), 303
    )


account_blueprint = Blueprint("account", __name__, url_prefix="/account")


class PasswordForm(Form):
    current = PasswordField(msg("Current password"), default="", render_kw={"autocomplete": "current-password"})
    password = PasswordField(
        msg("New password"), default="", description=PASSWORD_HINT, render_kw={"autocomplete": "new-password"}
    )


class TokenForm(Form):
    name = StringField(msg("Token name"), default="")


@account_blueprint.get("/")
@requires(Permission.SIGNED_IN)
def show_account() -> ResponseReturnValue:
    return _render_account_page()


@account_blueprint.post("/language")
@requires(Permission.PUBLIC)
def set_language() -> ResponseReturnValue:
    if (language_code := request.form.get("language")) in LANGUAGES:
        session["language"] = language_code
        if g.current_user:
            g.workspace.accounts.set_language(language_code)
    return redirect(
        context.get_safe_redirect_path(request.form.get("next"), url_for("projects.redirect_to_start_page")), 303
    )


@account_blueprint.post("/password")
@requires(Permission.SIGNED_IN)
def change_password() -> ResponseReturnValue:
    form = PasswordForm()
    if form.validate():
        with show_errors_on(form):
            accounts, address = g.workspace.accounts, request.remote_addr or ""
            context.sign_in(
                accounts.change_password(form.current.data or "", form.password.data or "", address=address)
            )
            flash_message(msg("Your password is changed. Your other sessions and your API tokens are revoked."))
            return redirect(url_for(".show_account"), 303)
    return _render_account_page(password_form=form), 422


@account_blueprint.post("/tokens")
@requires(Permission.SIGNED_IN)
def create_token() -> ResponseReturnValue:
    form = TokenForm()
    if form.validate():
        with show_errors_on(form):
            return _render_account_page(token=g.workspace.accounts.create_token(form.name.data or ""))
    return _render_account_page(token_form=form), 422


@account_blueprint.post("/tokens/<int:id>/revoke")
@requires(Permission.SIGNED_IN)
def revoke_token(id: int) -> ResponseReturnValue:
    with flash_errors():
        g.workspace.accounts.revoke_token(id)
        flash_message(msg("The token is revoked."))
    return redirect(url_for(".show_account"), 303)


def _render_account_page(**overrides: object) -> str:
    defaults = {"password_form": PasswordForm(formdata=None), "token_form": TokenForm(formdata=None), "token": None}
    return render_template("account/index.html", tokens=g.workspace.accounts.list_tokens(), **defaults | overrides)


sso_blueprint = Blueprint("sso", __name__, url_prefix="/sso")

_OIDC_VARIABLES = "GOLDSET_OIDC_ISSUER", "GOLDSET_OIDC_CLIENT_ID", "GOLDSET_OIDC_CLIENT_SECRET"
_HTTPS_OR_LOOPBACK_PATTERN = re.compile(r"https://|http://(127\.0\.0\.1|localhost|\[::1\])(:\d+)?(/|$)")


@sso_blueprint.record_once
def _register_oidc_provider(state: BlueprintSetupState) -> None:
    """Register the OpenID Connect provider, if the environment configures one."""
    issuer, client_id, client_secret = values = [os.environ.get(name, "").strip() for name in _OIDC_VARIABLES]
    state.app.jinja_env.globals["has_sso"] = any(values)
    if not any(values):
        return
    if not all(values):
        missing_names = [name for name, value in zip(_OIDC_VARIABLES, values, strict=True) if not value]
        raise InvalidInputError(msg("Single sign-on also requires: {names}.", names=", ".join(missing_names)))
    if not _HTTPS_OR_LOOPBACK_PATTERN.match(issuer):
        raise InvalidInputError(msg("GOLDSET_OIDC_ISSUER must start with https://; got {value!r}.", value=issuer))
    with require_extra("sso"):
        from authlib.integrations.flask_client import OAuth

    state.app.extensions["sso"] = OAuth(state.app).register(
        "provider",
        client_id=client_id,
        client_secret=client_secret,
        server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"scope": "openid profile email", "code_challenge_method": "S256", "default_timeout": 10},
    )


@sso_blueprint.get("/start")
@requires(Permission.PUBLIC)
def start_sso() -> ResponseReturnValue:
    with _use_oidc_provider() as provider:
        # The invite is read only from a same-origin referrer, so no other site can bind a user to an account.
        referrer_path = context.get_referrer_path("").partition("?")[0].removeprefix(request.script_root)
        invite_secret = referrer_path.removeprefix("/invite/") if referrer_path.startswith("/invite/") else None
        session["sso"] = {
            "next": context.get_safe_redirect_path(request.args.get("next"), "")[:1000],
            "invite": invite_secret,
        }
        response: ResponseReturnValue = provider.authorize_redirect(f"{context.get_base_url()}/sso/callback")
    return response


@sso_blueprint.get("/callback")
@requires(Permission.PUBLIC)
def complete_sso() -> ResponseReturnValue:
    with _use_oidc_provider() as provider:
        claims = provider.authorize_access_token().get("userinfo")
    sso_state = session.pop("sso", None)
    if not claims or sso_state is None:
        raise _make_sso_error()
    workspace = context.get_root_workspace()
    single_sign_on = SingleSignOnNamespace(workspace.database, workspace.actor)
    context.sign_in(single_sign_on.sign_on(claims, invite=sso_state["invite"]))
    return redirect(sso_state["next"] or url_for("projects.redirect_to_start_page"), 303)


@contextmanager
def _use_oidc_provider() -> Iterator[Any]:
    """Yield the OpenID Connect client, converting its exceptions to goldset errors. Abort with 404 if there is none."""
    if "sso" not in current_app.extensions:
        abort(404)
    try:
        yield current_app.extensions["sso"]
    except AuthlibBaseError as error:
        logging.getLogger("goldset").warning("Single sign-on was refused: %.60r", error.error)
        raise _make_sso_error() from error
    except RequestException as error:
        logging.getLogger("goldset").warning("The sign-on provider failed with %s", type(error).__name__)
        raise UnavailableError(msg("The identity provider is not responding. Try again later.")) from error


def _make_sso_error() -> ForbiddenError:
    return ForbiddenError(msg("Single sign-on was rejected or timed out. Sign in again."))
