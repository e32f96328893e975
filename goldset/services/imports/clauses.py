"""Compare a file's clauses and spans with the stored ones, and create a new project's policy from its codes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
from sqlalchemy import Connection, select

from goldset.db.bulk import build_id_filter
from goldset.db.tables.items import annotations, citations, decisions
from goldset.domain import limits
from goldset.domain.evidence import deserialize_spans, merge_spans
from goldset.domain.gold_clauses import ClauseAssessment, compute_gold_clauses
from goldset.domain.policy import Clause, PolicyDocument, get_clause_key, to_clause_code, validate_clause
from goldset.importers.batch import ImportBatch
from goldset.services.access import Actor, Project
from goldset.services.items.lookup import read_cited_codes
from goldset.services.policy.clauses import import_policy
from goldset.tabular import cells
from goldset.tabular.arrays import dictionary_encode


def create_cited_clauses(connection: Connection, actor: Actor, project: Project, batch: ImportBatch) -> None:
    """Give the new `project` a clause for each code in `batch`. A goldset export brings its own policy."""
    columns: list[pa.Array | pa.ChunkedArray] = [batch.annotations.clauses, batch.annotations.unknown_clauses]
    columns += [batch.text_columns[role] for role in ("clauses", "unknown_clauses") if role in batch.text_columns]
    values = {value for column in columns for value in dictionary_encode(column)[0].to_pylist()}
    names = [
        *(batch.columns.clause_columns or ()),
        *sorted({code for cell in values for code in cells.parse_list(cell)}),
    ]
    clauses: dict[str, Clause] = {}
    for name in names:
        clauses.setdefault(get_clause_key(name), Clause(to_clause_code(name), name[: limits.TITLE_CHARACTERS], ""))
    if clauses and batch.release is None:
        policy = PolicyDocument("", tuple(map(validate_clause, clauses.values())))
        import_policy(connection, actor, project.name, policy, retire_missing=False, dry_run=False)


@dataclass(frozen=True, slots=True)
class StoredVerdict:
    """An annotation or a decision, current or not."""

    member_id: int | None  # None for a decision
    round: int
    is_current: bool
    label: int | None
    assessment: ClauseAssessment
    is_submitted: bool = False  # by a member, as opposed to imported


@dataclass(slots=True)
class ClauseHistory:
    """The clauses and spans of one item's annotations and decisions."""

    annotations: list[StoredVerdict] = field(default_factory=list)
    decisions: list[StoredVerdict] = field(default_factory=list)

    def list_gold_assessments(self, label: int, round_number: int, *, is_positive: bool) -> list[ClauseAssessment]:
        """Return the gold clauses that the item has had with `label`, starting with the current ones."""
        agreeing = [
            annotation.assessment
            for annotation in self.annotations
            if annotation.is_current and (annotation.round, annotation.label) == (round_number, label)
        ]
        matching = [decision for decision in self.decisions if decision.label == label]
        current = [
            decision.assessment for decision in matching if decision.is_current and decision.round == round_number
        ]
        sources = [*([None] if agreeing else []), *(decision.assessment for decision in matching)]
        earlier = (compute_gold_clauses(is_positive, source, agreeing) for source in sources)
        return [
            compute_gold_clauses(is_positive, current[-1] if current else None, agreeing),
            *(assessment for assessment in earlier if assessment.clauses or not is_positive),
        ]


def load_clause_histories(connection: Connection, item_ids: Sequence[int]) -> dict[int, ClauseHistory]:
    """Return the history of up to a few thousand items, by stored id."""
    histories: dict[int, ClauseHistory] = defaultdict(ClauseHistory)
    for table, source_column in ((annotations, citations.c.annotation_id), (decisions, citations.c.decision_id)):
        query = select(*table.c["id", "item_id", "round", "current", "label", "evidence", "unknown_clauses"])
        if is_annotation := table is annotations:
            query = query.add_columns(*annotations.c["member_id", "assignment_id"]).where(
                ~annotations.c.is_control_item
            )
        rows = connection.execute(query.where(build_id_filter(table.c.item_id, item_ids)).order_by(table.c.id)).all()
        codes_by_id = read_cited_codes(connection, source_column, [row.id for row in rows])
        for row in rows:
            assessment = ClauseAssessment(
                codes_by_id[row.id], row.unknown_clauses or (), deserialize_spans(row.evidence)
            )
            verdict = StoredVerdict(None, row.round, row.current, row.label, assessment)
            if is_annotation:
                verdict = replace(verdict, member_id=row.member_id, is_submitted=row.assignment_id is not None)
                histories[row.item_id].annotations.append(verdict)
            else:
                histories[row.item_id].decisions.append(verdict)
    return histories


@dataclass(frozen=True)
class ClauseMerger:
    """The rule by which one file's clauses replace stored ones: an empty or missing cell changes nothing."""

    positive_codes: Collection[int]
    column_keys: frozenset[str]  # of the file's clause columns, if it has any

    @classmethod
    def from_columns(cls, project: Project, clause_columns: Sequence[str] | None) -> ClauseMerger:
        return cls(project.labels.positive_codes, frozenset(map(get_clause_key, clause_columns or ())))

    def list_unassessed(self, codes: Iterable[str], given: ClauseAssessment) -> list[str]:
        """Return those of `codes` that the row `given` says nothing about."""
        unknown_keys = set(map(get_clause_key, given.unknown_clauses))
        return [
            code
            for code in codes
            if (key := get_clause_key(code)) in unknown_keys or (self.column_keys and key not in self.column_keys)
        ]

    def merge(self, stored: ClauseAssessment, given: ClauseAssessment, label: int) -> ClauseAssessment:
        """Return `stored` after applying the row `given`. Both have `label`."""
        if not (given.clauses or given.unknown_clauses or self.column_keys):
            return stored
        is_positive = label in self.positive_codes
        if is_positive and not stored.clauses:
            return given if given.clauses else stored
        # Clause columns cannot express that an item is a trap for a clause.
        keeps_traps = not is_positive and not given.clauses
        kept_codes = stored.clauses if keeps_traps else self.list_unassessed(stored.clauses, given)
        codes = (*given.clauses, *kept_codes)
        unknown_codes = self.list_unassessed(stored.unknown_clauses, given)
        codes_by_key = {get_clause_key(code): code for code in (kept_codes if given.evidence else codes)}
        kept_spans = [
            replace(span, clause=codes_by_key[key])
            for span in stored.evidence
            if (key := get_clause_key(span.clause)) in codes_by_key
        ]
        return ClauseAssessment(codes, tuple(unknown_codes), merge_spans([*given.evidence, *kept_spans]))

    def matches(self, stored: ClauseAssessment, given: ClauseAssessment, label: int) -> bool:
        """Return True if applying the row `given` would leave `stored` as it is."""
        return _to_comparison_key(self.merge(stored, given, label)) == _to_comparison_key(stored)

    def rebase(
        self, stored: ClauseAssessment, stored_label: int, given: ClauseAssessment, label: int
    ) -> tuple[ClauseAssessment, int]:
        """Return the row's clauses and label, where `label` follows from its clause columns alone.

        A stored violation of a clause that the row does not assess keeps the item positive.
        """
        was_positive, is_positive = stored_label in self.positive_codes, label in self.positive_codes
        if was_positive and not is_positive and self.list_unassessed(stored.clauses, given):
            return given, stored_label
        if was_positive != is_positive and (stored.clauses or not was_positive):
            given = replace(given, unknown_clauses=tuple(self.list_unassessed(stored.unknown_clauses, given)))
        return given, label


def _to_comparison_key(assessment: ClauseAssessment) -> object:
    spans = merge_spans(replace(span, clause=get_clause_key(span.clause)) for span in assessment.evidence)
    return set(map(get_clause_key, assessment.clauses)), set(map(get_clause_key, assessment.unknown_clauses)), spans
