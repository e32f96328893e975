"""The mapping from roles to the columns of a file of items and annotations."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import pyarrow.compute as pc

from goldset.domain.fields import FieldSpec
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.tabular.arrays import to_numpy
from goldset.tabular.clause_columns import resolve_clause_columns
from goldset.tabular.columns import SYNONYMS, find_column, normalize_heading, require_column, resolve_column
from goldset.tabular.table import Table

CLAUSE_ROLES = ("clauses", "unknown_clauses", "evidence")
DETAIL_ROLES = ("rationale", "confidence", *CLAUSE_ROLES, "seconds")

_EVIDENCE_PATTERN = r"""(?s)^\s*[\[{].*["']clause["']\s*:"""
_ANNOTATION_WORDS = "|".join(sorted(map(re.escape, SYNONYMS["label"] + SYNONYMS["annotator"]), key=len, reverse=True))
_NUMBERED_ANNOTATOR_HEADING = re.compile(rf"(?:{_ANNOTATION_WORDS})(?:\d{{1,3}}|[a-z])(?:{_ANNOTATION_WORDS})?")
_ANNOTATION_AFFIX = re.compile(rf"^(?:{_ANNOTATION_WORDS})|の?(?:{_ANNOTATION_WORDS})$")


@dataclass(frozen=True)
class ItemColumnMapping:
    """The column for each role. None means that it is inferred from the header, and "" that there is none."""

    id: str | None = None
    text: str | None = None
    image: str | None = None
    answer_a: str | None = None
    answer_b: str | None = None
    model_a: str | None = None
    model_b: str | None = None
    group: str | None = None
    language: str | None = None
    translation_key: str | None = None
    tags: str | None = None
    category: str | None = None
    gold: str | None = None
    annotators: Sequence[str] | None = None  # a column for each annotator
    annotator: str | None = None  # or a row for each annotation, with `label`
    label: str | None = None
    rationale: str | None = None
    confidence: str | None = None
    clauses: str | None = None
    unknown_clauses: str | None = None
    clause_columns: Sequence[str] | None = None  # or a column for each clause
    evidence: str | None = None
    seconds: str | None = None
    fields: Sequence[str] | None = None  # a column for each named field, as `COLUMN` or `COLUMN:TYPE`
    # `select_field_columns` sets these three.
    named_fields: tuple[FieldSpec, ...] | None = None  # the project's, after the import
    field_columns: Mapping[str, str] | None = None  # by field name
    field_object: str | None = None  # or one column of JSON objects, by field name

    def get_columns_by_role(self) -> dict[str, str]:
        return {role: name for role in ROLES if (name := getattr(self, role))}

    def list_field_columns(self) -> list[str]:
        return [self.field_object] if self.field_object else list((self.field_columns or {}).values())

    def get_used_columns(self) -> set[str]:
        listed_columns = (*(self.annotators or ()), *(self.clause_columns or ()), *self.list_field_columns())
        return {*self.get_columns_by_role().values(), *listed_columns}

    def with_defaults(self, defaults: ItemColumnMapping) -> ItemColumnMapping:
        """Return this mapping with each unset role taken from `defaults`."""
        overrides = {
            role_field.name: value
            for role_field in fields(self)
            if (value := getattr(self, role_field.name)) is not None
        }
        return replace(defaults, **overrides)

    def resolve_names(self, table: Table) -> ItemColumnMapping:
        """Return this mapping with each name spelled as in the header of `table`. An unknown name is an error."""
        if self.annotators and self.annotator:
            raise InvalidInputError(
                msg(
                    "{annotators} (a column for each annotator) and {annotator} (a row for each annotation) are "
                    "mutually exclusive.",
                    annotators=param("annotators"),
                    annotator=param("annotator"),
                ),
                field="annotators",
            )
        resolved_columns: dict[str, Any] = {
            role: resolve_column(table, name, field=role) for role, name in self.get_columns_by_role().items()
        }
        annotator_columns = self.annotators and [
            resolve_column(table, name, field="annotators") for name in self.annotators
        ]
        if duplicates := [name for name, count in Counter(annotator_columns or ()).items() if count > 1]:
            raise InvalidInputError(
                msg(
                    "{annotators} lists the column {name!r} more than once.",
                    annotators=param("annotators"),
                    name=duplicates[0],
                ),
                field="annotators",
            )
        if self.clause_columns and (self.clauses or self.unknown_clauses):
            message = msg(
                "{clause_columns} cannot be combined with a column that lists codes; got {name!r}.",
                clause_columns=param("clause_columns"),
                name=self.clauses or self.unknown_clauses,
            )
            raise InvalidInputError(message, field="clause_columns")
        if self.clause_columns:
            resolved_columns |= {"clauses": "", "unknown_clauses": ""}
        clause_columns = self.clause_columns and resolve_clause_columns(table, self.clause_columns)
        return replace(self, annotators=annotator_columns, clause_columns=clause_columns, **resolved_columns)

    def infer_roles(self, table: Table, *roles: str) -> ItemColumnMapping:
        """Return this mapping with each unset role in `roles` inferred from the header, where possible."""
        columns = self
        for role in roles:
            if getattr(columns, role) is None:
                name = find_column(table, role, excluded=columns.get_used_columns())
                columns = columns.with_column(role, name if name and _can_have_role(table, name, role) else None)
        return columns

    def with_column(self, role: str, name: str | None) -> ItemColumnMapping:
        changes: dict[str, Any] = {role: name}
        return replace(self, **changes)


_NON_ROLE_ATTRIBUTES = ("annotators", "clause_columns", "fields", "named_fields", "field_columns", "field_object")
ROLES = tuple(attribute.name for attribute in fields(ItemColumnMapping) if attribute.name not in _NON_ROLE_ATTRIBUTES)


def _can_have_role(table: Table, name: str, role: str) -> bool:
    """Return False for a column that is named like evidence but has no span or quote, such as one of free text."""
    return role != "evidence" or bool(to_numpy(pc.match_substring_regex(table[name], _EVIDENCE_PATTERN)).any())


def infer_long_format_columns(table: Table, columns: ItemColumnMapping) -> ItemColumnMapping:
    """Infer the columns of a file with a row for each annotation, which needs both an annotator and a label column."""
    if columns.annotators:
        return columns
    if columns.clause_columns or columns.clauses:  # these imply the labels if there is no label column
        inferred = columns.infer_roles(table, "annotator")
        if inferred.annotator and (columns.annotator or not columns.infer_roles(table, "gold").gold):
            return inferred.infer_roles(table, "label", *DETAIL_ROLES)
    if columns.annotator:
        label = require_column(table, "label", columns.label or None, excluded=columns.get_used_columns())
        return replace(columns, label=label).infer_roles(table, *DETAIL_ROLES)
    inferred = columns.infer_roles(table, "annotator", "label")
    return inferred.infer_roles(table, *DETAIL_ROLES) if inferred.annotator and inferred.label else columns


def find_numbered_annotator_columns(table: Table, columns: ItemColumnMapping) -> list[str]:
    """Return the unused columns such as `rater_1` and `rater_2`, or `判定A` and `判定B`, if there are two or more."""
    matches = [
        name
        for name in table.header
        if name not in columns.get_used_columns() and _NUMBERED_ANNOTATOR_HEADING.fullmatch(normalize_heading(name))
    ]
    return matches if len(matches) > 1 else []


def find_detail_columns(table: Table, annotators: Sequence[str]) -> dict[str, dict[str, str]]:
    """Map each annotator's column to its detail columns, by role.

    A detail column is named after the annotator's (`rationale_1`, `審査者Aの確信度`), or is a repeated heading such as
    `reason` that follows it.
    """
    columns_by_heading = {normalize_heading(name): name for name in table.header if name not in annotators}
    detail_columns: dict[str, dict[str, str]] = {name: {} for name in annotators}
    for role in DETAIL_ROLES:
        for name in annotators:
            stems = [
                stem for stem in (normalize_heading(name), _ANNOTATION_AFFIX.sub("", normalize_heading(name))) if stem
            ]
            candidate_headings = (
                candidate
                for stem in stems
                for word in SYNONYMS[role]
                for candidate in (stem + word, word + stem, f"{stem}の{word}")
            )
            if column := next(
                (columns_by_heading[heading] for heading in candidate_headings if heading in columns_by_heading), None
            ):
                detail_columns[name][role] = column
        generic_columns = [
            name
            for name in table.header
            if normalize_heading(table.duplicate_headings.get(name, name)) in SYNONYMS[role]
        ]
        interleaved_columns = [name for name in table.header if name in detail_columns or name in generic_columns]
        if (
            len(annotators) > 1
            and interleaved_columns[1::2] == generic_columns
            and len(generic_columns) == len(annotators)
        ):
            for name, column in zip(interleaved_columns[::2], generic_columns, strict=True):
                detail_columns[name].setdefault(role, column)
    return {
        name: {role: column for role, column in details.items() if _can_have_role(table, column, role)}
        for name, details in detail_columns.items()
    }
