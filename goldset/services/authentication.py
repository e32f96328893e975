"""Authentication by password and by OpenID Connect, sessions, and setup and invitation links."""

import secrets
from collections.abc import Mapping
from datetime import timedelta
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select
from werkzeug.security import check_password_hash, generate_password_hash

from goldset.db.columns import get_current_time
from goldset.db.connection import AnyRow, lock_server
from goldset.db.tables.accounts import credentials, sign_in_attempts, users
from goldset.domain import limits
from goldset.domain.text import normalize_text, validate_text
from goldset.errors import ConflictError, InvalidInputError, NotFoundError, TooManyAttemptsError
from goldset.i18n import msg
from goldset.services.access import Actor, require_operator
from goldset.services.accounts import (
    CredentialKind,
    create_credential,
    create_user,
    find_credential_user,
    find_user,
    get_actor,
    has_joined,
    hash_secret,
    require_user,
    require_user_id,
    revoke_credentials,
    to_actor,
    update_user,
)
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.members import claim_ownerless_projects

MIN_PASSWORD_LENGTH = 8
_MAX_PASSWORD_LENGTH = 1000
_RATE_LIMIT_WINDOW = timedelta(minutes=15)
_MAX_ATTEMPTS_PER_NAME, _MAX_ATTEMPTS_PER_ADDRESS = 10, 100


def hash_password(password: str) -> str:
    """Validate the length of `password` and return its salted hash."""
    if len(validate_text(password, limit=_MAX_PASSWORD_LENGTH, field="password")) < MIN_PASSWORD_LENGTH:
        raise InvalidInputError(msg("Use at least {n} characters.", n=MIN_PASSWORD_LENGTH), field="password")
    return generate_password_hash(password)


def record_sign_in_attempt(connection: Connection, name: str, address: str) -> str | None:
    """Count a sign-in attempt, and return the password hash of the active user `name`, or None.

    The attempt is counted before the password is verified, so that concurrent attempts count too.

    Raises:
        TooManyAttemptsError: If `name` or `address` has reached its rate limit.
    """
    lock_server(connection)
    connection.execute(
        delete(sign_in_attempts).where(sign_in_attempts.c.created_at < get_current_time() - _RATE_LIMIT_WINDOW)
    )
    by_address = sign_in_attempts.c.address == address
    if (
        _count_attempts(connection, _build_name_filter(name)) >= _MAX_ATTEMPTS_PER_NAME
        or _count_attempts(connection, by_address) >= _MAX_ATTEMPTS_PER_ADDRESS
    ):
        raise TooManyAttemptsError(msg("Too many sign-in attempts. Wait 15 minutes, or ask for a new link."))
    connection.execute(insert(sign_in_attempts).values(name_digest=hash_secret(normalize_text(name)), address=address))
    user = find_user(connection, name)
    return user.password_hash if user and user.active else None


def verify_password(password_hash: str | None, password: str, *, field: str = "password") -> None:
    """Raise `InvalidInputError` unless `password` matches `password_hash`. An unknown user takes the same time."""
    is_match = check_password_hash(password_hash or _get_dummy_hash(), password.encode(errors="replace").decode())
    if password_hash is None or not is_match:
        raise InvalidInputError(msg("The name or the password is wrong."), field=field)


def start_session(connection: Connection, actor: Actor, name: str | int) -> str:
    """Create a session for a user whom the server has authenticated, and return its secret."""
    user = get_actor(connection, actor, name)
    connection.execute(delete(sign_in_attempts).where(_build_name_filter(user.name)))
    return create_credential(connection, CredentialKind.SESSION, user.user_id)


def revoke_session(connection: Connection, actor: Actor, secret: str) -> None:
    """End the session that has `secret`."""
    connection.execute(delete(credentials).where(credentials.c.digest == hash_secret(secret)))


def authenticate_credential(connection: Connection, actor: Actor, kind: str, secret: str) -> Actor | None:
    """Return the actor whose unexpired session, token or invitation is `secret`, or None."""
    user = find_credential_user(connection, CredentialKind(kind), secret)
    return to_actor(user) if user and user.id is not None else None


def create_setup_secret(connection: Connection, actor: Actor) -> str | None:
    """Return the secret of a link that creates the first admin, or None if there is an admin already."""
    require_operator(actor)
    return None if _has_admin(connection) else create_credential(connection, CredentialKind.SETUP, None)


def check_setup_secret(connection: Connection, actor: Actor, secret: str) -> None:
    """Raise `NotFoundError` unless `secret` is an unexpired setup link and there is no admin yet."""
    if find_credential_user(connection, CredentialKind.SETUP, secret) is None or _has_admin(connection):
        raise NotFoundError(msg("This link has been used or has expired. Ask for a new one."))


def create_first_admin(connection: Connection, actor: Actor, secret: str, name: str, password_hash: str) -> str:
    """Create the first admin, make them the owner of projects that have none, and return a session secret."""
    lock_server(connection)
    check_setup_secret(connection, actor, secret)
    revoke_credentials(connection, None, CredentialKind.SETUP)
    user = find_user(connection, name)
    if user is None or has_joined(user):
        user = create_user(connection, name)
    update_user(connection, user.id, is_admin=True, active=True)
    admin = get_actor(connection, actor, user.id)
    claim_ownerless_projects(connection, admin)
    record_event(connection, admin, None, make_event(EventCode.ACCOUNT_FIRST_ADMIN_CREATED))
    return set_password(connection, admin, password_hash)


def check_invite(connection: Connection, actor: Actor, secret: str) -> Actor:
    """Return the invited user, or raise `NotFoundError` if `secret` is used or expired."""
    invited_user = authenticate_credential(connection, actor, CredentialKind.INVITE, secret)
    if invited_user is None:
        raise NotFoundError(msg("This link has been used or has expired. Ask for a new one."))
    return invited_user


def accept_invite(connection: Connection, actor: Actor, secret: str, password_hash: str) -> str:
    """Set the invited user's password, and return a session secret."""
    lock_server(connection)
    return set_password(connection, check_invite(connection, actor, secret), password_hash)


def set_password(connection: Connection, actor: Actor, password_hash: str) -> str:
    """Store `password_hash`, revoke all of the actor's sessions, tokens and links, and return a new session secret."""
    user_id = require_user_id(actor)
    update_user(connection, user_id, password_hash=password_hash)
    revoke_credentials(connection, user_id)
    connection.execute(delete(sign_in_attempts).where(_build_name_filter(actor.name)))
    record_event(connection, actor, None, make_event(EventCode.ACCOUNT_PASSWORD_SET))
    return create_credential(connection, CredentialKind.SESSION, user_id)


def _build_name_filter(name: str) -> ColumnElement[bool]:
    # Users sometimes type their password as their name, so only a hash of the name is stored.
    return sign_in_attempts.c.name_digest == hash_secret(normalize_text(name))


def _count_attempts(connection: Connection, condition: ColumnElement[bool]) -> int:
    return connection.execute(select(func.count()).where(condition)).scalar_one()


def _has_admin(connection: Connection) -> bool:
    return connection.scalar(select(users.c.id).where(users.c.is_admin, users.c.active).limit(1)) is not None


@cache
def _get_dummy_hash() -> str:
    return generate_password_hash("")


_MAX_SUBJECT_LENGTH = 255
_SUFFIX_BYTES = 3


def sign_in_with_claims(
    connection: Connection, actor: Actor, claims: Mapping[str, Any], *, invite: str | None = None
) -> str:
    """Sign in the user whose verified ID token has `claims`, and return a session secret. This grants no project.

    A new identity is linked to the account that `invite` is for, else to an unused account named by its verified email,
    else to a new account.
    """
    require_operator(actor)
    lock_server(connection)
    subject = validate_text(str(claims["sub"]), limit=_MAX_SUBJECT_LENGTH, field="sub")
    identity = {"issuer": claims["iss"], "subject": subject}
    linked_user = connection.execute(select(users).filter_by(**identity)).first()
    invited_user = require_user(connection, check_invite(connection, actor, invite).name) if invite else None
    if linked_user and invited_user and linked_user.id != invited_user.id:
        raise ConflictError(
            msg("You already have the account {name}. Ask to be added under that name.", name=linked_user.name)
        )
    user = linked_user or invited_user or _find_or_create_user(connection, claims)
    if invited_user or not linked_user:
        revoke_credentials(connection, user.id, CredentialKind.INVITE, CredentialKind.SESSION)
    if not linked_user:
        update_user(connection, user.id, **identity)
        record_event(connection, to_actor(user), None, make_event(EventCode.ACCOUNT_SSO_LINKED))
    return start_session(connection, actor, user.id)


def _find_or_create_user(connection: Connection, claims: Mapping[str, Any]) -> AnyRow:
    """Return the account for a new identity that has no invitation."""
    email = str(claims.get("email") or "")
    # Names are compared after Unicode normalization, so a non-ASCII address could impersonate another.
    is_valid_name = "@" in email and email.isascii() and email.isprintable() and len(email) <= limits.NAME_CHARACTERS
    if is_valid_name and claims.get("email_verified") is True:
        user = find_user(connection, email) or create_user(connection, email)
        if not has_joined(user):
            return user
    # Owners add members by name, so a random suffix keeps a self-selected name from impersonating a colleague.
    preferred_name = str(claims.get("preferred_username") or claims.get("name") or email.partition("@")[0] or "user")
    stem = "".join(filter(str.isprintable, preferred_name))[: limits.NAME_CHARACTERS // 2].strip()
    return create_user(connection, f"{stem}-{secrets.token_hex(_SUFFIX_BYTES)}")
