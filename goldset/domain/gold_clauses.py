"""The pure functions that compare the clauses of annotations, and derive a gold item's clauses and evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from goldset.domain.evidence import EvidenceSpan, merge_spans
from goldset.domain.policy import get_clause_key


@dataclass(frozen=True, slots=True)
class ClauseAssessment:
    """The clauses of an annotation, a decision or a gold item.

    With a positive label, `clauses` are violated. With a negative label, the item is a trap for them. Any other clause
    is not violated, unless it is in `unknown_clauses`, or the label is positive and `clauses` is empty.
    """

    clauses: Sequence[str] = ()
    unknown_clauses: Sequence[str] = ()
    evidence: Sequence[EvidenceSpan] = ()


def compute_gold_clauses(
    is_positive: bool, decision: ClauseAssessment | None, annotations: Sequence[ClauseAssessment]
) -> ClauseAssessment:
    """Return the clauses and evidence of a gold item.

    `is_positive` is True if the gold label is positive, `decision` is None for unanimous gold, and `annotations` are
    the current annotations that have the gold label. A decision that names clauses overrides the annotations' clauses,
    and one that has spans overrides their spans. Otherwise the spans are their union, for the gold's clauses.
    """
    if decision:
        decision, *annotations = _unify_spelling([decision, *annotations])
    else:
        annotations = _unify_spelling(annotations)
    if decision and (decision.clauses or decision.unknown_clauses):
        clauses, unknown_clauses = tuple(decision.clauses), tuple(decision.unknown_clauses)
    elif is_positive:
        citing = [annotation for annotation in annotations if annotation.clauses]
        differing_codes = find_differing_clauses(citing)
        clauses = tuple(code for code in _list_cited_clauses(citing) if code not in differing_codes)
        unknown_clauses = (*differing_codes, *_list_unassessed_clauses(citing))
    else:
        clauses = _list_cited_clauses(annotations)
        unknown_clauses = () if decision else _list_unassessed_clauses(annotations)
    sources = [decision] if decision and decision.evidence else annotations
    spans = [span for source in sources for span in source.evidence if span.clause in clauses]
    return ClauseAssessment(clauses, unknown_clauses, merge_spans(spans))


def find_differing_clauses(annotations: Sequence[ClauseAssessment]) -> tuple[str, ...]:
    """Return the codes that one of the positive `annotations` cites, and another assessed and does not cite.

    An annotation has not assessed its `unknown_clauses`, nor any clause if it cites none.
    """
    annotations = _unify_spelling(annotations)
    return tuple(
        code
        for code in _list_cited_clauses(annotations)
        if any(
            annotation.clauses and code not in annotation.clauses and code not in annotation.unknown_clauses
            for annotation in annotations
        )
    )


def _unify_spelling(assessments: Sequence[ClauseAssessment]) -> Sequence[ClauseAssessment]:
    """Return `assessments` with one spelling for each code. Codes imported before the policy keep their file's."""
    codes = {code for assessment in assessments for code in (*assessment.clauses, *assessment.unknown_clauses)}
    if len(codes) == len({get_clause_key(code) for code in codes}):
        return assessments
    spellings = {get_clause_key(code): code for code in sorted(codes, reverse=True)}

    def respell_code(code: str) -> str:
        return spellings.get(get_clause_key(code), code)

    return [
        ClauseAssessment(
            tuple(map(respell_code, assessment.clauses)),
            tuple(map(respell_code, assessment.unknown_clauses)),
            [replace(span, clause=respell_code(span.clause)) for span in assessment.evidence],
        )
        for assessment in assessments
    ]


def _list_cited_clauses(annotations: Sequence[ClauseAssessment]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(code for annotation in annotations for code in annotation.clauses))


def _list_unassessed_clauses(annotations: Sequence[ClauseAssessment]) -> tuple[str, ...]:
    """Return the codes that are unknown in all of `annotations`."""
    return tuple(
        code
        for first in annotations[:1]
        for code in first.unknown_clauses
        if all(code in annotation.unknown_clauses for annotation in annotations)
    )
