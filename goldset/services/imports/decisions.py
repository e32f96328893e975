"""Record the gold owner's decisions from a file."""

from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import Connection, select

from goldset.db.bulk import iter_batches
from goldset.db.connection import AnyRow, Database
from goldset.db.tables.items import item_states
from goldset.domain import limits
from goldset.domain.enums import GoldSource, State
from goldset.domain.gold_clauses import ClauseAssessment
from goldset.domain.permissions import Permission
from goldset.domain.text import normalize_text, validate_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param, translate
from goldset.importers.decisions import DecisionRow, DecisionTable, read_decisions, select_decision_columns
from goldset.importers.evidence import read_evidence_cell
from goldset.importers.item_files import sample_table
from goldset.importers.roles import ItemColumnMapping
from goldset.services.access import Actor, Project, load_project
from goldset.services.decisions import Decision, resolve_items
from goldset.services.imports.clauses import ClauseMerger, load_clause_histories
from goldset.services.imports.comparison import load_item_histories
from goldset.services.imports.evidence import load_field_values
from goldset.services.imports.files import ImportPreview
from goldset.services.imports.named_fields import get_project_fields
from goldset.services.imports.options import ResolveOptions, get_requested_columns
from goldset.services.items.lookup import find_item_ids, list_clause_codes
from goldset.tabular.reader import Source, Table, read_table
from goldset.tabular.table import ErrorCollector

_STATES = select(*item_states.c["item_id", "round", "extra_annotation_count", "state", "gold", "origin", "category"])


@dataclass(frozen=True)
class ResolveFileResult:
    """The result of importing a file of decisions."""

    decided: int
    overruled: int  # items that were gold or excluded, and now have another outcome
    unchanged: int
    stale: tuple[str, ...]  # the ids of the unchanged items whose rows would restore a replaced value
    blank: int  # rows with no label
    columns: dict[str, str]
    dry_run: bool


def resolve_file(
    database: Database, actor: Actor, project: str, source: Source, options: ResolveOptions, *, dry_run: bool
) -> ResolveFileResult:
    """Record the decisions in `source` in one transaction.

    A row without a rationale uses the `reason` option, or else a default that names the file.
    """
    table, requested = _read_non_empty_table(source, options), get_requested_columns(options)
    reason = validate_text(options.get("reason") or "", limit=limits.RATIONALE_CHARACTERS, field="reason").strip()
    reason = reason or str(translate(msg("Decided in bulk, from {file}.", file=table.name[:200])))
    errors = ErrorCollector(table.name)
    with database.write() as connection:
        loaded_project = load_project(connection, actor, project, Permission.DECIDE)
        columns = select_decision_columns(table, requested, loaded_project.kind, get_project_fields(loaded_project))
        decision_table = read_decisions(table, columns, loaded_project.kind, loaded_project.labels, errors)
        item_ids = find_item_ids(connection, loaded_project, [decision.id for decision in decision_table.rows])
        assessments = _read_assessments(connection, loaded_project, decision_table, columns, errors)
        _report_unknown_references(connection, loaded_project, decision_table, item_ids, assessments, columns, errors)
        revised_ids, restored_ids = _merge_stored_clauses(
            connection, loaded_project, decision_table, item_ids, assessments
        )
        stale_ids = set()
        overriding_rows = []
        for decision, state, is_stale in _find_changes(
            connection, loaded_project, decision_table, item_ids, revised_ids
        ):
            if is_stale or decision.id in restored_ids:
                stale_ids.add(decision.id)
            elif _has_decision(state) and not options.get("update"):
                overriding_rows.append(decision.row)
        _report_overriding_rows(decision_table, sorted(overriding_rows), errors)
        errors.raise_if_any()
        decisions_by_id = {
            row.id: Decision(
                row.label,
                row.rationale if row.rationale.strip() else reason,
                row.category,
                assessments[row.id].clauses,
                assessments[row.id].evidence,
            )
            for row in decision_table.rows
            if row.id not in stale_ids
        }
        result = resolve_items(connection, actor, project, decisions_by_id, revised_ids=revised_ids)
        if dry_run:
            connection.rollback()
    return ResolveFileResult(
        decided=result.decided,
        overruled=result.overruled,
        unchanged=result.unchanged + len(stale_ids),
        stale=tuple(decision.id for decision in decision_table.rows if decision.id in stale_ids),
        blank=decision_table.blank_count,
        columns=columns.get_columns_by_role(),
        dry_run=dry_run,
    )


def preview_file(
    database: Database, actor: Actor, project: str, source: Source, options: ResolveOptions
) -> ImportPreview[ResolveFileResult]:
    """Return the result of a dry run of `resolve_file`, with invalid input reported in the preview."""
    with database.read() as connection:
        loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    preview = ImportPreview[ResolveFileResult]()
    try:
        table, columns = _read_non_empty_table(source, options), get_requested_columns(options)
        with suppress(InvalidInputError):
            columns = columns.infer_roles(table, "id")
            columns = select_decision_columns(
                table,
                get_requested_columns(options),
                loaded_project.kind,
                get_project_fields(loaded_project),
            )
        preview = replace(preview, sheets=table.sheets, sample=sample_table(table, columns, loaded_project.labels))
        return replace(preview, outcome=resolve_file(database, actor, project, table, options, dry_run=True))
    except InvalidInputError as error:
        return preview.with_error(error)


def _read_non_empty_table(source: Source, options: ResolveOptions) -> Table:
    table = read_table(source, encoding=options.get("encoding"), sheet=options.get("sheet"))
    if not len(table):
        raise InvalidInputError(msg("{file} has no items.", file=table.name), field="file")
    return table


def _read_assessments(
    connection: Connection,
    project: Project,
    decision_table: DecisionTable,
    columns: ItemColumnMapping,
    errors: ErrorCollector,
) -> dict[str, ClauseAssessment]:
    """Return each row's clauses and spans by id, and report invalid evidence."""
    assessments, messages = {row.id: ClauseAssessment(row.clauses) for row in decision_table.rows}, {}
    for rows in iter_batches([row for row in decision_table.rows if row.evidence]):
        values_by_id = load_field_values(connection, project, [row.id for row in rows])
        for row in (row for row in rows if row.id in values_by_id):
            try:
                codes, spans = read_evidence_cell(row.evidence, values_by_id[row.id], row.clauses, field_names={})
            except InvalidInputError as error:
                messages[row.row] = error.message
            else:
                assessments[row.id] = ClauseAssessment(codes, evidence=spans)
    errors.add_row_errors(decision_table.table, list(messages), columns.evidence, messages.__getitem__)
    return assessments


def _merge_stored_clauses(
    connection: Connection,
    project: Project,
    decision_table: DecisionTable,
    item_ids: Mapping[str, int],
    assessments: dict[str, ClauseAssessment],
) -> tuple[set[str], set[str]]:
    """Merge the stored spans into the `assessments` of the rows that keep their item's gold label.

    Returns:
        The ids of those rows that change the clauses or spans, and the ids among them that restore replaced ones.
    """
    merger, revised_ids, restored_ids = ClauseMerger.from_columns(project, None), set(), set()
    rows_by_item = {
        item_ids[row.id]: row for row in decision_table.rows if row.id in item_ids and assessments[row.id].clauses
    }
    for batch in iter_batches(rows_by_item):
        histories = load_clause_histories(connection, batch)
        for state in connection.execute(_STATES.where(item_states.c.item_id.in_(batch))).all():
            row = rows_by_item[state.item_id]
            if state.state != State.GOLD or project.labels.get_name(state.gold) != row.label:
                continue
            current, *earlier = histories[state.item_id].list_gold_assessments(
                state.gold, state.round, is_positive=state.gold in merger.positive_codes
            )
            given = assessments[row.id]
            assessments[row.id] = merger.merge(current, given, state.gold)
            if not merger.matches(current, given, state.gold):
                revised_ids.add(row.id)
                if any(merger.matches(old, given, state.gold) for old in earlier):
                    restored_ids.add(row.id)
    return revised_ids, restored_ids


def _find_changes(
    connection: Connection,
    project: Project,
    decision_table: DecisionTable,
    item_ids: Mapping[str, int],
    revised_ids: Set[str],
) -> Iterator[tuple[DecisionRow, AnyRow, bool]]:
    """Yield each row that differs from its item, the item's state, and whether the row restores a replaced value."""
    decisions_by_item = {item_ids[decision.id]: decision for decision in decision_table.rows if decision.id in item_ids}
    codes = {name: code for code, name in enumerate(project.labels.names)}
    for batch in iter_batches(decisions_by_item):
        changes = []
        for state in connection.execute(_STATES.where(item_states.c.item_id.in_(batch))).all():
            decision = decisions_by_item[state.item_id]
            label = None if decision.label is None else codes[decision.label]
            changes_label = state.state in (State.OPEN, State.DISPUTED) or state.gold != label
            changes_category = decision.category is not None and decision.category != state.category
            if changes_label or changes_category or decision.id in revised_ids:
                changes.append((state, decision, label, changes_label, changes_category))
        histories = load_item_histories(connection, project, [change[0] for change in changes])
        for state, decision, label, changes_label, changes_category in changes:
            history = histories.get(state.item_id)
            is_stale = history is not None and (
                (changes_label and label in history.labels)
                or (changes_category and decision.category in history.categories)
            )
            yield decision, state, is_stale


def _has_decision(state: AnyRow) -> bool:
    return state.state in (State.GOLD, State.EXCLUDED) and state.origin != GoldSource.UNANIMOUS


def _report_overriding_rows(decision_table: DecisionTable, rows: list[int], errors: ErrorCollector) -> None:
    if rows:
        errors.add_hint(msg("To replace existing decisions, set {update}.", update=param("update")))
        errors.add_row_errors(
            decision_table.table, rows, None, lambda _: msg("This item already has a different decision.")
        )


def _report_unknown_references(
    connection: Connection,
    project: Project,
    decision_table: DecisionTable,
    item_ids: Mapping[str, int],
    assessments: Mapping[str, ClauseAssessment],
    columns: ItemColumnMapping,
    errors: ErrorCollector,
) -> None:
    """Report the rows that name an unknown item or clause."""
    missing_ids = {decision.row: decision.id for decision in decision_table.rows if decision.id not in item_ids}
    errors.add_row_errors(
        decision_table.table,
        list(missing_ids),
        columns.id,
        lambda row: msg("No item has the id {id!r}.", id=missing_ids[row][:100]),
    )
    known_codes = set(map(normalize_text, list_clause_codes(connection, project)))
    unknown_codes = {
        decision.row: code
        for decision in decision_table.rows
        for code in assessments[decision.id].clauses
        if normalize_text(code) not in known_codes
    }
    errors.add_row_errors(
        decision_table.table,
        list(unknown_codes),
        columns.clauses,
        lambda row: msg("The policy has no clause {code!r}.", code=unknown_codes[row][:100]),
    )
