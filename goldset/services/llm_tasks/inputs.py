"""Read an LLM task's inputs from a project: its policy, unlabelled items, gold examples and coverage gaps."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import Connection, func, select

from goldset.db.tables.items import item_states, items
from goldset.domain.content import Content
from goldset.domain.enums import Category, State
from goldset.domain.fields import FieldType
from goldset.domain.task_types import get_task_type
from goldset.domain.text import validate_name
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.judging.generation import MAX_DRAFTS, GenerationSpec, GoldExample, allocate_counts, build_generation_specs
from goldset.judging.prompts import PromptContext
from goldset.judging.requests import remove_quoting_examples
from goldset.services.access import Project
from goldset.services.items.lookup import CONTENT_COLUMNS, build_content, list_clause_codes, validate_clause_codes
from goldset.services.planning import CoverageGaps, find_gaps
from goldset.services.policy.clauses import read_policy
from goldset.services.policy.quotations import create_text_selector, iter_content_batches

_MAX_EXAMPLES_PER_CATEGORY = 200
_MAX_EXAMPLE_LENGTH = 2000
_LANGUAGE_SAMPLE_SIZE = 2000
_UNSTARTED_CONDITIONS = (
    item_states.c.state == State.OPEN.value,
    ~item_states.c.is_started,
    item_states.c.hold_reason.is_(None),
    item_states.c.batch_id.is_(None),
    item_states.c.holdout.is_not(True),  # an undone decision leaves a holdout item open
)


def load_prompt_context(connection: Connection, project: Project, rubric: str | None) -> PromptContext:
    """Return the project's prompt context, without the policy examples that quote a gold or holdout item."""
    policy = read_policy(connection, project)
    is_gold_or_holdout = (item_states.c.state == State.GOLD.value) | item_states.c.holdout
    selector = create_text_selector(connection, project)
    gold_texts = (
        text
        for contents in iter_content_batches(connection, project, is_gold_or_holdout)
        for content in contents.values()
        for _, text in selector.select_texts(content)
    )
    instructions = project.settings.build_guidance(policy.instructions, project.labels.names)
    clauses = remove_quoting_examples(policy.clauses, gold_texts)
    return PromptContext(project.kind, project.labels, instructions, clauses, rubric, project.named_fields)


def count_unstarted_items(connection: Connection, project: Project, limit: int | None) -> tuple[int, int]:
    """Return the number of open items that no annotator or model has started, and the last one's stored id.

    At most `limit` items are counted.
    """
    query = select(item_states.c.item_id).where(
        project.build_visible_items_filter(item_states.c.item_id), *_UNSTARTED_CONDITIONS
    )
    subquery = query.order_by(item_states.c.item_id).limit(limit).subquery()
    count, last_item_id = connection.execute(select(func.count(), func.max(subquery.c.item_id))).one()
    return count, last_item_id or 0


def iter_unstarted_items(
    connection: Connection, project: Project, last_item_id: int, limit: int | None = None
) -> Iterator[tuple[str, Content]]:
    """Yield (id, content) for up to `limit` unstarted items whose stored id is at most `last_item_id`."""
    query = select(items.c.external_id, *CONTENT_COLUMNS).select_from(items.join(item_states))
    query = (
        query.where(project.build_visible_items_filter(items.c.id), items.c.id <= last_item_id, *_UNSTARTED_CONDITIONS)
        .order_by(items.c.id)
        .limit(limit)
    )
    return ((row.external_id, build_content(project, row)) for row in connection.execute(query))


def load_gold_examples(connection: Connection, project: Project) -> list[GoldExample]:
    """Return gold items to show as examples, excluding any that shares a group or translation key with the holdout."""
    key_query = select(*items.c["group_key", "translation_key"]).select_from(items.join(item_states))
    holdout_keys = {
        key
        for row in connection.execute(
            key_query.where(project.build_visible_items_filter(items.c.id), item_states.c.holdout)
        )
        for key in row
    }
    query = (
        select(*CONTENT_COLUMNS, *items.c["language", "translation_key"])
        .select_from(items.join(item_states))
        .where(
            project.build_visible_items_filter(items.c.id),
            item_states.c.state == State.GOLD.value,
            item_states.c.holdout.is_not(True),
        )
        .where(items.c.image.is_(None), func.length(items.c.text) <= _MAX_EXAMPLE_LENGTH)
        .order_by(items.c.id)
        .limit(_MAX_EXAMPLES_PER_CATEGORY)
    )
    return [
        GoldExample(category, build_content(project, row), row.language, row.group_key)
        for category in Category
        for row in connection.execute(query.where(item_states.c.category == category.value))
        if holdout_keys.isdisjoint({row.group_key, row.translation_key} - {None})
    ]


def list_common_languages(connection: Connection, project: Project) -> list[str]:
    """Return the languages of at least 10% of the first items, most frequent first."""
    query = (
        select(items.c.language)
        .where(project.build_visible_items_filter(items.c.id))
        .order_by(items.c.id)
        .limit(_LANGUAGE_SAMPLE_SIZE)
    )
    counts = Counter(filter(None, connection.scalars(query)))
    return [name for name, count in counts.most_common() if 10 * count >= counts.total()]


def iter_text_only_contents(connection: Connection, project: Project) -> Iterator[Content]:
    """Yield the content of each item that has no image."""
    for contents in iter_content_batches(connection, project, items.c.image.is_(None)):
        yield from contents.values()


def plan_generation(
    connection: Connection,
    project: Project,
    *,
    count: int | None,
    categories: Sequence[str],
    clauses: Sequence[str],
    languages: Sequence[str],
    use_gold: bool,
) -> list[GenerationSpec]:
    """Return the specs that fill the project's gaps, or that generate `count` items.

    Silver items that await an audit count as present, so that a repeated request does not fill a gap twice.
    """
    if not get_task_type(project.kind).allows_positive_labels:
        raise InvalidInputError(msg("Only a review project's items can be drafted. Others can be pre-labelled."))
    if project.named_fields and all(spec.type is FieldType.IMAGE for spec in project.named_fields):
        raise InvalidInputError(
            msg("Every field of {project} is an image, so no item can be drafted.", project=project.name)
        )
    requested_categories = [Category.parse(name, field="categories") for name in categories] or list(Category)
    project_codes = list_clause_codes(connection, project)
    codes = validate_clause_codes(clauses, project_codes) or project_codes
    gaps = find_gaps(connection, project, with_silver=True)
    uncovered_clauses = {
        category: [code for code in uncovered_codes if code in codes]
        for category, uncovered_codes in (
            (Category.VIOLATION, gaps.clauses_without_violation),
            (Category.TRAP, gaps.clauses_without_trap),
        )
    }
    counts = _allocate_category_counts(
        gaps,
        {
            category: max(gaps.missing_counts[category], len(uncovered_clauses.get(category, ())))
            for category in requested_categories
        },
        count,
    )
    target_languages = [validate_name(name, field="languages") for name in languages] or list_common_languages(
        connection, project
    )
    return build_generation_specs(counts, codes, uncovered_clauses, target_languages, pair_traps=not use_gold)


def _allocate_category_counts(
    gaps: CoverageGaps, missing_counts: Mapping[Category, int], count: int | None
) -> Mapping[Category, int]:
    total = sum(missing_counts.values())
    if count is not None:
        return allocate_counts(
            count,
            missing_counts
            if total
            else {category: sum(gaps.distribution.percents[category]) + 1e-9 for category in missing_counts},
        )
    if not total:
        raise InvalidInputError(
            msg("The project has no gap to fill. To draft items anyway, specify {count}.", count=param("count")),
            field="count",
        )
    return missing_counts if total <= MAX_DRAFTS else allocate_counts(MAX_DRAFTS, missing_counts)
