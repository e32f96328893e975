"""Read a judge's saved verdicts from any tool, align them with the gold items, and aggregate repeated verdicts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import median_low
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from goldset.datasets.gold_set import GoldSet
from goldset.domain.enums import TaskKind
from goldset.domain.labels import ANSWER_A, ANSWER_B, TIE, LabelSet
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.scoring.predictions import require_complete_run
from goldset.scoring.responses import parse_model_output
from goldset.scoring.vendors import is_error
from goldset.serialization import decode_json
from goldset.tabular import cells
from goldset.tabular.arrays import combine_chunks
from goldset.tabular.columns import (
    SYNONYMS,
    count_known_headings,
    find_column,
    format_names,
    normalize_heading,
    require_column,
    resolve_column,
)
from goldset.tabular.table import Table
from goldset.tabular.validation import reject_altered_ids

MISSING = -1
MAX_REPEATS = 100

_VERDICT_HEADERS = (
    "verdict_original_order",
    "verdict_original",
    "original_order",
    "original",
    "prediction",
    "winner",
    "label",
)
_SWAPPED_HEADERS = (
    "verdict_swapped_order",
    "verdict_swapped",
    "swapped_verdict",
    "prediction_swapped",
    "swapped_order",
    "逆順",
)
# Headers of columns that could hold either verdicts or a copy of the gold labels.
_AMBIGUOUS_HEADERS = {"winner", *SYNONYMS["label"]} - {"verdict"}
_IS_SWAPPED_BY_VALUE = {"original": False, "ab": False, "false": False, "swapped": True, "ba": True, "true": True}
_PAIR_CODES_BY_SPELLING = {
    **{f"{noun}{mark}": ANSWER_A for noun in ("", "answer", "model", "output", "response", "回答") for mark in "a1"},
    **{f"{noun}{mark}": ANSWER_B for noun in ("", "answer", "model", "output", "response", "回答") for mark in "b2"},
    **dict.fromkeys(("tie", "tie(bothbad)", "draw", "引き分け", "同等"), TIE),
}


class RawVerdict(NamedTuple):
    row_index: int  # in the verdict table
    is_swapped: bool
    text: str


class _VerdictColumnMapping(NamedTuple):
    original: list[str]
    swapped: list[str]
    order: str | None


@dataclass(frozen=True)
class AlignedVerdicts:
    """Verdict codes with a row for each gold item. `original` and `swapped` have a column for each repeat."""

    table: Table
    row_indices: NDArray[np.intp]  # each item's row in `table`, or `MISSING`
    original: NDArray[np.int32]
    swapped: NDArray[np.int32] | None
    judge: str | None
    is_goldset_run: bool  # if so, swapped verdicts name answers, not positions


def parse_pair_label(text: str) -> int | None:
    """Return the code of the answer that `text` names (`A`, `model_a`, `1`, `[[A]]`), or None."""
    return _PAIR_CODES_BY_SPELLING.get(normalize_heading(text).strip("[]").removesuffix("."))


def has_both_orders(table: Table, swapped: Sequence[str] | None) -> bool:
    """Return True if `swapped` names columns, or if `table` has a column for the order or for swapped verdicts."""
    return bool(swapped or _find_order_column(table) or find_column(table, "swapped", fallbacks=_SWAPPED_HEADERS))


def read_verdicts(
    table: Table,
    gold: GoldSet,
    *,
    id: str | None = None,
    verdict: Sequence[str] | None = None,
    swapped: Sequence[str] | None = None,
    model: str | None = None,
    reserved_columns: Sequence[str | None] = (),
) -> AlignedVerdicts:
    """Read the verdicts in `table`, and align them with the items of `gold`.

    Repeats are several columns, or several rows with one id. `id`, `verdict` and `swapped` name columns, and `model`
    selects one judge. `reserved_columns` are never inferred to hold verdicts.
    """
    require_complete_run(table)
    table, judge = _select_judge_rows(table, id, model)
    is_goldset_run = "calls" in table.nested and "prompt_hash" in table.header and not verdict
    item_indices = _match_item_indices(table, gold, id)
    parse_verdict = _make_verdict_parser(gold.labels, is_pairwise=gold.kind is TaskKind.PAIRWISE)
    codes_by_order: tuple[dict[int, list[int]], ...] = defaultdict(list), defaultdict(list)
    columns = None if is_goldset_run else _find_columns(table, verdict, swapped, reserved_columns)
    for raw_verdict in _iter_run_verdicts(table) if columns is None else _iter_column_verdicts(table, columns):
        if item_indices[raw_verdict.row_index] != MISSING:
            codes_by_order[raw_verdict.is_swapped][item_indices[raw_verdict.row_index]].append(
                parse_verdict(raw_verdict.text)
            )
    repeat_count = max((len(codes) for codes_by_item in codes_by_order for codes in codes_by_item.values()), default=1)
    if repeat_count > MAX_REPEATS:
        raise InvalidInputError(
            msg(
                "{file} gives one item more than {limit} verdicts. Check {id}.",
                file=table.name,
                limit=MAX_REPEATS,
                id=param("id"),
            )
        )
    row_indices = np.full(len(gold), MISSING, np.intp)
    matched_rows = np.flatnonzero(np.array(item_indices) != MISSING)
    row_indices[np.array(item_indices, np.intp)[matched_rows]] = matched_rows
    original, swapped_codes = (
        _build_code_matrix(codes_by_item, len(gold), repeat_count) for codes_by_item in codes_by_order
    )
    equals_gold = len(matched_rows) and (original[:, 0] == gold.gold)[row_indices != MISSING].all()
    if columns and equals_gold and not verdict and not reserved_columns:
        _reject_gold_copy(table, columns, id)
    return AlignedVerdicts(
        table, row_indices, original, swapped_codes if codes_by_order[True] else None, judge, is_goldset_run
    )


def _select_judge_rows(table: Table, id: str | None, model: str | None) -> tuple[Table, str | None]:
    """Return one judge's rows and its name, so that several judges' verdicts are not read as repeats."""
    column = find_column(table, "judge", fallbacks=("judge_model", "model", "モデル"))
    names = sorted({name for name in table[column].unique().to_pylist() if name.strip()}) if column else []
    if column is None or len(names) < 2:
        return _sort_by_repeat(table), model or next(iter(names), None)
    if model in names:
        return _sort_by_repeat(table.take_rows(np.flatnonzero(np.array(table[column].to_pylist()) == model))), model
    if len(table[require_column(table, "id", id)].unique()) < len(table):
        message = msg(
            "{file} holds several judges: {names}. Choose one with {model}.",
            file=table.name,
            names=format_names(names),
            model=param("model"),
        )
        raise InvalidInputError(message, field="model")
    return _sort_by_repeat(table), model


def _sort_by_repeat(table: Table) -> Table:
    column = find_column(table, "repeat", fallbacks=("trial", "epoch", "試行"))
    return table if column is None else table.take_rows(np.argsort(cells.parse_numbers(table[column]), kind="stable"))


def _match_item_indices(table: Table, gold: GoldSet, id: str | None) -> list[int]:
    """Return, for each row of `table`, the index of its item in `gold`, or `MISSING`."""
    ids = combine_chunks(cells.normalize_ids(table[require_column(table, "id", id)]))
    reject_altered_ids(table.name, gold.ids, ids)
    keys, gold_keys = ids.to_pylist(), gold.ids.to_pylist()
    if len(set(gold_keys)) < len(gold_keys):  # a document appears under several queries
        keys = list(zip(keys, table[require_column(table, "group")].to_pylist(), strict=True))
        gold_keys = list(zip(gold_keys, gold.read_column("group").to_pylist(), strict=True))
    indices_by_key = {item_key: index for index, item_key in enumerate(gold_keys)}
    return [indices_by_key.get(item_key, MISSING) for item_key in keys]


def _make_verdict_parser(labels: LabelSet, *, is_pairwise: bool) -> Callable[[str], int]:
    """Return a function from a verdict's text to its label code.

    It parses as scoring does, so that an audit and a score give the same metrics for one file.
    """

    def find_code(text: str) -> int | None:
        code = labels.find_code(text)
        return parse_pair_label(text) if code is None and is_pairwise else code

    @cache
    def parse_verdict(text: str) -> int:
        code = find_code(text)
        code = find_code(parse_model_output(text).stripped_label) if code is None else code
        return MISSING if code is None else code

    return parse_verdict


def _iter_run_verdicts(table: Table) -> Iterator[RawVerdict]:
    for row_index, record in enumerate(table.iter_rows()):
        try:
            calls = decode_json(record["calls"])
            if all("label" in call for call in calls):
                labels = [(call.get("order") == "swapped", call["label"]) for call in calls]
            else:  # anchor mode, where no single call gives a verdict
                labels = [
                    (False, repeat_label)
                    for repeat_label in decode_json(record.get("repeats") or "[]") or [record["prediction"]]
                ]
        except ValueError, LookupError, TypeError, AttributeError:
            raise InvalidInputError(
                msg(
                    "{location}: this is not a valid record of a judge run.", location=table.format_location(row_index)
                ),
                field="file",
            ) from None
        yield from (RawVerdict(row_index, is_swapped, str(label or "")) for is_swapped, label in labels)


def _find_columns(
    table: Table, verdict: Sequence[str] | None, swapped: Sequence[str] | None, reserved_columns: Sequence[str | None]
) -> _VerdictColumnMapping:
    order_column = None if swapped else _find_order_column(table)
    swapped_columns = [resolve_column(table, name, field="swapped") for name in swapped or ()]
    if (
        not swapped_columns
        and order_column is None
        and (inferred_column := find_column(table, "swapped", fallbacks=_SWAPPED_HEADERS))
    ):
        swapped_columns = [inferred_column]
    original_columns = [resolve_column(table, name, field="verdict") for name in verdict or ()]
    original_columns = original_columns or [
        require_column(table, "verdict", fallbacks=_VERDICT_HEADERS, excluded=[*reserved_columns, *swapped_columns])
    ]
    return _VerdictColumnMapping(original_columns, swapped_columns, order_column)


def _reject_gold_copy(table: Table, columns: _VerdictColumnMapping, id: str | None) -> None:
    """Raise an error if a verdict column that equals the gold is probably a copy of it.

    That is so when its header is ambiguous, such as `label`, and the table has another, unrecognized column.
    """
    name, used_columns = columns.original[0], {id, columns.order, *columns.original, *columns.swapped}
    if normalize_heading(name) in _AMBIGUOUS_HEADERS and any(
        header not in used_columns and not count_known_headings([header]) for header in table.header
    ):
        message = msg(
            "The column {column!r} equals the gold label on every item, so it may be a copy of it. Rename the "
            "judge's column to verdict, or specify it with {verdict}.",
            column=name,
            verdict=param("verdict"),
        )
        raise InvalidInputError(message, field="verdict")


def _iter_column_verdicts(table: Table, columns: _VerdictColumnMapping) -> Iterator[RawVerdict]:
    original_columns, swapped_columns, order_column = columns
    swap_flags = (
        [_IS_SWAPPED_BY_VALUE.get(normalize_text(cell), cell == "1") for cell in table[order_column].to_pylist()]
        if order_column
        else None
    )
    error_column = find_column(table, "error", fallbacks=("エラー",))
    is_failed = [is_error(cell) for cell in table[error_column].to_pylist()] if error_column else [False] * len(table)
    for name in (*original_columns, *swapped_columns):
        for row_index, text in enumerate(table[name].to_pylist()):
            yield RawVerdict(
                row_index,
                swap_flags[row_index] if swap_flags else name in swapped_columns,
                "" if is_failed[row_index] else text,
            )


def _find_order_column(table: Table) -> str | None:
    """Return the column that gives each row's answer order, in a table with one row for each verdict."""
    for column in filter(None, (find_column(table, name) for name in ("order", "swapped", "is_swapped", "順序"))):
        values = {normalize_text(value) for value in table[column].unique().to_pylist()}
        if values <= _IS_SWAPPED_BY_VALUE.keys() or (values == {"0", "1"} and "swapped" in normalize_heading(column)):
            return column
    return None


def _build_code_matrix(codes_by_item: dict[int, list[int]], item_count: int, repeat_count: int) -> NDArray[np.int32]:
    matrix = np.full((item_count, repeat_count), MISSING, np.int32)
    for item_index, codes in codes_by_item.items():
        matrix[item_index, : len(codes)] = codes
    return matrix


def combine_order_verdicts(original: int, swapped: int) -> int:
    """Return the verdict if both orders agree, and otherwise a tie."""
    return original if original == swapped else TIE


def aggregate_repeats(codes: Sequence[int], *, is_ordered: bool, is_pairwise: bool) -> int:
    """Return the most frequent code, or the lower median on an ordered scale.

    If two codes are equally frequent, the result is a tie for a pair, and otherwise the earlier code.
    """
    if is_ordered and not is_pairwise:
        return median_low(codes)
    (top_code, top_count), *others = Counter(codes).most_common(2)
    return TIE if is_pairwise and others and others[0][1] == top_count else top_code
