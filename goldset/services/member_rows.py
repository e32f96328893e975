"""Insertion of `members` rows, for users and for imported annotators."""

import secrets
from typing import Any

from sqlalchemy import Connection, insert, select

from goldset.db.tables.projects import members
from goldset.services.access import Project


def insert_member(connection: Connection, project: Project, **values: Any) -> int:
    """Insert a member and return its id. `values` holds either `user_id` and `role`, or `imported_name`."""
    row = {"project_id": project.id, "pseudonym": generate_pseudonyms(connection, project, 1)[0], **values}
    return int(connection.execute(insert(members).returning(members.c.id), row).scalar_one())


def generate_pseudonyms(connection: Connection, project: Project, count: int) -> list[str]:
    """Return `count` unused pseudonyms. They are random, so they reveal nothing about a member."""
    existing = set(connection.scalars(select(members.c.pseudonym).where(members.c.project_id == project.id)))
    pseudonyms: set[str] = set()
    while len(pseudonyms) < count:
        pseudonyms |= {f"annotator-{secrets.token_hex(2 if len(existing) + count < 10_000 else 6)}"} - existing
    return list(pseudonyms)
