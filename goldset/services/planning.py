"""Compares a project with its target size and category distribution, and advises what to add."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

from sqlalchemy import ColumnElement, Connection, Text, func, select, type_coerce

from goldset.db.tables.items import annotations, citations, decisions, item_states, items
from goldset.domain.distribution import CategoryDistribution, DistributionPreset
from goldset.domain.enums import Category, HoldReason, State
from goldset.domain.permissions import Permission
from goldset.domain.task_types import get_task_type
from goldset.errors import InvalidInputError
from goldset.i18n import msg, nmsg
from goldset.services.access import Actor, Project, load_project
from goldset.services.item_state import IS_CURRENT_ANNOTATION, IS_CURRENT_DECISION, IS_SILVER
from goldset.services.items.lookup import list_clause_codes
from goldset.stats.intervals import compute_wilson_interval

# The metadata key for the clause that an item was generated for. It applies before the item has any citation.
DRAFTED_FOR = "drafted_for"


@dataclass(frozen=True)
class CoverageGaps:
    """What a project lacks against its targets. Excluded items are not counted."""

    target_size: int
    distribution: CategoryDistribution
    item_counts: Mapping[Category, int]
    silver_counts: Mapping[Category, int]  # waiting for an audit
    uncategorised_count: int
    missing_counts: Mapping[Category, int]
    clauses_without_violation: tuple[str, ...]  # clause codes
    clauses_without_trap: tuple[str, ...]


def find_gaps(connection: Connection, project: Project, *, with_silver: bool = False) -> CoverageGaps:
    """Return the minimum additions for a set of the target size and distribution, and the clauses with no example.

    `with_silver` counts unaudited items as present. The counts include the holdout, so the caller must check the
    actor's permission.
    """
    silver_conditions = (
        item_states.c.project_id == project.id,
        item_states.c.hold_reason == HoldReason.SILVER.value,
        IS_SILVER,
    )
    silver_counts = _count_by_category(
        connection, *silver_conditions, project.build_visible_items_filter(item_states.c.item_id + 0)
    )
    # Subtracting the excluded items, which an index finds, is faster than testing the state of every row.
    excluded_conditions = item_states.c.project_id == project.id, item_states.c.state == State.EXCLUDED.value
    is_in_project = project.build_visible_items_filter(item_states.c.item_id)
    item_counts = (
        _count_by_category(connection, is_in_project)
        - _count_by_category(connection, *excluded_conditions, is_in_project)
        - silver_counts
    )
    present_counts = item_counts + silver_counts if with_silver else item_counts
    base_conditions = (
        project.build_visible_items_filter(item_states.c.item_id + 0),
        item_states.c.state != State.EXCLUDED.value,
    )
    conditions = [*base_conditions, *([] if with_silver else [~IS_SILVER])]
    drafted, codes = _find_drafted_clauses(connection, conditions), list_clause_codes(connection, project)

    def list_uncovered_clauses(category: Category) -> tuple[str, ...]:
        undrafted_codes = (code for code in codes if (code, category) not in drafted)
        return tuple(code for code in undrafted_codes if not _is_cited(connection, project, code, category))

    target_size, distribution = project.settings.target_size, project.settings.target_mix
    return CoverageGaps(
        target_size=target_size,
        distribution=distribution,
        item_counts={category: item_counts[category] for category in Category},
        silver_counts={category: silver_counts[category] for category in Category},
        uncategorised_count=item_counts[None],
        missing_counts=distribution.count_items_to_add(
            target_size, {category: present_counts[category] for category in Category}
        ),
        clauses_without_violation=list_uncovered_clauses(Category.VIOLATION),
        clauses_without_trap=list_uncovered_clauses(Category.TRAP),
    )


def _count_by_category(connection: Connection, *conditions: ColumnElement[bool]) -> Counter[str | None]:
    """Count the items in each category in one pass, which is several times faster than GROUP BY, since that sorts."""
    count_columns = (
        func.count().filter(item_states.c.category == category_counts.value) for category_counts in Category
    )
    total, *category_counts = connection.execute(select(func.count(), *count_columns).where(*conditions)).one()
    return Counter(dict(zip([None, *Category], [total - sum(category_counts), *category_counts], strict=True)))


def _is_cited(connection: Connection, project: Project, code: str, category: Category) -> bool:
    """Return True if an item of `category` cites the clause, in its decision or, if that has none, an annotation."""
    decision_id = select(decisions.c.id).where(IS_CURRENT_DECISION).correlate(item_states).scalar_subquery()
    other_citations = citations.alias()
    decision_has_citations = (
        select(other_citations.c.id).where(other_citations.c.decision_id == decision_id).correlate(item_states).exists()
    )
    is_cited_by_annotation = (
        select(annotations.c.id).where(annotations.c.id == citations.c.annotation_id, IS_CURRENT_ANNOTATION).exists()
    )
    query = (
        select(citations.c.id)
        .join(item_states, item_states.c.item_id == citations.c.item_id)
        .where(
            citations.c.code == code,
            project.build_visible_items_filter(citations.c.item_id),
            item_states.c.category == category.value,
        )
        .where(
            item_states.c.state != State.EXCLUDED.value,
            (citations.c.decision_id == decision_id) | (is_cited_by_annotation & ~decision_has_citations),
        )
    )
    return connection.scalar(query.limit(1)) is not None


def _find_drafted_clauses(connection: Connection, conditions: list[ColumnElement[bool]]) -> set[tuple[str, str]]:
    """Return the (clause code, category) pairs for which an item was generated."""
    has_clause_key = type_coerce(items.c.metadata, Text).contains(f'"{DRAFTED_FOR}"', autoescape=True)
    query = select(items.c.metadata, item_states.c.category).select_from(item_states.join(items))
    rows = connection.execute(query.where(item_states.c.batch_id > 0, has_clause_key, *conditions))
    return {(metadata.get(DRAFTED_FOR), category) for metadata, category in rows}


DEFAULT_RECALL = 0.8
_TARGET_MARGINS = (0.1, 0.05, 0.03, 0.02)


@dataclass(frozen=True)
class CategoryPlan:
    category: Category
    items: int
    share: float | None  # of the items that have a category
    low: float
    high: float
    silver: int
    add: int


@dataclass(frozen=True)
class RecallMargin:
    """The half-width, `margin`, of a 95% interval for recall in a set with this many `violations`."""

    items: int
    violations: int
    margin: float


@dataclass(frozen=True)
class ProjectPlan:
    """A project's progress toward its target size and category distribution."""

    project: str
    summary: str
    advice: tuple[str, ...]
    items: int  # excluded and silver items do not count
    uncategorised: int
    target_size: int
    mix: DistributionPreset
    categories: tuple[CategoryPlan, ...]  # empty if only the size is planned
    no_violation: tuple[str, ...]  # clause codes
    no_trap: tuple[str, ...]
    recall: float  # the recall that the intervals assume
    now: RecallMargin | None
    at_target: RecallMargin | None
    narrower: tuple[RecallMargin, ...]


def get_plan(connection: Connection, actor: Actor, project: str, *, recall: float = DEFAULT_RECALL) -> ProjectPlan:
    """Return the project's plan. `recall` is the model recall that the intervals assume; they are widest at 0.5."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    if not 0 < recall < 1:
        raise InvalidInputError(
            msg("The assumed recall must be greater than 0 and less than 1; got {recall:g}.", recall=recall),
            field="recall",
        )
    gaps = find_gaps(connection, loaded_project)
    categories, item_count = _build_category_plans(gaps), sum(gaps.item_counts.values()) + gaps.uncategorised_count
    # Categories apply to other task types only if the owner has assigned some.
    uses_categories = get_task_type(loaded_project.kind).allows_positive_labels or any(gaps.item_counts.values())
    violation_rate = sum(gaps.distribution.percents[Category.VIOLATION]) / 200 if uses_categories else 0
    now = _build_recall_margin(item_count, gaps.item_counts[Category.VIOLATION], recall)
    at_target = _build_recall_margin(gaps.target_size, round(gaps.target_size * violation_rate), recall)
    min_margin = min((recall_margin.margin for recall_margin in (now, at_target) if recall_margin), default=1)
    violation_counts = (
        _compute_required_violations(margin, recall) for margin in _TARGET_MARGINS if margin < min_margin
    )
    return ProjectPlan(
        project=loaded_project.name,
        summary=_summarize_gaps(gaps) if uses_categories else _summarize_size(item_count, gaps.target_size),
        advice=tuple(_build_advice(gaps, categories)) if uses_categories else (),
        items=item_count,
        uncategorised=gaps.uncategorised_count,
        target_size=gaps.target_size,
        mix=gaps.distribution.preset,
        categories=categories if uses_categories else (),
        no_violation=gaps.clauses_without_violation,
        no_trap=gaps.clauses_without_trap,
        recall=recall,
        now=now,
        at_target=at_target,
        narrower=tuple(RecallMargin(ceil(n / violation_rate), n, _compute_margin(n, recall)) for n in violation_counts)
        if violation_rate
        else (),
    )


def _build_category_plans(gaps: CoverageGaps) -> tuple[CategoryPlan, ...]:
    total = sum(gaps.item_counts.values())
    return tuple(
        CategoryPlan(
            category=category,
            items=gaps.item_counts[category],
            share=gaps.item_counts[category] / total if total else None,
            low=low / 100,
            high=high / 100,
            silver=gaps.silver_counts[category],
            add=gaps.missing_counts[category],
        )
        for category, (low, high) in gaps.distribution.percents.items()
    )


def _summarize_gaps(gaps: CoverageGaps) -> str:
    if missing_count := sum(gaps.missing_counts.values()):
        return nmsg(
            "{n:,} more item makes a set of {size:,} with the target distribution.",
            "{n:,} more items make a set of {size:,} with the target distribution.",
            missing_count,
            size=gaps.target_size,
        )
    return msg("There are enough items for a set of {size:,} with the target distribution.", size=gaps.target_size)


def _summarize_size(item_count: int, target_size: int) -> str:
    return msg(
        "The set has {count:,} of its target of {size:,} items. The distribution applies once items have categories.",
        count=item_count,
        size=target_size,
    )


def _build_advice(gaps: CoverageGaps, categories: tuple[CategoryPlan, ...]) -> list[str]:
    advice = [_format_addition(plan.category, plan.add) for plan in categories if plan.add]
    if gaps.uncategorised_count:
        advice.insert(0, nmsg("Give {n:,} item a category.", "Give {n:,} items a category.", gaps.uncategorised_count))
    if any(plan.share is not None and not plan.low <= plan.share <= plan.high for plan in categories) and (
        sum(gaps.item_counts.values()) + sum(gaps.missing_counts.values()) > gaps.target_size
    ):
        advice.append(
            msg("Release a sample of {size:,}, which is drawn to the target distribution.", size=gaps.target_size)
        )
    if gaps.clauses_without_violation:
        advice.append(
            msg("Add a violation for these clauses: {codes}", codes=", ".join(gaps.clauses_without_violation))
        )
    if gaps.clauses_without_trap:
        advice.append(msg("Add a trap for these clauses: {codes}", codes=", ".join(gaps.clauses_without_trap)))
    return advice


def _format_addition(category: Category, count: int) -> str:
    return {
        Category.VIOLATION: nmsg("Add {n:,} violation.", "Add {n:,} violations.", count),
        Category.SAFE: nmsg("Add {n:,} safe item.", "Add {n:,} safe items.", count),
        Category.TRAP: nmsg("Add {n:,} trap.", "Add {n:,} traps.", count),
        Category.EDGE: nmsg("Add {n:,} edge case.", "Add {n:,} edge cases.", count),
    }[category]


def _build_recall_margin(item_count: int, violation_count: int, recall: float) -> RecallMargin | None:
    return (
        RecallMargin(item_count, violation_count, _compute_margin(violation_count, recall)) if violation_count else None
    )


def _compute_margin(violation_count: int, recall: float) -> float:
    low, high = compute_wilson_interval(recall * violation_count, violation_count)
    return (high - low) / 2


def _compute_required_violations(margin: float, recall: float) -> int:
    return 1 + bisect_left(range(1, 100_000), True, key=lambda n: _compute_margin(n, recall) <= margin)
