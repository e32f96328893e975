"""Imported annotators who have a member's name. Until they are matched, one person can fill two slots of a quorum."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, exists, func, or_, select

from goldset.db.connection import AnyRow, AnySelect
from goldset.db.tables.accounts import users
from goldset.db.tables.items import annotations, item_states
from goldset.db.tables.projects import members
from goldset.domain.enums import GoldSource
from goldset.services.access import Actor, Project
from goldset.services.imports.annotators import AnnotatorMatch, apply_match, normalize_name
from goldset.services.item_state import IS_COUNTED_ANNOTATION


@dataclass(frozen=True)
class NameCollision:
    annotator: str  # the name in the imported file
    member: str
    gold_item_count: int  # unanimous gold items that count an annotation from each of the two


def list_name_collisions(connection: Connection, project: Project) -> tuple[NameCollision, ...]:
    """Return the pairs that the owner has neither matched nor declared to be different people."""
    return tuple(
        NameCollision(annotator.name, member.name, _count_shared_gold(connection, project, annotator.id, member.id))
        for annotator, member in _find_pairs(connection, project)
    )


def find_colliding_gold_ids(connection: Connection, project: Project) -> set[int]:
    """Return the ids of the unanimous gold items that count an annotation from both sides of an unresolved pair."""
    id_pairs = [(annotator.id, member.id) for annotator, member in _find_pairs(connection, project)]
    return set(connection.scalars(_build_shared_gold_query(project, id_pairs))) if id_pairs else set()


def resolve_name_collisions(
    connection: Connection, actor: Actor, project: Project, user_id: int, *, different_person: bool = False
) -> str | None:
    """Match the imported annotator who has this member's name, or with `different_person` keep the two separate.

    Call this whenever a user becomes a member. Returns the name of the matched annotator, if any.
    """
    matched_name = None
    for annotator, member in _find_pairs(connection, project):
        if member.user_id != user_id:
            continue
        if different_person:
            annotator_match = AnnotatorMatch(annotator.name, annotator.id, annotator.id, None, is_newly_different=True)
        else:
            annotator_match = AnnotatorMatch(annotator.name, annotator.id, member.id, member.name, is_new_match=True)
            matched_name = annotator.name
        apply_match(connection, actor, project, annotator_match)
    return matched_name


def _find_pairs(connection: Connection, project: Project) -> list[tuple[AnyRow, AnyRow]]:
    """Return (imported annotator, member) rows, in the order of import."""
    in_project = members.c.project_id == project.id
    accounts = select(*members.c["id", "user_id"], users.c.name).join_from(members, users).where(in_project)
    members_by_name = {normalize_name(row.name): row for row in connection.execute(accounts)}
    unmatched = (
        select(members.c.id, members.c.imported_name.label("name"))
        .where(in_project, members.c.user_id.is_(None), members.c.matched_to.is_(None), ~members.c.is_different_person)
        .order_by(members.c.id)
    )
    return [
        (annotator, member)
        for annotator in connection.execute(unmatched)
        if (member := members_by_name.get(normalize_name(annotator.name)))
    ]


def _count_shared_gold(connection: Connection, project: Project, annotator_id: int, member_id: int) -> int:
    query = _build_shared_gold_query(project, [(annotator_id, member_id)])
    return connection.execute(select(func.count()).select_from(query.subquery())).scalar_one()


def _build_shared_gold_query(project: Project, id_pairs: Iterable[tuple[int, int]]) -> AnySelect:
    def has_annotation(author_id: int) -> ColumnElement[bool]:
        return exists().where(IS_COUNTED_ANNOTATION, annotations.c.member_id == author_id)

    return select(item_states.c.item_id).where(
        project.build_visible_items_filter(item_states.c.item_id),
        item_states.c.origin == GoldSource.UNANIMOUS.value,
        or_(*(has_annotation(annotator_id) & has_annotation(member_id) for annotator_id, member_id in id_pairs)),
    )
