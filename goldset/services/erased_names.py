"""Placeholder names for erased users and imported annotators."""

import hmac
import secrets

from sqlalchemy import Connection, insert, select

from goldset.db.tables.accounts import server_secrets
from goldset.domain.text import normalize_text

_SECRET_NAME = "erased names"


def generate_erased_user_name() -> str:
    return f"erased-{secrets.token_hex(6)}"


def derive_erased_annotator_name(secret: str, project_id: int, name: str) -> str:
    """Return the placeholder for an imported annotator's `name`.

    It is deterministic, so that importing the same file again does not duplicate their annotations.
    """
    return (
        f"erased-{hmac.digest(secret.encode(), f'{project_id} {normalize_text(name)}'.encode(), 'sha256').hex()[:12]}"
    )


def find_erasure_secret(connection: Connection) -> str | None:
    """Return the key for `derive_erased_annotator_name`, or None if nobody has been erased yet."""
    secret: str | None = connection.scalar(select(server_secrets.c.value).where(server_secrets.c.name == _SECRET_NAME))
    return secret


def create_erasure_secret(connection: Connection) -> str:
    secret = secrets.token_hex(32)
    connection.execute(insert(server_secrets).values(name=_SECRET_NAME, value=secret))
    return secret
