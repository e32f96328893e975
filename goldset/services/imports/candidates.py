"""Import the rows of a scored file that are most useful to label. The readers are imported on first use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

lazy import numpy as np

from goldset.db.connection import Database
from goldset.domain.arguments import validate_options
from goldset.domain.enums import SelectionReason
from goldset.domain.permissions import Permission
from goldset.domain.reporting import Progress, ignore_progress
from goldset.i18n import msg
from goldset.services.access import Actor, load_project
from goldset.services.imports.entrypoints import import_items
from goldset.services.item_state import update_item_states
from goldset.services.items.lookup import find_item_ids
lazy from goldset.importers.candidates import read_candidates
lazy from goldset.importers.roles import ItemColumnMapping
lazy from goldset.services.candidates import select_candidate_rows
lazy from goldset.services.imports.named_fields import get_project_fields
lazy from goldset.services.imports.options import ColumnOptions, get_requested_columns, to_import_options
lazy from goldset.tabular.reader import read_table

if TYPE_CHECKING:
    from goldset.tabular.reader import Source


@dataclass(frozen=True)
class CandidateSelection:
    """The rows that `plans.pick` selected from a file."""

    added: int
    rows: int  # the number of rows in the file
    scores: tuple[str, ...]  # the columns that were read as scores
    picked: Mapping[SelectionReason, Sequence[str]]  # the item ids, by selection reason
    dry_run: bool


def import_candidates(
    database: Database,
    actor: Actor,
    /,
    project: str,
    source: Source,
    *,
    count: int = 100,
    threshold: float = 0.5,
    scores: Sequence[str] | None = None,
    dry_run: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
    progress: Progress = ignore_progress,
    **columns: Unpack[ColumnOptions],
) -> CandidateSelection:
    """Import the `count` rows of a scored file that are most useful to label.

    `columns` are as for `imports.add`.
    """
    with database.read() as connection:
        load_project(connection, actor, project, Permission.DECIDE)  # before the file is read
    progress(msg("Reading the file"), 0, None)
    table = read_table(source, encoding=encoding, sheet=sheet)
    with database.read() as connection:
        loaded_project = load_project(connection, actor, project, Permission.DECIDE)
        requested = get_requested_columns(validate_options(ItemColumnMapping, columns))
        candidates = read_candidates(table, loaded_project.kind, requested, scores, get_project_fields(loaded_project))
        rows = select_candidate_rows(connection, loaded_project, candidates, count=count, threshold=threshold)
    ids_by_reason = {
        reason: [candidates.ids[row].as_py() for row in rows if rows[row] is reason] for reason in SelectionReason
    }
    if rows:
        selected_table = candidates.table.take_rows(np.array(sorted(rows)))
        options = to_import_options(candidates.columns)
        import_items(database, actor, project, selected_table, dry_run=dry_run, progress=progress, **options)
    if not dry_run:
        _store_selection_reasons(database, actor, project, ids_by_reason)
    return CandidateSelection(len(rows), len(table), candidates.score_columns, ids_by_reason, dry_run)


def _store_selection_reasons(
    database: Database, actor: Actor, project: str, ids_by_reason: Mapping[SelectionReason, Sequence[str]]
) -> None:
    with database.write() as connection:
        loaded_project = load_project(connection, actor, project, Permission.DECIDE)
        for reason, ids in ids_by_reason.items():
            update_item_states(
                connection, find_item_ids(connection, loaded_project, ids).values(), selection_reason=reason.value
            )
