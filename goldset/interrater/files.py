"""Agreement among the votes in a table, a DataFrame or another tool's export."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldset.domain import limits
from goldset.domain.enums import TaskKind
from goldset.domain.labels import LabelSet, get_default_positive, make_labels
from goldset.domain.metrics import MeasurementLevel
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.importers.annotations import AnnotationTable, read_annotations
from goldset.interrater.clauses import measure_clause_agreement
from goldset.interrater.measures import AgreementInput
from goldset.interrater.report import AgreementReport, ClauseAgreement
from goldset.tabular.arrays import is_non_blank, to_arrow
from goldset.tabular.cells import parse_list, parse_number
from goldset.tabular.columns import format_names
from goldset.tabular.reader import Source


def measure_file_agreement(
    source: Source,
    *,
    id: str | None = None,
    annotators: Sequence[str] | None = None,
    annotator: str | None = None,
    label: str | None = None,
    labels: Sequence[str] | None = None,
    positive: Sequence[str] | None = None,
    clause_columns: Sequence[str] | None = None,
    level: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> AgreementReport:
    """Read the votes in `source` and return their agreement report."""
    measurement_level = MeasurementLevel.parse(level or MeasurementLevel.NOMINAL, field="level")
    declared_labels = None if labels is None else make_labels(TaskKind.REVIEW, labels)
    votes = read_annotations(
        source,
        id=id,
        annotators=annotators,
        annotator=annotator,
        label=label,
        labels=declared_labels,
        clause_columns=clause_columns,
        encoding=encoding,
        sheet=sheet,
    )
    values = declared_labels.values if declared_labels else _parse_label_values(votes, measurement_level)
    label_set = _build_label_set(votes.labels, positive)
    agreement_input = AgreementInput.from_votes(
        votes.item, votes.annotator, votes.label, label_set, measurement_level, values
    )
    report = agreement_input.build_report(votes.name, len(votes.item_ids), votes.annotators, votes.notes)
    return replace(report, per_clause=_measure_clauses(votes, label_set))


def _measure_clauses(annotations: AnnotationTable, labels: LabelSet) -> dict[str, ClauseAgreement]:
    if annotations.clause_cells is None:
        return {}
    cited_cells, unknown_cells = annotations.clause_cells
    is_positive = np.isin(annotations.label, list(labels.positive_codes))
    cited_items = _group_items_by_code(cited_cells.filter(to_arrow(is_positive)), annotations.item[is_positive])
    return measure_clause_agreement(
        annotations.item, cited_items, _group_items_by_code(unknown_cells, annotations.item)
    )


def _group_items_by_code(cells: pa.Array, item: NDArray[np.int32]) -> dict[str, list[int]]:
    """Return, by clause code, the item of each annotation whose entry in `cells` lists the code."""
    rows = np.flatnonzero(is_non_blank(cells))
    items_by_code: dict[str, list[int]] = defaultdict(list)
    for cell, item_index in zip(cells.take(to_arrow(rows)).to_pylist(), item[rows].tolist(), strict=True):
        for code in set(parse_list(cell)):
            items_by_code[code].append(item_index)
    return items_by_code


def _parse_label_values(votes: AnnotationTable, level: MeasurementLevel) -> list[float]:
    """Return each label's numeric value. Non-numeric labels are valid only at the nominal level."""
    numbers = [parse_number(name) for name in votes.labels]
    non_numeric_labels = [name for name, number in zip(votes.labels, numbers, strict=True) if math.isnan(number)]
    if level is MeasurementLevel.NOMINAL and len(numbers) > limits.LABELS:
        raise InvalidInputError(
            msg(
                "{file} has {n:,} different labels, and the limit is {limit}. Check which columns hold the "
                "annotations. For numbers on a scale, use {level_interval}.",
                file=votes.name,
                n=len(numbers),
                limit=limits.LABELS,
                level_interval=param("level", "interval"),
            ),
            field="level",
        )
    if level is not MeasurementLevel.NOMINAL and non_numeric_labels:
        raise InvalidInputError(
            msg(
                "These labels are not numbers, so their order is unknown: {labels}. List all the labels from "
                "lowest to highest with {labels_parameter}.",
                labels=format_names(non_numeric_labels, 10),
                labels_parameter=param("labels"),
            ),
            field="labels",
        )
    return numbers


def _build_label_set(names: tuple[str, ...], positive: Sequence[str] | None) -> LabelSet:
    labels = LabelSet(names)
    if positive is None:
        positive = get_default_positive(names)
    return LabelSet(names, tuple(dict.fromkeys(names[labels.get_code(name, field="positive")] for name in positive)))
