"""Reads a model's predictions from a table, a TREC run or a service's saved responses, before alignment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.domain.replies import ReplyStatus
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.scoring.responses import ModelAnswer, parse_model_output
from goldset.scoring.vendors import VendorResponses, is_error, read_promptfoo, read_responses
from goldset.tabular import cells, delimited
from goldset.tabular.arrays import dictionary_encode, to_arrow, to_numpy, to_string_array
from goldset.tabular.clause_columns import resolve_clause_columns
from goldset.tabular.columns import find_column, format_names, normalize_heading, require_column, resolve_column
from goldset.tabular.reader import Source, read_table
from goldset.tabular.sources import Upload, load_file
from goldset.tabular.table import Table, make_table_from_lists


def require_complete_run(table: Table) -> None:
    """Raise `InvalidInputError` if `table` is the output of an incomplete `judge run`. Any other table passes.

    A call that failed or was never made is not the model's answer.
    """
    if not {"prompt_hash", "status"} <= set(table.header):
        return
    is_incomplete = to_numpy(
        pc.match_substring_regex(table["status"], f"^({ReplyStatus.ERROR}|{ReplyStatus.PENDING})$")
    )
    if "calls" in table.header:  # older files give an item the status `ok` if any one of its repeats succeeded
        has_failed_call = pc.match_substring_regex(table["calls"], f'"status": ?"{ReplyStatus.ERROR}"')
        is_incomplete = is_incomplete | to_numpy(has_failed_call)
    if is_incomplete.any():
        message = msg(
            "{file} is an incomplete run: calls failed or were not made for {count:,} of {total:,} items. "
            "Resume the run first, by repeating its command.",
            file=table.name,
            count=int(is_incomplete.sum()),
            total=len(table),
        )
        raise InvalidInputError(message, field="file")


# Headers of a column that may hold either the model's answer or a copy of the gold label.
_AMBIGUOUS_HEADERS = ("label", "output", "answer", "response", "result", "出力", "回答")
_OPTIONAL_ROLE_HEADERS = {
    "group": (),
    "error": ("エラー",),
    "rationale": (),
    "latency_ms": ("latency", "duration_ms", "レイテンシ", "応答時間"),
    "latency_s": ("latency_sec", "latency_seconds"),
    "cost": ("cost_usd", "コスト", "費用"),
    "model": ("model_name", "モデル"),
    "text": (),
}
_PREDICTED_CLAUSE_HEADERS = ("predicted_clauses", "予測条項")
_PREDICTED_EVIDENCE_HEADERS = ("predicted_evidence", "予測該当箇所")
_MAX_CATEGORIES = 100  # several times as many as any vendor has
_RESPONSE_PATTERN = r"^\s*(\{|unsafe[ \t\r]*\n)"


@dataclass(frozen=True)
class PredictionColumnMapping:
    """The column names that the user specified. The other columns are inferred from the header."""

    id: str | None = None
    prediction: str | None = None
    score: str | None = None
    group: str | None = None
    attribute: str | None = None  # of Perspective's responses
    is_id_shared: bool = False  # `id` also applies to the gold table, so the predictions need not have that column
    reads_clauses: bool = False
    clause_columns: Sequence[str] = ()
    are_clause_columns_shared: bool = False  # the gold table has them, so the predictions need not


@dataclass(frozen=True)
class Predictions:
    """One run's rows. `roles` maps each role, such as `id` or `score`, to a column of `table`."""

    name: str
    table: Table
    roles: Mapping[str, str]
    service: str | None = None
    inferred_roles: frozenset[str] = field(default_factory=frozenset)  # roles inferred from an ambiguous header
    clause_columns: Sequence[str] = ()
    clause_lists: pa.Array | pa.ChunkedArray | None = None  # each row's codes, in a form that `parse_list` reads
    category_scores: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    has_vendor_categories: bool = False  # the codes are a vendor's, and may be unrelated to the policy
    evidence_cells: pa.Array | pa.ChunkedArray | None = None
    notes: tuple[str, ...] = ()

    def get_column(self, role: str) -> pa.ChunkedArray | None:
        return self.table[self.roles[role]] if role in self.roles else None

    def parse_numbers(self, role: str) -> NDArray[np.float64] | None:
        return cells.parse_numbers(self.table[self.roles[role]]) if role in self.roles else None

    def compute_failure_mask(self) -> NDArray[np.bool_]:
        """Return True for each row that has an error. An error takes precedence over an answer in the same row."""
        if (errors := self.get_column("error")) is None:
            return np.zeros(len(self.table), bool)
        values, indices = dictionary_encode(errors)
        return np.array([is_error(value) for value in values.to_pylist()], np.bool_)[indices]

    def parse_label_scores(self, label: str) -> NDArray[np.float64] | None:
        """Return the scores for `label` from a column such as `score_spam`, or None if there is none."""
        candidate_keys = {normalize_heading(prefix + label) for prefix in ("score", "prob", "probability", "スコア")}
        column_names = [name for name in self.table.header if normalize_heading(name) in candidate_keys]
        return cells.parse_numbers(self.table[column_names[0]]) if column_names else None

    @property
    def unused_columns(self) -> list[str]:
        return [name for name in self.table.header if name not in {*self.roles.values(), *self.clause_columns}]


def read_predictions(
    source: Source, columns: PredictionColumnMapping, *, encoding: str | None = None, sheet: str | None = None
) -> list[Predictions]:
    """Return the runs in `source`. Only a promptfoo results file can hold more than one."""
    if isinstance(source, str | PathLike | Upload):
        source = load_file(source)
        if runs := read_promptfoo(source.data, None if columns.is_id_shared else columns.id):
            return [_build_from_responses(source.name, run) for run in runs]
        if delimited.is_run(source.data):
            source, columns = delimited.read_run(source, encoding), PredictionColumnMapping()
    table = read_table(source, encoding=encoding, sheet=sheet)
    if not len(table):
        raise InvalidInputError(msg("{file} has no predictions.", file=table.name), field="file")
    require_complete_run(table)
    if columns.is_id_shared and normalize_heading(columns.id or "") not in map(normalize_heading, table.header):
        columns = replace(columns, id=None)
    responses = _detect_responses(table, columns)
    return [_build_from_responses(table.name, responses) if responses else _build_from_table(table, columns)]


def _detect_responses(table: Table, columns: PredictionColumnMapping) -> VendorResponses | None:
    """Return the vendor responses in `table`, or None.

    Only columns that could hold a response are converted from Arrow, so that an ordinary table stays fast.
    """
    prediction_column = find_column(table, "prediction", columns.prediction)
    if prediction_column is None and columns.score is not None:
        return None
    candidates = [
        name
        for name in ([prediction_column] if prediction_column else table.header)
        if name in table.nested or to_numpy(pc.match_substring_regex(table[name], _RESPONSE_PATTERN)).any()
    ]
    if not candidates:
        return None
    id_column = find_column(table, "id", columns.id)
    names = {*candidates, id_column, "custom_id", "clientToken", "error", *([] if prediction_column else ["response"])}
    cell_lists = {name: table[name].to_pylist() for name in table.header if name in names}
    return read_responses(cell_lists, id_column, attribute=columns.attribute)


def _build_from_table(table: Table, columns: PredictionColumnMapping) -> Predictions:
    specified = {"id": columns.id, "prediction": columns.prediction, "score": columns.score}
    roles = {role: resolve_column(table, name, field=role) for role, name in specified.items() if name is not None}
    if columns.group is not None and normalize_heading(columns.group) in map(normalize_heading, table.header):
        roles["group"] = resolve_column(table, columns.group, field="group")
    roles["id"] = require_column(
        table, "id", roles.get("id"), fallbacks=("custom_id", "docno"), excluded=list(roles.values())
    )
    clause_columns = _resolve_clause_columns(table, columns, roles)
    for role, synonyms in {"prediction": (), "score": (), **_OPTIONAL_ROLE_HEADERS}.items():
        excluded = [*roles.values(), *clause_columns]
        if role not in roles and (name := find_column(table, role, fallbacks=synonyms, excluded=excluded)):
            roles[role] = name
    inferred_roles = {"score"} if columns.score is None else set()
    if "prediction" not in roles and columns.score is None:
        excluded = [*roles.values(), *clause_columns]
        if name := find_column(table, "prediction", fallbacks=_AMBIGUOUS_HEADERS, excluded=excluded):
            roles["prediction"] = name
            inferred_roles.add("prediction")
        elif "score" not in roles and (name := find_column(table, "rank", fallbacks=("順位",))):
            roles["rank"] = name
    if not (clause_columns or roles.keys() & {"prediction", "score", "rank", "clauses"}):
        raise InvalidInputError(
            msg(
                "{file} has no column of predictions or scores. Name one with {prediction} or {score}. Its "
                "columns are: {columns}.",
                file=table.name,
                columns=format_names(table.header),
                prediction=param("prediction"),
                score=param("score"),
            ),
            field="prediction",
        )
    if "clauses" in roles and _may_hold_gold_clauses(table, roles):
        inferred_roles.add("clauses")
    predictions = Predictions(
        _infer_run_name(table, roles, columns),
        table,
        roles,
        inferred_roles=frozenset(inferred_roles),
        clause_columns=clause_columns,
        clause_lists=table[roles["clauses"]] if "clauses" in roles else None,
    )
    predictions = _add_evidence(predictions) if columns.reads_clauses else predictions
    is_unspecified = columns.reads_clauses and not clause_columns and "clauses" not in roles
    return _add_embedded_clauses(predictions) if is_unspecified else predictions


def _resolve_clause_columns(table: Table, columns: PredictionColumnMapping, roles: dict[str, str]) -> Sequence[str]:
    """Return the table's column for each clause. If it has none, add its list column, if any, to `roles`."""
    headings = set(map(normalize_heading, table.header))
    has_any_column = any(normalize_heading(name) in headings for name in columns.clause_columns)
    if has_any_column or (columns.clause_columns and not columns.are_clause_columns_shared):
        return resolve_clause_columns(table, columns.clause_columns)
    role, *fallbacks = *_PREDICTED_CLAUSE_HEADERS, "clauses"
    if columns.reads_clauses and (name := find_column(table, role, fallbacks=fallbacks, excluded=list(roles.values()))):
        roles["clauses"] = name
    return ()


def _may_hold_gold_clauses(table: Table, roles: Mapping[str, str]) -> bool:
    """Return True if the table has a column of gold labels, and the header does not say whose its clauses are."""
    is_explicit = normalize_heading(roles["clauses"]) in map(normalize_heading, _PREDICTED_CLAUSE_HEADERS)
    return not is_explicit and bool(find_column(table, "gold", fallbacks=("label",), excluded=list(roles.values())))


def _add_evidence(predictions: Predictions) -> Predictions:
    """Take the evidence from its column or else from the predictions, if those are JSON objects with that key."""
    table, used_names = predictions.table, [*predictions.roles.values(), *predictions.clause_columns]
    role, *fallbacks = _PREDICTED_EVIDENCE_HEADERS
    explicit_name = find_column(table, role, fallbacks=fallbacks, excluded=used_names)
    if name := explicit_name or find_column(table, "evidence", excluded=used_names):
        # The test reads only the file, so that it reveals nothing about a holdout.
        has_gold_labels = bool(find_column(table, "gold", fallbacks=("label",), excluded=used_names))
        if explicit_name or not (has_gold_labels and _contains_key(table[name], "start")):
            return replace(predictions, roles={**predictions.roles, "evidence": name}, evidence_cells=table[name])
        note = msg(
            "The column {column!r} may be the gold's evidence, so it is not scored. Put the model's evidence in a "
            "column named predicted_evidence.",
            column=name,
        )
        predictions = replace(predictions, notes=(note,))
    column = predictions.get_column("prediction")
    if column is None or not _contains_key(column, "evidence"):
        return predictions
    answers = [parse_model_output(output) for output in column.to_pylist()]
    return replace(predictions, evidence_cells=_format_evidence_cells(answers))


def _contains_key(column: pa.ChunkedArray, key: str) -> bool:
    """Return True if a cell has `key` in quotation marks, as a JSON object or a Python dict literal does."""
    return bool(pc.any(pc.match_substring_regex(column, f"[\"']{key}[\"']")).as_py())


def _format_evidence_cells(answers: Sequence[ModelAnswer]) -> pa.Array | None:
    evidence_cells = [answer.evidence for answer in answers]
    return to_string_array(evidence_cells) if any(evidence_cells) else None


def _add_embedded_clauses(predictions: Predictions) -> Predictions:
    """Take the clauses from the predictions themselves, if those are JSON objects with the key `clauses`."""
    column = predictions.get_column("prediction")
    if column is None:
        return predictions
    outputs, output_indices = dictionary_encode(column)
    if not pc.any(pc.match_substring(outputs, '"clauses"')).as_py():
        return predictions
    clause_lists = _format_clause_lists([parse_model_output(output) for output in outputs.to_pylist()])
    if clause_lists is None:
        return predictions
    return replace(predictions, clause_lists=clause_lists.take(to_arrow(output_indices)))


def _format_clause_lists(answers: Sequence[ModelAnswer]) -> pa.Array | None:
    if all(answer.clauses is None for answer in answers):
        return None
    return to_string_array([cells.format_cell(answer.clauses or None) for answer in answers])


def _collect_category_scores(answers: Sequence[ModelAnswer]) -> dict[str, NDArray[np.float64]]:
    """Return each category's score in each answer, or NaN where the answer has none."""
    scores: dict[str, NDArray[np.float64]] = {}
    for row, answer in enumerate(answers):
        for name, score in (answer.category_scores or {}).items():
            if name not in scores and len(scores) < _MAX_CATEGORIES:
                scores[name] = np.full(len(answers), np.nan)
            if name in scores:
                scores[name][row] = score
    return scores


def _infer_run_name(table: Table, roles: Mapping[str, str], columns: PredictionColumnMapping) -> str:
    """Return the model's name if the file has one, else the specified prediction column, else the file's stem."""
    if "model" in roles and len(models := pc.unique(table[roles["model"]])) == 1 and models[0].as_py().strip():
        return str(models[0].as_py())
    if columns.prediction is not None and find_column(table, "prediction") != roles["prediction"]:
        return roles["prediction"]
    return _get_file_stem(table.name)


def _get_file_stem(file_name: str) -> str:
    return PurePath(file_name.removesuffix(".gz")).stem


def _build_from_responses(file_name: str, responses: VendorResponses) -> Predictions:
    answers = [answer for _, answer in responses.answers]
    successful_answers = [answer for answer in answers if not answer.failed]
    columns: dict[str, Sequence[str]] = {
        "prediction": [answer.label or "" for answer in answers],
        "flagged": ["" if answer.flagged is None else str(int(answer.flagged)) for answer in answers],
        "error": ["error" if answer.failed else "" for answer in answers],
        "rationale": [answer.raw_output for answer in answers],
        **{
            role: ["" if (value := getattr(answer, role)) is None else repr(value) for answer in answers]
            for role in ("score", "latency_ms", "cost")
        },
    }
    all_scored = all(answer.score is not None for answer in successful_answers)
    if all_scored and any(answer.flagged is None and answer.label is None for answer in successful_answers):
        del columns["prediction"], columns["flagged"]  # the service returns only scores, so a threshold applies
    nonempty_columns = {role: values for role, values in columns.items() if any(values) or role == "prediction"}
    table = make_table_from_lists(file_name, {"id": [item_id for item_id, _ in responses.answers], **nonempty_columns})
    return Predictions(
        responses.name or _get_file_stem(file_name),
        table,
        {role: role for role in table.header},
        responses.source,
        clause_lists=_format_clause_lists(answers),
        category_scores=_collect_category_scores(answers),
        has_vendor_categories=True,
        evidence_cells=_format_evidence_cells(answers),
    )
