"""Parses each row of predictions into the gold set's labels or numbers, and diagnoses a mismatch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.datasets.gold_set import GoldSet
from goldset.domain.labels import LabelSet
from goldset.domain.task_types import get_task_type
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.scoring.aligned_run import NO_ANSWER
from goldset.scoring.predictions import Predictions
from goldset.scoring.responses import parse_model_output
from goldset.tabular import cells
from goldset.tabular.arrays import combine_chunks, dictionary_encode, to_arrow, to_numpy

NumericColumns = dict[str, NDArray[Any]]

_MAX_MAGNITUDE = 1e30  # a larger value overflows when it is squared or converted to a 32-bit rank
_USAGE_ROLES = ("latency_ms", "latency_s", "cost")


@dataclass(frozen=True)
class AnswerParser:
    """Parses a model's answers with the gold set's labels and the `map` option."""

    labels: LabelSet
    mapped_codes: Mapping[str | float, int] = field(default_factory=dict)

    @classmethod
    def from_label_map(cls, labels: LabelSet, label_map: Mapping[str, str]) -> AnswerParser:
        return cls(
            labels,
            {
                _normalize_label(str(model_label)): labels.get_code(str(gold_label), field="map")
                for model_label, gold_label in label_map.items()
            },
        )

    def find_code(self, text: str) -> int | None:
        """Return the label code of `text`, from `mapped_codes` or else from `labels`, or None."""
        code = self.mapped_codes.get(_normalize_label(text)) if self.mapped_codes else None
        return self.labels.find_code(text) if code is None else code

    def parse_label(self, text: str) -> tuple[int, int]:
        """Return the label code and the flag (1 or 0) of a label, of JSON with a label, or of Llama Guard output."""
        code, flagged = self.find_code(text), None
        if code is None:
            answer = parse_model_output(text)
            code, flagged = self.find_code(answer.stripped_label), answer.flagged
        if code is not None:
            return code, int(code in self.labels.positive_codes)
        return NO_ANSWER, NO_ANSWER if flagged is None else int(flagged)

    def parse_rating(self, text: str) -> float:
        """Return the label's value on the scale or, if the labels are numeric, any number. NaN is no answer."""
        code = self.parse_label(text)[0]
        if code != NO_ANSWER:
            return self.labels.values[code]
        return cells.parse_number(text) if self.labels.is_numeric else np.nan


def read_labels(predictions: Predictions, parser: AnswerParser) -> NumericColumns:
    """Return the `label`, `flagged`, score and usage columns of a classification run, with a row for each file row."""
    columns, labels = _read_usage_columns(predictions), parser.labels
    if (column := predictions.get_column("prediction")) is not None:
        values, indices = dictionary_encode(column)
        parsed = np.array([parser.parse_label(text) for text in values.to_pylist()], np.int16)
        label, flagged = parsed[:, 0][indices], parsed[:, 1].astype(np.int8)[indices]
        if (verdicts := predictions.parse_numbers("flagged")) is not None:
            flagged = np.where((flagged == NO_ANSWER) & ~np.isnan(verdicts), verdicts == 1, flagged).astype(np.int8)
        if labels.positive:
            columns["flagged"] = flagged
        # A service that returns only a flag has not predicted one of several labels.
        if not labels.positive or (len(labels.names) > 2 and not (flagged[label == NO_ANSWER] >= 0).any()):
            columns["label"] = label
    if labels.positive and (scores := predictions.parse_numbers("score")) is not None:
        columns["score"] = scores
    for code, name in enumerate(labels.names):
        if "label" in columns and (scores := predictions.parse_label_scores(name)) is not None:
            columns[f"score.{code}"] = scores
    if not labels.positive and ("label" not in columns or (predictions.service and (columns["label"] < 0).all())):
        raise InvalidInputError(
            msg(
                "{file} flags or scores items, but no gold label is marked as the one to flag. Name it with "
                "{positive}: {labels}.",
                file=predictions.table.name,
                labels=", ".join(labels.names[:20]),
                positive=param("positive"),
            ),
            field="positive",
        )
    return mask_failed_rows(columns, predictions)


def read_numeric_predictions(predictions: Predictions, parser: AnswerParser, *, ranking: bool) -> NumericColumns:
    """Return the `score` and usage columns. `score` holds ratings or, with `ranking`, the documents' sort keys."""
    roles = predictions.roles
    preferred_roles = (
        ("score", "prediction") if ranking or "prediction" in predictions.inferred_roles else ("prediction", "score")
    )
    role = next((role for role in preferred_roles if role in roles), "rank")
    column = predictions.table[roles[role]]
    values = _parse_ratings(column, parser) if role == "prediction" else cells.parse_numbers(column)
    values = np.where(np.abs(values) < _MAX_MAGNITUDE, -values if role == "rank" else values, np.nan)
    return mask_failed_rows({**_read_usage_columns(predictions), "score": values}, predictions)


def is_answered(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(~np.isnan(values) if values.dtype.kind == "f" else values != NO_ANSWER)


def mask_answers(values: NDArray[Any], mask: NDArray[np.bool_]) -> NDArray[Any]:
    """Return `values`, with no answer (NaN or -1) wherever `mask` is False."""
    return np.where(mask, values, np.nan if values.dtype.kind == "f" else NO_ANSWER).astype(values.dtype)


def _parse_ratings(column: pa.ChunkedArray, parser: AnswerParser) -> NDArray[np.float64]:
    if (
        parser.labels.is_numeric
        and not parser.mapped_codes
        and not np.isnan(numbers := cells.parse_numbers(column)).any()
    ):
        return numbers
    values, indices = dictionary_encode(column)
    return np.array([parser.parse_rating(text) for text in values.to_pylist()], np.float64)[indices]


def list_usage_notes(predictions: Predictions) -> list[str]:
    """Return a note for each latency or cost column that is ignored because a cell is malformed."""
    return [
        msg("The column {column!r} is left out, because {text!r} is not a plain number.", column=column, text=text[:60])
        for role, column in predictions.roles.items()
        if role in _USAGE_ROLES and (text := _find_malformed_number(predictions, role))
    ]


def _find_malformed_number(predictions: Predictions, role: str) -> str | None:
    """Return a cell such as `1,200` or `2 s`, if any. The mean of only the other cells would be biased."""
    if (column := predictions.get_column(role)) is None:
        return None
    unparsed_cells = column.filter(to_arrow(np.isnan(cells.parse_numbers(column))))
    malformed_cells = unparsed_cells.filter(pc.match_substring_regex(unparsed_cells, r"\pN"))
    if not len(malformed_cells) and _has_decimal_commas(predictions):
        malformed_cells = column.filter(pc.match_substring_regex(column, r"^\s*[1-9]\d{0,2}\.\d{3}\s*$"))
    return str(malformed_cells[0].as_py()) if len(malformed_cells) else None


def _has_decimal_commas(predictions: Predictions) -> bool:
    """Return True if numbers use a decimal comma. In such a file, `1.200` probably means 1200."""
    columns = (predictions.get_column(role) for role in ("score", *_USAGE_ROLES))
    samples = (column.slice(0, 1000) for column in columns if column is not None)
    return any(pc.any(pc.match_substring_regex(sample, r"^\s*(0,\d+|\d+,\d\d?)\s*$")).as_py() for sample in samples)


def _read_usage_columns(predictions: Predictions) -> NumericColumns:
    columns: NumericColumns = {}
    for name, role, unit in (("latency_ms", "latency_s", 1000), ("latency_ms", "latency_ms", 1), ("cost", "cost", 1)):
        values = None if _find_malformed_number(predictions, role) else predictions.parse_numbers(role)
        if values is not None and (is_valid := (values >= 0) & (values < _MAX_MAGNITUDE)).any():
            columns[name] = mask_answers(values, is_valid) * unit
    return columns


def mask_failed_rows(columns: NumericColumns, predictions: Predictions) -> NumericColumns:
    """Return `columns` with no answer in each row that has an error. `cost` is left unchanged."""
    failed = predictions.compute_failure_mask()
    if not failed.any():
        return columns
    return {name: values if name == "cost" else mask_answers(values, ~failed) for name, values in columns.items()}


def _normalize_label(text: str) -> str | float:
    """Return a lookup key under which `1` and `1.0` are the same label."""
    return normalize_text(text) if np.isnan(number := cells.parse_number(text)) else number


_SAMPLE_SIZE = 20_000


def make_low_coverage_error(
    file_name: str, usable_count: int, total_count: int, cause: str, field: str
) -> InvalidInputError:
    return InvalidInputError(
        msg(
            "{file} has a usable prediction for only {usable:,} of {total:,}, which is under half. {cause}",
            file=file_name,
            usable=usable_count,
            total=total_count,
            cause=cause,
        ),
        field=field,
    )


def diagnose_missing_ids(predictions: Predictions, gold_ids: pa.Array, role: str, extra_ids: pa.Array) -> str:
    """Return the likely reason why the file lacks `gold_ids`. `extra_ids` are in the file but not in the gold."""
    if not len(extra_ids):
        return msg("The other ids are not in the file. The run may be truncated, or made for another release.")
    for name in predictions.unused_columns:
        sample = cells.normalize_ids(predictions.table[name].slice(0, _SAMPLE_SIZE))
        if 2 * to_numpy(pc.is_in(sample, value_set=gold_ids)).sum() > len(sample):
            return msg(
                "The column {column!r} holds the gold's ids. Name it with {parameter}.",
                column=name,
                parameter=param(role),
            )
    return msg(
        "Its ids look like {theirs}, and the gold's like {ours}. Is it for another set?",
        theirs=_format_examples(extra_ids[:3].to_pylist()),
        ours=_format_examples(gold_ids[:3].to_pylist()),
    )


def diagnose_unparsed_rows(predictions: Predictions, gold: GoldSet, rows: NDArray[Any], role: str) -> str:
    """Return the likely reason why the file's `rows` have no usable value in the column with `role`."""
    failed = predictions.compute_failure_mask()[rows]
    if predictions.clause_columns and role not in predictions.roles and 2 * failed.sum() <= len(rows):
        return msg("Their clause cells are not 1, 0 or a score.")
    if 2 * failed.sum() > len(rows) or role not in predictions.roles:
        error_column = predictions.table[predictions.roles.get("rationale" if predictions.service else "error", "id")]
        return msg(
            "The model gave errors or no answer, such as {examples}.",
            examples=_format_frequent_values(error_column, rows[failed]),
        )
    name = predictions.roles[role]
    column, rows = predictions.table[name], rows[~failed]
    examples = _format_frequent_values(column, rows)
    if role != "prediction" or get_task_type(gold.kind).is_ordered:
        return msg("The column {column!r} holds {examples} where a number is needed.", column=name, examples=examples)
    numbers = cells.parse_numbers(column.take(to_arrow(rows[:_SAMPLE_SIZE])))
    if 2 * (numbers % 1 > 0).sum() > len(numbers):
        return msg(
            "The column {column!r} holds numbers such as {examples}, not labels. If they are scores, name it "
            "with {score}; if they are ratings, add {kind_rating}.",
            column=name,
            examples=examples,
            score=param("score"),
            kind_rating=param("kind", "rating"),
        )
    return msg(
        "The column {column!r} holds {examples}, and the gold's labels are {labels}. Give pairs of "
        "MODEL_LABEL=GOLD_LABEL in {map}, or name another column with {prediction}.",
        column=name,
        examples=examples,
        labels=_format_examples(list(gold.labels.names[:10])),
        map=param("map"),
        prediction=param("prediction"),
    )


def describe_unparsed_answers(predictions: Predictions, rows: NDArray[Any], role: str) -> str | None:
    """Return a note with examples of the answers in `rows`, or None if all of those rows are errors."""
    column, rows = predictions.get_column(role), rows[~predictions.compute_failure_mask()[rows]]
    if column is None or not len(rows):
        return None
    return msg("They count as wrong. Examples: {examples}.", examples=_format_frequent_values(column, rows))


def _format_frequent_values(column: pa.ChunkedArray, rows: NDArray[Any]) -> str:
    values, indices = dictionary_encode(combine_chunks(column.take(to_arrow(rows))))
    by_frequency = sorted(zip(-np.bincount(indices), values.to_pylist(), strict=True))
    return _format_examples([text for _, text in by_frequency[:3]])


def _format_examples(texts: list[str]) -> str:
    return ", ".join(repr(text[:60]) for text in texts)
