"""Agreement among a project's annotations, which are read in ranges of item ids to limit memory use."""

import math
import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
from sqlalchemy import BigInteger, ColumnElement, Connection, bindparam, func, select

from goldset.db.bulk import read_integer_columns, stream_rows
from goldset.db.tables.accounts import users
from goldset.db.tables.items import annotations, citations, item_states
from goldset.db.tables.projects import members
from goldset.domain.enums import Category
from goldset.domain.metrics import MeasurementLevel
from goldset.domain.permissions import Permission
from goldset.domain.task_types import get_task_type
from goldset.domain.text import normalize_text
from goldset.i18n import msg
from goldset.interrater.clauses import measure_clause_agreement
from goldset.interrater.measures import AgreementInput
from goldset.interrater.report import AgreementReport, ClauseAgreement
from goldset.services.access import Actor, Project, load_project
from goldset.services.item_state import IS_COUNTED_ANNOTATION
from goldset.services.members import MEMBER_NAME
from goldset.services.status import can_view_annotations, count_items
from goldset.stats.sampling import Ints

MAX_RANGE_SIZE = 100_000
SAMPLED_RANGE_COUNT = 100

IdRanges = list[dict[str, int]]


def build_range_filter(item_id: ColumnElement[int]) -> ColumnElement[bool]:
    """Return a condition that `item_id` is between the bind parameters `low` and `high`."""
    return item_id.between(bindparam("low", type_=BigInteger), bindparam("high", type_=BigInteger))


def list_id_ranges(project: Project, fraction: float = 1.0) -> IdRanges:
    """Return parameters for `build_range_filter` that cover about `fraction` of the items, spread over the project."""
    first_id, item_count = project.to_item_id(1), project.item_count
    period = MAX_RANGE_SIZE if fraction == 1 else max(1, math.ceil(item_count / SAMPLED_RANGE_COUNT))
    width, rng = math.ceil(period * fraction), random.Random(0)
    starts = (start + rng.randint(0, period - width) for start in range(0, item_count, period))
    return [
        {"low": first_id + start, "high": first_id + min(start + width, item_count) - 1}
        for start in starts
        if start < item_count
    ]


def measure_project_agreement(
    connection: Connection, actor: Actor, project: str, level: str | None = None, category: str | None = None
) -> AgreementReport:
    """Measure agreement over each item's current round. Only the owner gets real names and holdout annotations."""
    loaded_project = load_project(connection, actor, project, Permission.INSPECT)
    measurement_level = (
        MeasurementLevel.parse(level, field="level") if level else get_task_type(loaded_project.kind).measurement_level
    )
    conditions = [item_states.c.category == Category.parse(category, field="category").value] if category else []
    item_count = count_items(connection, loaded_project, *conditions) if conditions else loaded_project.item_count
    notes = []
    # The note must not depend on `category`, or it would reveal which categories the holdout has.
    if not loaded_project.has_permission(Permission.REVIEW) and count_items(
        connection, loaded_project, item_states.c.holdout
    ):
        item_count -= count_items(connection, loaded_project, *conditions, item_states.c.holdout)
        conditions.append(item_states.c.holdout.is_not(True))
        notes.append(msg("The holdout's items are not counted."))
    # With a quorum of two, an item that has two annotations is complete, so it needs no blinding.
    if loaded_project.quorum > 2 and loaded_project.has_permission(Permission.ANNOTATE):
        conditions.append(can_view_annotations(loaded_project))
        notes.append(msg("Items that are waiting for your annotation are omitted."))
    names = load_annotator_names(connection, loaded_project)
    item, member, label = _read_annotations(connection, loaded_project, conditions)
    agreement_input = AgreementInput.from_votes(
        item, find_id_indices(list(names), member), label, loaded_project.labels, measurement_level
    )
    report = agreement_input.build_report(loaded_project.name, item_count, list(names.values()), notes)
    return replace(report, per_clause=_measure_clauses(connection, loaded_project, item, conditions))


def load_annotator_names(connection: Connection, project: Project) -> dict[int, str]:
    """Return each member's name by id, sorted by name. An actor who may not see annotations gets pseudonyms."""
    name = MEMBER_NAME if project.has_permission(Permission.REVIEW) else members.c.pseudonym
    query = select(members.c.id, func.coalesce(name, members.c.pseudonym)).select_from(members.outerjoin(users))
    rows = connection.execute(query.where(members.c.project_id == project.id))
    return {row[0]: row[1] for row in sorted(rows, key=lambda row: (normalize_text(row[1]), row[0]))}


def find_id_indices(ids: list[int], values: Ints) -> Ints:
    """Return the index in `ids` of each of `values`."""
    min_id = min(ids, default=0)
    indices = np.zeros(max(ids, default=0) - min_id + 1, dtype=np.int64)
    indices[np.array(ids, dtype=np.int64) - min_id] = np.arange(len(ids))
    return indices[values - min_id]


def _measure_clauses(
    connection: Connection, project: Project, item: Ints, conditions: list[ColumnElement[bool]]
) -> dict[str, ClauseAgreement]:
    """Return the agreement on each clause that is cited with a positive label. `item` is from `_read_annotations`."""
    item_index = annotations.c.item_id - project.to_item_id(1)
    is_counted = project.build_visible_items_filter(annotations.c.item_id), IS_COUNTED_ANNOTATION, *conditions
    citation_query = select(citations.c.code, item_index).where(
        project.build_visible_items_filter(citations.c.item_id),
        citations.c.annotation_id == annotations.c.id,
        annotations.c.label.in_(project.labels.positive_codes),
        *is_counted,
    )
    cited_items: dict[str, list[int]] = defaultdict(list)
    for code, index in stream_rows(connection, citation_query):
        cited_items[code].append(index)
    if not cited_items:
        return {}
    unknown_query = select(annotations.c.unknown_clauses, item_index).where(
        annotations.c.unknown_clauses.is_not(None), *is_counted
    )
    unknown_items: dict[str, list[int]] = defaultdict(list)
    for codes, index in connection.execute(unknown_query):
        for code in codes:
            unknown_items[code].append(index)
    return measure_clause_agreement(item, cited_items, unknown_items)


def _read_annotations(
    connection: Connection, project: Project, conditions: list[ColumnElement[bool]]
) -> tuple[Ints, Ints, Ints]:
    """Return each annotation's item, member and label. The query packs them into one integer, for speed."""
    bounds = select(func.min(members.c.id), func.max(members.c.id)).where(members.c.project_id == project.id)
    min_member_id, max_member_id = (int(member_id or 0) for member_id in connection.execute(bounds).one())
    member_span, label_count = max_member_id - min_member_id + 1, len(project.labels.names)
    item_index = annotations.c.item_id - project.to_item_id(1)
    packed_codes = (
        item_index * member_span + (annotations.c.member_id - min_member_id)
    ) * label_count + annotations.c.label
    query = select(packed_codes).where(
        build_range_filter(annotations.c.item_id),
        build_range_filter(item_states.c.item_id),
        IS_COUNTED_ANNOTATION,
        *conditions,
    )
    item_and_member, label = np.divmod(read_integer_columns(connection, query, list_id_ranges(project))[0], label_count)
    item, member = np.divmod(item_and_member, member_span)
    return item, member + min_member_id, label
