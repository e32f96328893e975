"""Selects the scored items that are most informative to label."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from goldset.domain.enums import MAX_SELECTED_ITEMS, Category, SelectionReason
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.importers.candidates import CandidateTable
from goldset.services.access import Project
from goldset.services.items.lookup import find_item_ids
from goldset.services.planning import find_gaps
from goldset.tabular.arrays import to_arrow
from goldset.tabular.cells import CATEGORIES

_LOOKUP_BATCH_SIZE = 2000


def select_candidate_rows(
    connection: Connection, project: Project, candidates: CandidateTable, *, count: int, threshold: float
) -> dict[int, SelectionReason]:
    """Return up to `count` row indices with their selection reason, taking from each reason's ranking in rotation.

    Rows with a known id or a repeated text are skipped.
    """
    if not 1 <= count <= MAX_SELECTED_ITEMS:
        raise InvalidInputError(
            msg(
                "The number of items to pick must be from 1 to {maximum:,}; got {count:,}.",
                maximum=MAX_SELECTED_ITEMS,
                count=count,
            ),
            field="count",
        )
    rankings = _rank_by_reason(candidates, find_gaps(connection, project).missing_counts, threshold)
    queue = deque((reason, _iter_new_rows(connection, project, candidates, rows)) for reason, rows in rankings)
    selected: dict[int, SelectionReason] = {}
    ids: set[str] = set()
    texts: set[str] = set()
    while queue and len(selected) < count:
        reason, rows = queue.popleft()
        for row, item_id, text in rows:
            if item_id not in ids and text not in texts:
                selected[row] = reason
                ids.add(item_id)
                texts.add(text)
                queue.append((reason, rows))
                break
    return selected


def _rank_by_reason(
    candidates: CandidateTable, missing_counts: Mapping[Category, int], threshold: float
) -> list[tuple[SelectionReason, NDArray[Any]]]:
    scores = np.ma.masked_invalid(candidates.scores)
    if not scores.count():
        raise InvalidInputError(msg("No row has a score to compare with the threshold."), field="threshold")
    if not scores.min() <= threshold <= scores.max():
        raise InvalidInputError(
            msg(
                "The threshold must be within the range of the scores, {low:g} to {high:g}; got {threshold:g}.",
                low=float(scores.min()),
                high=float(scores.max()),
                threshold=threshold,
            ),
            field="threshold",
        )
    mean, low, high = (values.filled(np.nan) for values in (scores.mean(1), scores.min(1), scores.max(1)))
    near_threshold = _sort_eligible_rows(np.isfinite(mean), np.abs(mean - threshold))
    disagreements = _sort_eligible_rows((low < threshold) & (high >= threshold), low - high)
    return [
        (SelectionReason.DISAGREEMENT, disagreements),
        (SelectionReason.THIN, _rank_underrepresented(candidates, missing_counts, mean, threshold)),
        (SelectionReason.THRESHOLD, near_threshold),
    ]


def _rank_underrepresented(
    candidates: CandidateTable, missing_counts: Mapping[Category, int], mean_scores: NDArray[Any], threshold: float
) -> NDArray[Any]:
    """Return rows of each category up to its missing count, interleaved in proportion.

    For a row that has no category, the mean score decides between violation and safe.
    """
    has_no_category = candidates.categories < 0
    inferred = {
        Category.VIOLATION: has_no_category & (mean_scores >= threshold),
        Category.SAFE: has_no_category & (mean_scores < threshold),
    }
    # The order is random, because sorting by score would fill the set with easy items.
    sort_keys = np.random.default_rng(0).random(len(mean_scores)) + has_no_category
    rows, positions = [np.empty(0, np.intp)], [np.empty(0)]
    for category, missing_count in missing_counts.items():
        if missing_count:
            is_match = (candidates.categories == CATEGORIES.index(category)) | inferred.get(category, False)
            rows.append(_sort_eligible_rows(is_match, sort_keys)[:missing_count])
            positions.append(np.arange(len(rows[-1])) / missing_count)
    return np.concatenate(rows)[np.argsort(np.concatenate(positions), kind="stable")]


def _sort_eligible_rows(is_eligible: NDArray[Any], sort_keys: NDArray[Any]) -> NDArray[Any]:
    rows = np.flatnonzero(is_eligible)
    return rows[np.argsort(sort_keys[rows], kind="stable")]


def _iter_new_rows(
    connection: Connection, project: Project, candidates: CandidateTable, rows: NDArray[Any]
) -> Iterator[tuple[int, str, str]]:
    """Yield the index, id and normalized text of each non-blank row that is not in the project."""
    for start in range(0, len(rows), _LOOKUP_BATCH_SIZE):
        batch = rows[start : start + _LOOKUP_BATCH_SIZE]
        ids, texts = (column.take(to_arrow(batch)).to_pylist() for column in (candidates.ids, candidates.texts))
        existing_items = find_item_ids(connection, project, ids)
        for row, item_id, text in zip(batch.tolist(), ids, texts, strict=True):
            if item_id not in existing_items and text.strip():
                yield row, item_id, normalize_text(text)
