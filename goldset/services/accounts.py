"""User accounts and their credentials: sessions, API tokens and one-time links.

Only the hash of a credential is stored. An API token has its user's permissions until it is revoked.
"""

import hashlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from goldset.db.columns import get_current_time
from goldset.db.connection import AnyRow, lock_server
from goldset.db.prepared import PreparedStatement
from goldset.db.tables.accounts import credentials, server_secrets, users
from goldset.domain.text import describe_invalid_choice, make_lookup_key, normalize_text, validate_name
from goldset.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from goldset.i18n import LANGUAGES, msg
from goldset.services.access import Actor, require_admin, require_operator
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.paging import clip_id


class CredentialKind(StrEnum):
    SESSION = "session"
    TOKEN = "token"
    INVITE = "invite"  # sets a password, for a new account or a forgotten one
    SETUP = "setup"  # creates the first admin


_LIFETIMES = {
    CredentialKind.SESSION: timedelta(days=14),
    CredentialKind.INVITE: timedelta(days=7),
    CredentialKind.SETUP: timedelta(days=1),
}
_SELECT_CREDENTIAL_USER = PreparedStatement(
    select(users, credentials.c.id.label("credential_id"))
    .select_from(credentials)
    .outerjoin(users)
    .where(credentials.c.digest == bindparam("digest"), credentials.c.kind == bindparam("kind"))
    .where(credentials.c.expires_at.is_(None) | (credentials.c.expires_at > bindparam("now")))
    .where(users.c.id.is_(None) | users.c.active)
)


def create_credential(connection: Connection, kind: CredentialKind, user_id: int | None, *, name: str = "") -> str:
    """Store a new credential and return its secret, which cannot be read again."""
    secret = ("gs_" if kind is CredentialKind.TOKEN else "") + secrets.token_urlsafe(32)
    expires_at = get_current_time() + _LIFETIMES[kind] if kind in _LIFETIMES else None
    connection.execute(delete(credentials).where(credentials.c.expires_at <= get_current_time()))
    row = {"user_id": user_id, "kind": kind, "digest": hash_secret(secret), "name": name, "expires_at": expires_at}
    connection.execute(insert(credentials), row)
    return secret


def find_credential_user(connection: Connection, kind: CredentialKind, secret: str) -> AnyRow | None:
    """Return the active user whose unexpired credential is `secret`. For a setup link, the user columns are NULL."""
    return _SELECT_CREDENTIAL_USER.fetch_first(
        connection, {"digest": hash_secret(secret), "kind": kind.value, "now": get_current_time()}
    )


def revoke_credentials(connection: Connection, user_id: int | None, *kinds: CredentialKind) -> None:
    """Delete the user's credentials of `kinds`, or of every kind if none is given."""
    is_own = credentials.c.user_id == user_id
    connection.execute(delete(credentials).where(is_own, credentials.c.kind.in_(kinds or tuple(CredentialKind))))


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def to_actor(user: AnyRow) -> Actor:
    return Actor(user.id, user.name, user.is_admin, user.language, user.preferences or {})


@dataclass(frozen=True)
class Account:
    """A user account on the server."""

    name: str
    is_admin: bool
    active: bool
    has_joined: bool


def find_user(connection: Connection, name: str) -> AnyRow | None:
    return connection.execute(select(users).where(users.c.name_key == make_lookup_key(name))).first()


def require_user(connection: Connection, name: str) -> AnyRow:
    user = find_user(connection, name)
    if user is None:
        raise NotFoundError(msg("There is no user named {name!r}.", name=name[:100]), field="name")
    return user


def create_user(connection: Connection, name: str, **values: Any) -> AnyRow:
    name = validate_name(name, field="name")
    lock_server(connection)
    if find_user(connection, name):
        raise ConflictError(msg("The name {name!r} is taken.", name=name), field="name")
    return connection.execute(
        insert(users).values(name=name, name_key=normalize_text(name), **values).returning(users)
    ).one()


def update_user(connection: Connection, user_id: int, **values: Any) -> None:
    connection.execute(update(users).where(users.c.id == user_id).values(**values))


def has_joined(user: AnyRow) -> bool:
    """Return True if the user has a password or a single sign-on identity."""
    return user.password_hash is not None or user.subject is not None


def revoke_reset_links(connection: Connection, user: AnyRow) -> None:
    """Revoke the user's password reset links. Call this when their access grows: the link's creator may not have it."""
    if has_joined(user):
        revoke_credentials(connection, user.id, CredentialKind.INVITE)


def require_user_id(actor: Actor) -> int:
    """Return the actor's user id, or raise `ForbiddenError` for the operator, who has no account."""
    if actor.user_id is None:
        raise ForbiddenError(msg("This requires a user account. Use workspace.acting_as(name)."))
    return actor.user_id


def get_actor(connection: Connection, actor: Actor, person: str | int) -> Actor:
    """Return an actor for the active user whose name or id is `person`. Only the operator may call this."""
    require_operator(actor)
    if isinstance(person, str):
        user = require_user(connection, person)
    else:
        user = connection.execute(select(users).where(users.c.id == person)).one()
    if not user.active:
        raise ForbiddenError(msg("{name} has been deactivated.", name=user.name))
    return to_actor(user)


def list_accounts(connection: Connection, actor: Actor) -> list[Account]:
    """Return all accounts, sorted by name. Only an admin may call this."""
    require_admin(actor)
    rows = sorted(connection.execute(select(users)), key=lambda user: user.name_key)
    return [Account(user.name, user.is_admin, user.active, has_joined(user)) for user in rows]


def update_account(
    connection: Connection, actor: Actor, name: str, *, is_admin: bool | None = None, active: bool | None = None
) -> Account:
    """Set the account's `is_admin` or `active` flag. Changing `active` revokes its sessions and tokens."""
    require_admin(actor)
    lock_server(connection)
    user = require_user(connection, name)
    if user.id == actor.user_id and False in (is_admin, active):
        raise ConflictError(msg("Ask another admin to do this, so that the server always has one."))
    if is_admin is not None and is_admin != user.is_admin:
        update_user(connection, user.id, is_admin=is_admin)
        revoke_reset_links(connection, user)
        event = make_event(EventCode.ACCOUNT_ADMIN_GRANTED) if is_admin else make_event(EventCode.ACCOUNT_ADMIN_REVOKED)
        record_event(connection, actor, None, event, about_user_id=user.id)
    if active is not None and active != user.active:
        update_user(connection, user.id, active=active)
        revoke_credentials(connection, user.id)
        event = make_event(EventCode.ACCOUNT_REACTIVATED) if active else make_event(EventCode.ACCOUNT_DEACTIVATED)
        record_event(connection, actor, None, event, about_user_id=user.id)
    user = require_user(connection, name)
    return Account(user.name, user.is_admin, user.active, has_joined(user))


def set_language(connection: Connection, actor: Actor, language: str) -> None:
    """Set the acting user's interface language: `en` or `ja`."""
    if language not in LANGUAGES:
        raise InvalidInputError(describe_invalid_choice(language, LANGUAGES))
    update_user(connection, require_user_id(actor), language=language)


def set_preferences(connection: Connection, actor: Actor, changes: Mapping[str, Any]) -> None:
    """Merge `changes` into the actor's display preferences, which are stored so that they apply in every browser."""
    preferences = connection.scalar(select(users.c.preferences).where(users.c.id == require_user_id(actor)))
    update_user(connection, require_user_id(actor), preferences={**(preferences or {}), **changes})


def get_or_create_cookie_secret(connection: Connection, actor: Actor) -> str:
    """Return the key that signs cookies. It is stored in the database, so that all application servers share it."""
    require_operator(actor)
    lock_server(connection)
    secret = connection.scalar(select(server_secrets.c.value).where(server_secrets.c.name == "cookies"))
    if secret is None:
        secret = secrets.token_hex(32)
        connection.execute(insert(server_secrets).values(name="cookies", value=secret))
    return str(secret)


_IS_TOKEN = credentials.c.kind == CredentialKind.TOKEN.value


@dataclass(frozen=True)
class ApiToken:
    """An API token's metadata, without its secret."""

    id: int
    name: str
    created_at: datetime


def create_token(connection: Connection, actor: Actor, name: str = "token") -> str:
    """Create an API token for the actor and return its secret, which cannot be read again."""
    token = create_credential(
        connection, CredentialKind.TOKEN, require_user_id(actor), name=validate_name(name, field="name")
    )
    record_event(connection, actor, None, make_event(EventCode.TOKEN_CREATED))
    return token


def list_tokens(connection: Connection, actor: Actor) -> list[ApiToken]:
    """Return the acting user's API tokens, without their secrets."""
    query = select(*credentials.c["id", "name", "created_at"]).where(
        _IS_TOKEN, credentials.c.user_id == require_user_id(actor)
    )
    return [ApiToken(*row) for row in connection.execute(query.order_by(credentials.c.id))]


def revoke_token(connection: Connection, actor: Actor, id: int) -> None:
    """Revoke one of the acting user's API tokens."""
    conditions = _IS_TOKEN, credentials.c.user_id == require_user_id(actor), credentials.c.id == clip_id(id)
    if not connection.execute(delete(credentials).where(*conditions)).rowcount:
        raise NotFoundError(msg("You have no API token with the id {id}.", id=id))
    record_event(connection, actor, None, make_event(EventCode.TOKEN_REVOKED))
