"""Aligns predictions with gold items.

Every gold item gets a row, whether or not the model answered. For a relevance set the run is a ranking for each query,
which keeps unjudged documents.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.datasets.clause_states import find_clause_cells
from goldset.datasets.gold_set import WITHHELD, GoldSet
from goldset.domain.enums import Split
from goldset.domain.task_types import get_task_type
from goldset.errors import InvalidInputError
from goldset.i18n import msg, nmsg, param
from goldset.scoring.aligned_run import CLAUSE_COLUMN, USAGE_METRICS, AlignedRun, RowIndices, RunColumns
from goldset.scoring.answers import (
    AnswerParser,
    NumericColumns,
    describe_unparsed_answers,
    diagnose_missing_ids,
    diagnose_unparsed_rows,
    is_answered,
    list_usage_notes,
    make_low_coverage_error,
    mask_answers,
    mask_failed_rows,
    read_labels,
    read_numeric_predictions,
)
from goldset.scoring.clause_answers import ClauseAnswers, ClauseParser, read_clause_answers
from goldset.scoring.gates import resolve_split
from goldset.scoring.options import DEFAULT_THRESHOLD, ScoringOptions
from goldset.scoring.predictions import Predictions
from goldset.tabular import cells
from goldset.tabular.arrays import (
    combine_chunks,
    dictionary_encode,
    exclude_values,
    fill_null,
    to_arrow,
    to_numpy,
    to_string_array,
    to_string_scalar,
)
from goldset.tabular.blocks import mask_values
from goldset.tabular.columns import SYNONYMS, normalize_heading, require_column
from goldset.tabular.table import ErrorCollector
from goldset.tabular.validation import reject_altered_ids


def read_ranking(gold: GoldSet, predictions: Predictions, numbers: NumericColumns) -> RunColumns:
    """Return the scored documents of the gold set's queries, sorted by query and document."""
    table, scores = predictions.table, numbers["score"]
    documents = combine_chunks(cells.normalize_ids(table[predictions.roles["id"]]))
    item_queries = fill_null(combine_chunks(gold.read_column("group")), "")
    queries, gold_queries = _resolve_queries(gold, predictions, documents, item_queries), pc.unique(item_queries)
    documents = _resolve_item_ids(gold, predictions.roles["id"], item_queries, queries, documents)
    reject_altered_ids(table.name, gold_queries, pc.unique(queries))
    reject_altered_ids(table.name, pc.unique(gold.ids), pc.unique(documents))
    is_gold_query = to_numpy(pc.is_in(queries, value_set=gold_queries))
    _reject_duplicate_documents(predictions, queries, documents, is_gold_query)
    # Sort by query and document, so that the run's digest is independent of the file's row order.
    order = pc.sort_indices(pa.table({"q": queries, "d": documents}), [("q", "ascending"), ("d", "ascending")])
    rows = to_numpy(order).astype(np.int64)
    rows = rows[(is_gold_query & ~np.isnan(scores))[rows]]
    columns = {"query": queries.take(to_arrow(rows)), "document": documents.take(to_arrow(rows))}
    numeric_columns = {name: values[rows] for name, values in numbers.items()}
    unranked_count = int((is_gold_query & np.isnan(scores)).sum())
    return RunColumns(
        name=predictions.name,
        row_count=len(rows),
        columns=frozenset({*numeric_columns, *columns}),
        read_numbers=numeric_columns.__getitem__,
        read_texts=lambda name, subset: columns[name].take(to_arrow(subset)),
        extra_count=len(exclude_values(pc.unique(queries), gold_queries)),
        unranked_count=unranked_count,
        notes=tuple(list_usage_notes(predictions)),
    )


def validate_ranking(aligned_run: AlignedRun, predictions: Predictions) -> AlignedRun:
    """Return `aligned_run`, with a note if queries were omitted. Raise if it does not match the gold set."""
    # On a holdout every query counts here, so that no error depends on which queries have a relevant document.
    answered = (
        np.isin(list(aligned_run.judgements), list(aligned_run.ranking))
        if aligned_run.holdout
        else aligned_run.outcomes.answered
    )
    file_name = predictions.table.name
    if not len(answered):
        raise InvalidInputError(msg("No query has a relevant document."), field="gold")
    if 2 * answered.sum() < len(answered):
        if aligned_run.run.unranked_count > aligned_run.run.row_count:
            cause: str = msg("Most of its scores are not numbers.")
        else:
            gold_queries = to_string_array(list(aligned_run.judgements))
            run_values = predictions.get_column("group")
            extra_queries = (
                to_string_array([]) if run_values is None else exclude_values(pc.unique(run_values), gold_queries)
            )
            cause = diagnose_missing_ids(predictions, gold_queries, "group", extra_queries)
        raise make_low_coverage_error(file_name, int(answered.sum()), len(answered), cause, "group")
    if not any(
        aligned_run.judgements.get(query, {}).keys() & documents.keys()
        for query, documents in aligned_run.ranking.items()
    ):
        run_values = pc.unique(predictions.table[predictions.roles["id"]])
        cause = diagnose_missing_ids(predictions, aligned_run.gold.ids, "id", run_values)
        raise InvalidInputError(
            msg("No document in {file} has been judged. {cause}", file=file_name, cause=cause), field="id"
        )
    if omitted_count := len(aligned_run.retrieval.without_relevant):
        note = msg("Queries with no relevant document are left out: {n:,}.", n=omitted_count)
        return replace(aligned_run, run=aligned_run.run.with_notes(note))
    return aligned_run


def _resolve_queries(gold: GoldSet, predictions: Predictions, documents: pa.Array, item_queries: pa.Array) -> pa.Array:
    """Return each row's query. The file may omit the column if each document id belongs to one query."""
    if (column := predictions.get_column("group")) is not None:
        # Queries are matched without surrounding whitespace, and take the gold set's spelling.
        gold_queries = pc.unique(item_queries)
        indices = pc.index_in(combine_chunks(cells.normalize_ids(column)), value_set=cells.normalize_ids(gold_queries))
        return pc.coalesce(gold_queries.take(indices), combine_chunks(column))
    if len(pc.unique(gold.ids)) < len(gold):
        require_column(predictions.table, "group")
    return fill_null(item_queries.take(pc.index_in(documents, value_set=gold.ids)), "")


def _resolve_item_ids(
    gold: GoldSet, id_column: str, item_queries: pa.Array, queries: pa.Array, documents: pa.Array
) -> pa.Array:
    """Map `documents` to item ids.

    A document that is judged for several queries is several items, and its original id is in their metadata.
    """
    names = [
        name
        for name in gold.metadata_names
        if normalize_heading(name) in (normalize_heading(id_column), *SYNONYMS["id"])
    ]
    item_ids, best_match_count = documents, _count_matches(documents, gold.ids) if names else 0
    for name in names:
        original_ids = cells.normalize_ids(fill_null(combine_chunks(gold.read_metadata_column(name)), ""))
        gold_keys = _build_pair_keys(item_queries, combine_chunks(original_ids))
        run_keys = _build_pair_keys(queries, documents)
        match_count = _count_matches(run_keys, gold_keys)
        if match_count > best_match_count and len(pc.unique(gold_keys)) == len(gold_keys):
            item_ids = pc.coalesce(gold.ids.take(pc.index_in(run_keys, value_set=gold_keys)), documents)
            best_match_count = match_count
    return item_ids


def _build_pair_keys(queries: pa.Array, documents: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(queries, documents, to_string_scalar("\x00"))


def _count_matches(values: pa.Array, value_set: pa.Array) -> int:
    return int(to_numpy(pc.is_in(values, value_set=value_set)).sum())


def _reject_duplicate_documents(
    predictions: Predictions, queries: pa.Array, documents: pa.Array, is_gold_query: np.ndarray
) -> None:
    pairs = dictionary_encode(queries)[1].astype(np.int64) * len(documents) + dictionary_encode(documents)[1]
    is_duplicate = is_gold_query.copy()
    is_duplicate[np.unique(pairs, return_index=True)[1]] = False

    def describe_error(row: int) -> str:
        return msg("The document {id!r} is listed twice for one query.", id=documents[int(row)].as_py()[:80])

    errors = ErrorCollector(predictions.table.name)
    errors.add_row_errors(predictions.table, np.flatnonzero(is_duplicate), None, describe_error)
    errors.raise_if_any()


def align_predictions(gold: GoldSet, predictions: Predictions, options: ScoringOptions) -> list[AlignedRun]:
    """Return the run on each split that `options` selects: the public split, then the holdout."""
    clause_parser = ClauseParser(gold, options.get("map", {}))
    parser = AnswerParser.from_label_map(gold.labels, clause_parser.select_label_entries())
    gold_splits = _list_labelled_splits(gold)
    selected_splits = select_splits(gold, resolve_split(options))
    if get_task_type(gold.kind).is_ranking:
        run = read_ranking(gold, predictions, read_numeric_predictions(predictions, parser, ranking=True))
        aligned_runs = [
            AlignedRun(split_gold, run, holdout) for split_gold, _, holdout in gold_splits if holdout in selected_splits
        ]
        return [validate_ranking(aligned_run, predictions) for aligned_run in aligned_runs]
    is_rating = get_task_type(gold.kind).is_regression
    numbers = (
        read_numeric_predictions(predictions, parser, ranking=False) if is_rating else read_labels(predictions, parser)
    )
    clauses = read_clause_answers(predictions, clause_parser, numbers.get("flagged"))
    numbers |= mask_failed_rows(dict(clauses.numbers), predictions) if clauses.numbers else {}
    rows, extra_ids = _find_file_rows(gold, predictions, numbers)
    run = _build_run_columns(predictions, numbers, clauses, rows, extra_ids)
    aligned_runs = [
        AlignedRun(split_gold, run if split_gold is gold else run.take_rows(split_rows), holdout)
        for split_gold, split_rows, holdout in gold_splits
    ]
    file_rows = {holdout: rows[split_rows] for _, split_rows, holdout in gold_splits}
    if "clauses" in predictions.inferred_roles and _has_gold_clauses(aligned_runs[0]):
        aligned_runs = [_drop_clauses(aligned_run, predictions) for aligned_run in aligned_runs]
    is_gold_copy = "prediction" in predictions.inferred_roles and _is_gold_copy(aligned_runs[0])
    if is_gold_copy and "clauses" in predictions.roles and "score" in predictions.roles:
        return _align_without_prediction(gold, predictions, options)
    selected_runs = [aligned_run for aligned_run in aligned_runs if aligned_run.holdout in selected_splits]
    if any(aligned_run.present.any() for aligned_run in aligned_runs):
        _require_predictions(selected_runs, predictions)
    configured_runs = (
        _choose_decision_source(aligned_run, predictions, options, is_gold_copy) for aligned_run in selected_runs
    )
    return [
        _validate_answer_rate(aligned_run, predictions, file_rows[aligned_run.holdout], extra_ids)
        for aligned_run in configured_runs
    ]


def _align_without_prediction(gold: GoldSet, predictions: Predictions, options: ScoringOptions) -> list[AlignedRun]:
    """Align again without a copy of the gold labels, whose negative labels would hide the run's wrong citations."""
    roles = {role: column for role, column in predictions.roles.items() if role != "prediction"}
    inferred_roles = predictions.inferred_roles - {"prediction"} | {"clauses"}
    aligned_runs = align_predictions(gold, replace(predictions, roles=roles, inferred_roles=inferred_roles), options)
    note = _describe_gold_copy(predictions)
    return [replace(aligned_run, run=aligned_run.run.with_notes(note)) for aligned_run in aligned_runs]


def get_split_gold(gold: GoldSet, holdout: bool) -> GoldSet:
    """Return the holdout of `gold`, or its public split."""
    return gold.filter_items(gold.holdout == holdout) if gold.has_column("holdout") else gold


def select_splits(gold: GoldSet, split: Split) -> list[bool]:
    """Return `AlignedRun.holdout` for each split to score. If `gold` has no holdout, `all` is the public split.

    Raises:
        InvalidInputError: If `gold` has no items, or no labels, in `split`.
    """
    in_holdout = gold.holdout if gold.has_column("holdout") else np.zeros(len(gold), bool)
    selected = [False] if split.includes_public and not (len(gold) and in_holdout.all()) else []
    # An export can omit the holdout's rows, and then only its manifest counts them.
    holdout_size = int(in_holdout.sum()) or (gold.manifest.get("holdout") or {}).get("items", 0)
    if split.includes_holdout and holdout_size:
        if (gold.gold[in_holdout] == WITHHELD).all():
            message = msg(
                "This export has no gold labels for the holdout's {n:,} items. Score them on the server.",
                n=holdout_size,
            )
            raise InvalidInputError(message, field="split")
        selected.append(True)
    if not selected:
        raise InvalidInputError(
            msg("{name} has no items in split '{split}'.", name=gold.name, split=split.value), field="split"
        )
    return selected


def _list_labelled_splits(gold: GoldSet) -> list[tuple[GoldSet, RowIndices, bool]]:
    """Return the gold, the row indices and the holdout flag of each split that has gold labels."""
    if not gold.has_column("holdout"):
        return [(gold, np.arange(len(gold)), False)]
    masks = [(gold.holdout == holdout) & (gold.gold != WITHHELD) for holdout in (False, True)]
    splits = [
        (gold.filter_items(mask), np.flatnonzero(mask), bool(split_index))
        for split_index, mask in enumerate(masks)
        if mask.any()
    ]
    if not splits:
        raise InvalidInputError(
            msg("This export of {name} holds a model's inputs, and no gold labels.", name=gold.name)
        )
    return splits


def _require_predictions(aligned_runs: Sequence[AlignedRun], predictions: Predictions) -> None:
    """Raise an error that names the other split, if the file has no id of a selected split."""
    for aligned_run in aligned_runs:
        if not aligned_run.present.any():
            absent, present = (Split.HOLDOUT, Split.PUBLIC) if aligned_run.holdout else (Split.PUBLIC, Split.HOLDOUT)
            message = msg(
                "{file} has no prediction for the {n:,} items of split '{absent}'. Add them, or use {split}.",
                file=predictions.table.name,
                n=len(aligned_run.gold),
                absent=absent.value,
                split=param("split", present),
            )
            raise InvalidInputError(message, field="split")


def _find_file_rows(gold: GoldSet, predictions: Predictions, numbers: NumericColumns) -> tuple[RowIndices, pa.Array]:
    """Return each gold item's row in the file (-1 if absent), and the file's ids that are not in `gold`."""
    ids = combine_chunks(cells.normalize_ids(predictions.table[predictions.roles["id"]]))
    gold_indices = to_numpy(pc.index_in(ids, value_set=gold.ids), null=-1)
    matched_rows = np.flatnonzero(gold_indices >= 0)
    rows = np.full(len(gold), -1)
    rows[gold_indices[matched_rows]] = matched_rows
    if (rows >= 0).sum() < len(matched_rows):
        _resolve_duplicate_ids(predictions, numbers, gold_indices, matched_rows, rows)
    extra_ids = pc.unique(ids.filter(to_arrow(gold_indices < 0)))
    reject_altered_ids(predictions.table.name, gold.ids.filter(to_arrow(rows < 0)), extra_ids)
    return rows, extra_ids


def _resolve_duplicate_ids(
    predictions: Predictions,
    numbers: NumericColumns,
    gold_indices: NDArray[Any],
    matched_rows: RowIndices,
    rows: RowIndices,
) -> None:
    """Update `rows` so that a retry's answer replaces a failure. Raise if one id has two different answers."""
    answers = [values for name, values in numbers.items() if name not in USAGE_METRICS]
    answered = matched_rows[np.any([is_answered(values[matched_rows]) for values in answers], axis=0)]
    rows[gold_indices[answered]] = answered
    selected_rows = rows[gold_indices[answered]]
    differs = [
        (column_values[answered] != column_values[selected_rows])
        & (is_answered(column_values[answered]) | is_answered(column_values[selected_rows]))
        for column_values in answers
    ]
    table, column = predictions.table, predictions.roles["id"]

    def describe_error(row: int) -> str:
        location = table.format_location(int(rows[gold_indices[row]]))
        return msg(
            "The id {id!r} has a different prediction at {place}.", id=table.get_cell(row, column)[:80], place=location
        )

    errors = ErrorCollector(table.name)
    errors.add_row_errors(table, answered[np.any(differs, axis=0)], None, describe_error)
    errors.raise_if_any()


def _build_run_columns(
    predictions: Predictions, numbers: NumericColumns, clauses: ClauseAnswers, rows: RowIndices, extra_ids: pa.Array
) -> RunColumns:
    present = rows >= 0
    aligned_numbers = {name: mask_answers(values[rows], present) for name, values in numbers.items()}
    aligned_numbers["present"] = present
    roles = predictions.roles
    text_sources = {"answer": roles.get("prediction") or roles.get("score"), "words": roles.get("rationale")}
    if not predictions.service:
        text_sources["error"] = roles.get("error")
    text_columns = {name: predictions.table[column] for name, column in text_sources.items() if column is not None}
    text_columns |= clauses.texts
    if predictions.evidence_cells is not None:
        text_columns["evidence"] = predictions.evidence_cells
    read_column = cache(lambda name: combine_chunks(text_columns[name]))

    def read_texts(name: str, subset: RowIndices) -> pa.Array:
        return mask_values(read_column(name).take(to_arrow(np.maximum(rows[subset], 0))), to_arrow(~present[subset]))

    notes = (msg("Read as responses from {service}.", service=predictions.service),) if predictions.service else ()
    columns = frozenset({*aligned_numbers, *text_columns})
    return RunColumns(
        predictions.name,
        len(rows),
        columns,
        aligned_numbers.__getitem__,
        read_texts,
        extra_count=len(extra_ids),
        notes=notes,
        clause_codes=clauses.codes,
        clause_thresholds={
            code: DEFAULT_THRESHOLD
            for index, code in enumerate(clauses.codes)
            if CLAUSE_COLUMN.format(index) not in columns
        },
    ).with_notes(*list_usage_notes(predictions), *predictions.notes, *clauses.notes)


def _choose_decision_source(
    aligned_run: AlignedRun, predictions: Predictions, options: ScoringOptions, is_gold_copy: bool
) -> AlignedRun:
    """Use the model's labels, unless it has none or the option `threshold` is set. Drop misdetected columns."""
    run = aligned_run.run
    if is_gold_copy:
        run = _drop_gold_copy(aligned_run, predictions)
    elif "score" in predictions.inferred_roles and _is_confidence_score(run):
        note = msg(
            "The column {column!r} looks like confidence in the model's own answer, not the chance of a "
            "violation, so it is not used. Name it with {score} to use it anyway.",
            column=predictions.roles["score"],
            score=param("score"),
        )
        run = replace(run, columns=run.columns - {"score"}).with_notes(note)
    aligned_run = replace(aligned_run, run=run)
    if options.get("threshold") is not None or not aligned_run.has_scores or "flagged" in run.columns:
        return aligned_run.with_threshold(options.get("threshold"))
    scores = run.read_numbers("score")
    if ((scores < 0) | (scores > 1)).any():
        run = run.with_notes(msg("The scores are not all from 0 to 1, so 0.5 may be the wrong threshold for them."))
    return replace(aligned_run, run=run).with_threshold(DEFAULT_THRESHOLD)


def _is_gold_copy(aligned_run: AlignedRun) -> bool:
    # On a holdout, detecting a copy would reveal information about its labels to an engineer.
    return (
        not aligned_run.holdout
        and not aligned_run.outcomes.wrong[aligned_run.present].any()
        and bool(aligned_run.present.any())
    )


def _has_gold_clauses(aligned_run: AlignedRun) -> bool:
    """Return True if the run's clauses equal the gold's citations, traps included, on every item that it flags."""
    run, codes = aligned_run.run, aligned_run.run.clause_codes
    if aligned_run.holdout or not codes:  # as in `_is_gold_copy`
        return False
    is_cited = np.zeros((len(codes), run.row_count), bool)
    is_cited[find_clause_cells(aligned_run.gold, "clauses", codes)] = True
    flags = run.get_numbers("flagged")
    is_compared = aligned_run.present if flags is None else flags == 1
    return bool(is_cited[:, is_compared].any()) and all(
        np.array_equal(run.read_numbers(CLAUSE_COLUMN.format(index))[is_compared], cited[is_compared])
        for index, cited in enumerate(is_cited)
    )


def _drop_clauses(aligned_run: AlignedRun, predictions: Predictions) -> AlignedRun:
    """Drop clauses that are a copy of the gold's. Raise if the run has no other answer."""
    note = msg(
        "The column {column!r} equals the gold's clauses, so it is not taken for the model's. Put the model's "
        "clauses in a column named predicted_clauses.",
        column=predictions.roles["clauses"],
    )
    if not predictions.roles.keys() & {"prediction", "score"}:
        raise InvalidInputError(note, field="prediction")
    run = aligned_run.run
    columns = run.columns - {
        "has_unknown_code",
        "unknown_codes",
        *map(CLAUSE_COLUMN.format, range(len(run.clause_codes))),
    }
    return replace(aligned_run, run=replace(run, columns=columns, clause_codes=()).with_notes(note))


def _describe_gold_copy(predictions: Predictions) -> str:
    return msg(
        "The column {column!r} equals the gold on every item, so it is not taken for the model's answer. "
        "Name the model's column with {prediction}.",
        column=predictions.roles["prediction"],
        prediction=param("prediction"),
    )


def _drop_gold_copy(aligned_run: AlignedRun, predictions: Predictions) -> RunColumns:
    """Drop or reject an inferred prediction column that equals the gold labels, if the file has other columns."""
    note = _describe_gold_copy(predictions)
    if {"flagged", "score"} <= aligned_run.run.columns:
        columns = aligned_run.run.columns - {"flagged", "label", "answer"}
        return replace(aligned_run.run, columns=columns).with_notes(note)
    if predictions.unused_columns and not (
        get_task_type(aligned_run.gold.kind).is_regression and "score" in predictions.roles
    ):
        raise InvalidInputError(note, field="prediction")
    return aligned_run.run


def _is_confidence_score(run: RunColumns) -> bool:
    """Return True if all scores are at least 0.5 and no threshold on them reproduces the model's labels."""
    if not {"flagged", "score"} <= run.columns:
        return False
    flagged, scores = run.read_numbers("flagged"), run.read_numbers("score")
    pass_scores, flag_scores = (scores[(flagged == flag) & ~np.isnan(scores)] for flag in (0, 1))
    return bool(
        len(pass_scores) and len(flag_scores) and pass_scores.min() >= 0.5 <= flag_scores.min() < pass_scores.max() <= 1
    )


def _validate_answer_rate(
    aligned_run: AlignedRun, predictions: Predictions, rows: RowIndices, extra_ids: pa.Array
) -> AlignedRun:
    """Return `aligned_run`, with a note on unparsed predictions. Raise if under half of the items are answered."""
    answered, present = aligned_run.outcomes.answered, aligned_run.present
    unparsed_rows = rows[present & ~answered]
    role = "prediction" if aligned_run.run.threshold is None and "prediction" in predictions.roles else "score"
    cause = diagnose_unparsed_rows(predictions, aligned_run.gold, unparsed_rows, role) if len(unparsed_rows) else None
    if 2 * answered.sum() >= len(answered):
        # Under 10% unparsed suggests the model's own errors, not a misread file.
        if cause and 10 * len(unparsed_rows) < len(answered):
            cause = describe_unparsed_answers(predictions, unparsed_rows, role) or cause
        note = nmsg(
            "{n:,} prediction is unreadable. {cause}",
            "{n:,} predictions are unreadable. {cause}",
            len(unparsed_rows),
            cause=cause,
        )
        return replace(aligned_run, run=aligned_run.run.with_notes(note)) if cause else aligned_run
    if cause is None or len(unparsed_rows) < (~present).sum():
        cause, role = diagnose_missing_ids(predictions, aligned_run.gold.ids, "id", extra_ids), "id"
    raise make_low_coverage_error(predictions.table.name, int(answered.sum()), len(answered), cause, role)
