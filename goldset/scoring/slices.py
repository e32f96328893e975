"""Breaks a run's outcomes down by category, clause, language, tag and metadata, and lists its mistakes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.datasets.gold_set import GoldSet
from goldset.domain.enums import Category
from goldset.domain.fields import CONTENT_COLUMN_NAMES
from goldset.domain.metrics import describe_metric
from goldset.domain.task_types import get_task_type
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.scoring.aligned_run import (
    AlignedRun,
    ClassificationOutcomes,
    Outcomes,
    RankingOutcomes,
    RegressionOutcomes,
    RowIndices,
)
from goldset.scoring.mistake_details import add_fields_and_evidence, list_predicted_clauses, truncate_text
from goldset.scoring.results import Mistake, SliceBreakdown, SliceResult
from goldset.stats.means import estimate_true_rate
from goldset.stats.retrieval import MIN_RELEVANT_GRADE, rank_documents
from goldset.tabular.arrays import combine_chunks, dictionary_encode, fill_null, to_arrow, to_numpy, to_string_array
from goldset.tabular.columns import format_names, normalize_heading

MAX_SLICES_PER_COLUMN = 200
# A column that `by` does not name is broken down only within these limits.
_MAX_AUTOMATIC_VALUES, _MAX_AUTOMATIC_COLUMNS = 30, 12
# The breakdown by `clauses` scores the label, whichever clause the run cites. `per_clause` scores the clauses.
_AUTOMATIC_COLUMNS = {
    "clauses": msg("Label only, on the items of each gold clause"),
    "language": msg("Language"),
    "tags": msg("Tag"),
}
_OPTIONAL_COLUMNS = {
    "group": msg("Group"),
    "origin": msg("How it became gold"),
    "model_a": "model_a",
    "model_b": "model_b",
}


def slice_by_category(aligned_run: AlignedRun) -> dict[str, SliceResult]:
    gold = aligned_run.gold
    if not gold.has_column("category") or get_task_type(gold.kind).is_ranking:
        return {}
    codes = to_numpy(pc.index_in(gold.read_column("category"), value_set=to_string_array(list(Category))), null=-1)
    category_rows = {
        category.value: (category.caption, np.flatnonzero(codes == code)) for code, category in enumerate(Category)
    }
    return {
        name: _build_full_slice(caption, aligned_run.outcomes.take_rows(rows))
        for name, (caption, rows) in category_rows.items()
        if len(rows)
    }


def slice_by_contamination(aligned_run: AlignedRun, contaminated_ids: Sequence[str]) -> dict[str, SliceResult]:
    is_contaminated = _to_unit_mask(
        aligned_run, to_numpy(pc.is_in(aligned_run.gold.ids, value_set=to_string_array(contaminated_ids)))
    )
    return {
        "clean": _build_full_slice(msg("Clean"), aligned_run.outcomes.take_rows(~is_contaminated)),
        "contaminated": _build_full_slice(msg("Contaminated"), aligned_run.outcomes.take_rows(is_contaminated)),
    }


def _build_full_slice(name: str, outcomes: Outcomes) -> SliceResult:
    metrics = (
        outcomes.compute_metrics()
        | outcomes.compute_slice_metrics()
        | {"answer_rate": estimate_true_rate(outcomes.answered, outcomes.groups)}
    )
    counts = (
        outcomes.confusion.counts if isinstance(outcomes, ClassificationOutcomes) and outcomes.names is None else None
    )
    return SliceResult(name, len(outcomes.answered), int(outcomes.wrong.sum()), metrics, counts)


def build_breakdowns(aligned_run: AlignedRun, column_names: Sequence[str]) -> list[SliceBreakdown]:
    """Return a breakdown for each of `column_names`, and for each other gold column that has few distinct values."""
    gold = aligned_run.gold
    requested = [_resolve_column(gold, name) for name in column_names]
    results: list[SliceBreakdown] = []
    for name in dict.fromkeys([*requested, *filter(gold.has_column, _AUTOMATIC_COLUMNS), *gold.metadata_names]):
        if name not in requested and len(results) >= _MAX_AUTOMATIC_COLUMNS:
            break
        is_builtin = name not in gold.metadata_names
        values, rows = _flatten_column(gold.read_column(name) if is_builtin else gold.read_metadata_column(name))
        is_required = name in requested or name in ("clauses", "tags")
        if not is_required and len(pc.unique(values[:2000])) > _MAX_AUTOMATIC_VALUES:
            continue
        distinct_values, value_indices = dictionary_encode(values)
        if is_required or 1 < len(distinct_values) <= min(_MAX_AUTOMATIC_VALUES, len(gold) // 2):
            caption = (_AUTOMATIC_COLUMNS | _OPTIONAL_COLUMNS)[name] if is_builtin else name
            slices = _build_sorted_slices(
                aligned_run, _iter_slice_rows(aligned_run, distinct_values, value_indices, rows)
            )
            results.append(SliceBreakdown(name, caption, slices, max(0, len(distinct_values) - MAX_SLICES_PER_COLUMN)))
    return [breakdown for breakdown in results if breakdown.slices]


def compute_slice_mask(aligned_run: AlignedRun, column: str, value: str) -> NDArray[np.bool_]:
    """Return True for each item, or query, whose `column` has `value`."""
    gold = aligned_run.gold
    name = "category" if column == "category" else _resolve_column(gold, column)
    values, rows = _flatten_column(
        gold.read_metadata_column(name) if name in gold.metadata_names else gold.read_column(name)
    )
    mask = np.zeros(len(gold), bool)
    mask[rows[to_numpy(pc.is_in(values, value_set=to_string_array([value])))]] = True
    return _to_unit_mask(aligned_run, mask)


def _to_unit_mask(aligned_run: AlignedRun, item_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Convert a mask of items to a mask of scored units. A query is selected if any of its documents is."""
    if not get_task_type(aligned_run.gold.kind).is_ranking:
        return item_mask
    return np.isin(np.arange(len(aligned_run.present)), _compute_query_indices(aligned_run)[item_mask])


def _resolve_column(gold: GoldSet, name: str) -> str:
    known_names = [*gold.metadata_names, *filter(gold.has_column, _AUTOMATIC_COLUMNS | _OPTIONAL_COLUMNS)]
    for candidate in known_names:
        if normalize_heading(candidate) in (normalize_heading(name), normalize_heading(name) + "s"):
            return candidate
    message = msg(
        "{file} has no column {name!r}. Its columns are: {columns}.",
        file=gold.name,
        name=name,
        columns=format_names(known_names),
    )
    raise InvalidInputError(message, field="by")


def _flatten_column(column: pa.ChunkedArray) -> tuple[pa.Array, RowIndices]:
    """Return the values of `column`, and the item row of each. An item may have no value, or several."""
    values = combine_chunks(column)
    if pa.types.is_list(values.type):
        return values.flatten(), to_numpy(pc.list_parent_indices(values))
    return values.drop_null(), np.flatnonzero(to_numpy(values.is_valid()))


def _iter_slice_rows(
    aligned_run: AlignedRun, distinct_values: pa.Array, value_indices: NDArray[Any], rows: RowIndices
) -> Iterator[tuple[str, RowIndices]]:
    """Yield the name and the unit rows of each slice, for the most frequent values."""
    sizes = np.bincount(value_indices, minlength=len(distinct_values))
    order = np.argsort(value_indices.astype(np.int16) if len(distinct_values) < 2**15 else value_indices, kind="stable")
    ends = np.cumsum(sizes)
    units = _compute_query_indices(aligned_run) if get_task_type(aligned_run.gold.kind).is_ranking else None
    largest = np.argsort(-sizes, kind="stable")[:MAX_SLICES_PER_COLUMN]
    for code, name in zip(largest, distinct_values.take(to_arrow(largest)).to_pylist(), strict=True):
        members = rows[order[ends[code] - sizes[code] : ends[code]]]
        yield name, members if units is None else np.setdiff1d(units[members], [-1])


def _compute_query_indices(aligned_run: AlignedRun) -> NDArray[Any]:
    queries = fill_null(combine_chunks(aligned_run.gold.read_column("group")), "")
    return to_numpy(pc.index_in(queries, value_set=to_string_array(aligned_run.retrieval.queries)), null=-1)


def _build_sorted_slices(aligned_run: AlignedRun, slice_rows: Iterator[tuple[str, RowIndices]]) -> list[SliceResult]:
    """Return a result for each slice that has rows, worst first."""
    sort_metric = aligned_run.outcomes.slice_sort_metric
    sign = 1 if describe_metric(sort_metric).higher_is_better else -1
    subsets = ((name, aligned_run.outcomes.take_rows(rows)) for name, rows in slice_rows if len(rows))
    results = [
        SliceResult(name[:200], len(subset.answered), int(subset.wrong.sum()), subset.compute_slice_metrics())
        for name, subset in subsets
    ]

    def get_sort_key(result: SliceResult) -> tuple[float, int, str]:
        value = result.metrics[sort_metric].value
        return -np.inf if value is None else sign * value, -result.items, result.name

    return sorted(results, key=get_sort_key)


_MISTAKE_COLUMNS = ("id", "gold", "category", "rationale", "clauses", "unknown_clauses", *CONTENT_COLUMN_NAMES)


def find_mistake_rows(aligned_run: AlignedRun) -> RowIndices:
    """Return the rows of the mistakes: in id order or, for ratings and rankings, with the largest error first."""
    outcomes = aligned_run.outcomes
    rows = np.flatnonzero(outcomes.wrong)
    if isinstance(outcomes, RegressionOutcomes):
        return rows[np.argsort(-np.nan_to_num(outcomes.errors[rows], nan=np.inf), kind="stable")]
    if isinstance(outcomes, RankingOutcomes):
        return rows[np.argsort(outcomes.per_query[outcomes.headline][rows], kind="stable")]
    return rows


def describe_rows(aligned_run: AlignedRun, rows: RowIndices) -> list[Mistake]:
    """Return each row's item, with the gold rationale and the model's output."""
    outcomes, run = aligned_run.outcomes, aligned_run.run
    if not len(rows):
        return []
    if isinstance(outcomes, RankingOutcomes):
        return [_describe_query(aligned_run, outcomes, row) for row in rows.tolist()]
    items = aligned_run.gold.take_items(rows, *_MISTAKE_COLUMNS).to_pylist()
    scores = run.get_numbers("score") if isinstance(outcomes, ClassificationOutcomes) else None
    model_texts = zip(
        run.get_texts("answer", rows), run.get_texts("words", rows), run.get_texts("error", rows), strict=True
    )
    mistakes = [
        Mistake(
            id=item["id"],
            kind=kind,
            gold=item["gold"],
            prediction=truncate_text(prediction or answer),
            score=None if scores is None or np.isnan(scores[row]) else float(scores[row]),
            category=item["category"],
            text=truncate_text(item["text"] or ""),
            rationale=truncate_text(item["rationale"] or ""),
            words=truncate_text(error if error and kind == "unparsed" else raw_output),
            image=item["image"],
            answer_a=item["answer_a"] and truncate_text(item["answer_a"]),
            answer_b=item["answer_b"] and truncate_text(item["answer_b"]),
            clauses=tuple(item["clauses"] or ()),
            unknown_clauses=tuple(item["unknown_clauses"] or ()),
            predicted_clauses=predicted_clauses,
        )
        for row, item, kind, prediction, predicted_clauses, (answer, raw_output, error) in zip(
            rows.tolist(),
            items,
            _classify_outcomes(aligned_run, rows),
            _format_predictions(aligned_run, rows),
            list_predicted_clauses(aligned_run, rows),
            model_texts,
            strict=True,
        )
    ]
    return add_fields_and_evidence(aligned_run, rows, mistakes)


def get_binary_class_names(aligned_run: AlignedRun) -> list[str]:
    """Return the display names of the negative class and the positive class."""
    labels = aligned_run.gold.labels
    return [" / ".join(name for name in labels.names if name not in labels.positive), " / ".join(labels.positive)]


def _classify_outcomes(aligned_run: AlignedRun, rows: RowIndices) -> list[str]:
    outcomes = aligned_run.outcomes.take_rows(rows)
    cases = {"missing": ~aligned_run.present[rows], "unparsed": ~outcomes.answered, "right": ~outcomes.wrong}
    if isinstance(outcomes, ClassificationOutcomes) and outcomes.names is None:
        cases |= {"miss": outcomes.gold == 1, "false_alarm": outcomes.gold == 0}
    return [str(kind) for kind in np.select(list(cases.values()), list(cases), "wrong")]


def _format_predictions(aligned_run: AlignedRun, rows: RowIndices) -> list[str]:
    """Return each row's prediction as a gold label, or an empty string if it is not one."""
    outcomes = aligned_run.label_outcomes or aligned_run.outcomes
    if not isinstance(outcomes, ClassificationOutcomes):
        return [""] * len(rows)
    names = [*(outcomes.names or get_binary_class_names(aligned_run)), ""]
    return [names[code] for code in outcomes.predicted[rows].tolist()]


def _describe_query(aligned_run: AlignedRun, outcomes: RankingOutcomes, row: int) -> Mistake:
    query = aligned_run.retrieval.queries[row]
    grades, top_documents = aligned_run.judgements[query], rank_documents(aligned_run.ranking.get(query, {}))[:10]
    relevant_documents = sorted(
        (document for document in grades if grades[document] >= MIN_RELEVANT_GRADE),
        key=lambda document: (-grades[document], document),
    )
    hit_count = sum(grades.get(document, 0) >= MIN_RELEVANT_GRADE for document in top_documents)
    return Mistake(
        id=truncate_text(query),
        kind="missing" if not top_documents else "wrong" if outcomes.wrong[row] else "right",
        gold=truncate_text(", ".join(relevant_documents[:5])),
        prediction=truncate_text(", ".join(top_documents[:5])),
        score=float(outcomes.per_query[outcomes.headline][row]),
        category=None,
        text="",
        rationale="",
        words=msg("Relevant documents in the top 10: {found} of {n:,}.", found=hit_count, n=len(relevant_documents)),
    )
