"""Lists the items behind a stored run's metrics, and the items whose gold label most runs contradict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypedDict, Unpack

import numpy as np

from goldset.db.connection import Database
from goldset.domain.arguments import validate_options
from goldset.domain.permissions import Permission
from goldset.domain.text import describe_invalid_choice
from goldset.errors import InvalidInputError
from goldset.scoring.aligned_run import AlignedRun, ClassificationOutcomes, RankingOutcomes, RowIndices
from goldset.scoring.clause_reports import find_wrong_reasons
from goldset.scoring.comparison import compute_win_mask
from goldset.scoring.evaluation import make_split_mismatch_error
from goldset.scoring.results import Mistake
from goldset.scoring.slices import compute_slice_mask, describe_rows, find_mistake_rows
from goldset.services.access import Actor
from goldset.services.runs.context import ScoringContext, load_scoring_context

ITEM_PAGE_SIZE = 50
SHOW_CHOICES = ("mistakes", "all", "missing", "unparsed", "wrong_reason")


class RunItemFilter(TypedDict, total=False):
    """Selects items of a run. `gold` and `predicted` are a cell of `matrix` or, with `by_label`, of `label_matrix`."""

    show: str  # one of SHOW_CHOICES; "mistakes" by default
    gold: int | None
    predicted: int | None  # -1 for no answer
    by_label: bool
    counted: bool  # include unanswered items in the cell that they are counted in
    threshold: float | None
    column: str | None  # only the items whose gold column has `value`
    value: str
    beats: int | None  # another run's id: only the items on which this run does better


@dataclass(frozen=True)
class RunItemPage:
    """A page of a run's items. `next` is the `start` of the next page, or None."""

    total: int
    items: Sequence[Mistake]
    next: int | None


@dataclass(frozen=True)
class SuspectItem:
    """An item that `wrong` of the `answered` runs got wrong. `item` has the prediction of one of those runs."""

    item: Mistake
    wrong: int
    answered: int


@dataclass(frozen=True)
class SuspectPage:
    """A page of the items that most runs get wrong. `next` is the `start` of the next page, or None."""

    runs: int
    total: int
    items: Sequence[SuspectItem]
    next: int | None


def list_run_items(
    database: Database,
    actor: Actor,
    /,
    project: str,
    run: int,
    *,
    start: int = 0,
    limit: int | None = ITEM_PAGE_SIZE,
    **filters: Unpack[RunItemFilter],
) -> RunItemPage:
    """Return a page of a run's mistakes, or of the items of one matrix cell or slice."""
    filters = validate_options(RunItemFilter, filters)
    return select_run_items(load_scoring_context(database, actor, project, run), run, filters, start, limit)


def select_run_items(
    context: ScoringContext, run_id: int, item_filter: RunItemFilter, start: int, limit: int | None
) -> RunItemPage:
    """Return a page of the run's items that match `item_filter`. A release is immutable, so `start` is stable."""
    run = context.get_run(run_id)
    context.require_split_access(run.holdout)
    aligned_run = context.load_aligned_run(run).with_threshold(item_filter.get("threshold"))
    rows = _filter_rows(aligned_run, item_filter)
    if (other_run_id := item_filter.get("beats")) is not None:
        other_run = context.get_run(other_run_id)
        if other_run.holdout != run.holdout:
            raise make_split_mismatch_error()
        other_outcomes = AlignedRun(aligned_run.gold, context.load_aligned_run(other_run).run).outcomes
        rows = rows[compute_win_mask(aligned_run.outcomes, other_outcomes)[rows]]
    if (column := item_filter.get("column")) is not None:
        rows = rows[compute_slice_mask(aligned_run, column, item_filter.get("value", ""))[rows]]
    page, next_start = _slice_page(rows, start, limit)
    return RunItemPage(len(rows), describe_rows(aligned_run, page), next_start)


def list_suspects(
    database: Database, actor: Actor, project: str, version: str, *, start: int = 0, limit: int | None = ITEM_PAGE_SIZE
) -> SuspectPage:
    """Return a page of the items that most runs get wrong, whose gold label may be wrong. For the owner only."""
    context = load_scoring_context(database, actor, project, version, Permission.REVIEW)
    suspects: list[SuspectItem] = []
    run_count = total = 0
    for holdout in (False, True):
        if len(stored_runs := context.list_latest_runs(holdout)) < 2:
            continue
        aligned_runs = context.load_runs_and_reports(stored_runs)[0]
        cache_key = "suspects", [run.id for run in stored_runs]
        rows, wrong_counts, answered_counts, example_runs = context.get_or_compute(
            cache_key, list[list[int]], partial(_count_wrong_runs, aligned_runs)
        )
        offset = max(0, start - total)
        positions = np.arange(len(rows))[offset : None if limit is None else offset + limit - len(suspects)]
        page_example_runs = np.array(example_runs, int)[positions]
        described = {
            int(position): item
            for run_index in np.unique(page_example_runs)
            for position, item in zip(
                positions[page_example_runs == run_index],
                describe_rows(aligned_runs[run_index], np.array(rows)[positions[page_example_runs == run_index]]),
                strict=True,
            )
        }
        suspects += [
            SuspectItem(described[position], wrong_counts[position], answered_counts[position])
            for position in positions.tolist()
        ]
        run_count, total = max(run_count, len(stored_runs)), total + len(rows)
    end = max(start, 0) + len(suspects)
    return SuspectPage(run_count, total, suspects, end if end < total else None)


def _count_wrong_runs(aligned_runs: Sequence[AlignedRun], limit: int = 5000) -> list[list[int]]:
    """Return the top suspects' rows, their wrong and answered run counts, and the index of the last wrong run."""
    wrong_counts, answered_counts, example_runs = np.zeros((3, len(aligned_runs[0].present)), np.int16)
    for run_index, aligned_run in enumerate(aligned_runs):
        outcomes = aligned_run.outcomes
        is_wrong = (
            outcomes.per_query[outcomes.headline] == 0 if isinstance(outcomes, RankingOutcomes) else outcomes.wrong
        )
        is_wrong = is_wrong & outcomes.answered
        wrong_counts += is_wrong
        answered_counts += outcomes.answered
        example_runs[is_wrong] = run_index
    rows = np.flatnonzero((wrong_counts >= 2) & (2 * wrong_counts > len(aligned_runs)))
    rows = rows[np.argsort(-wrong_counts[rows], kind="stable")][:limit]
    return [column.tolist() for column in (rows, wrong_counts[rows], answered_counts[rows], example_runs[rows])]


def _filter_rows(aligned_run: AlignedRun, item_filter: RunItemFilter) -> RowIndices:
    show = item_filter.get("show", "mistakes")
    if show not in SHOW_CHOICES:
        raise InvalidInputError(describe_invalid_choice(show, SHOW_CHOICES), field="show")
    outcomes = aligned_run.label_outcomes if item_filter.get("by_label") else aligned_run.outcomes
    gold_code, predicted_code = item_filter.get("gold"), item_filter.get("predicted")
    if isinstance(outcomes, ClassificationOutcomes) and gold_code is not None:
        mask = outcomes.gold == gold_code
        predicted = outcomes.predicted
        if item_filter.get("counted"):
            predicted = np.where(outcomes.answered, predicted, 1 - outcomes.gold)
        return np.flatnonzero(mask if predicted_code is None else mask & (predicted == predicted_code))
    if show == "mistakes" and item_filter.get("beats") is None:
        return find_mistake_rows(aligned_run)
    if show == "missing":
        return np.flatnonzero(~aligned_run.present)
    if show == "unparsed":
        return np.flatnonzero(aligned_run.present & ~aligned_run.outcomes.answered)
    if show == "wrong_reason":
        if (clauses := aligned_run.clause_outcomes) is None:
            return np.empty(0, np.int64)
        return np.flatnonzero(find_wrong_reasons(aligned_run, clauses)[1])
    return np.arange(len(aligned_run.present))


def _slice_page(rows: RowIndices, start: int, limit: int | None) -> tuple[RowIndices, int | None]:
    start = min(max(start, 0), len(rows))
    end = len(rows) if limit is None else start + limit
    return rows[start:end], end if end < len(rows) else None
