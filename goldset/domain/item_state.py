"""The pure function that computes an item's state."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from goldset.domain.enums import Category, DisputeReason, GoldSource, State
from goldset.domain.gold_clauses import ClauseAssessment, find_differing_clauses

CONFIDENCES = range(1, 6)
MAX_LOW_CONFIDENCE = 2


class CurrentAnnotation(NamedTuple):
    """One annotator's current annotation in this round. A `label` of None is a request for the owner."""

    label: int | None
    confidence: int | None = None
    clauses: Sequence[str] = ()
    unknown_clauses: Sequence[str] = ()


class CurrentDecision(NamedTuple):
    """The owner's current decision in this round. A `label` of None excludes the item."""

    label: int | None
    origin: GoldSource = GoldSource.DECIDED


class ItemState(NamedTuple):
    """An item's state, with the reason if it is disputed, or the label code and its source if it is gold."""

    state: State
    reason: DisputeReason | None = None
    gold: int | None = None
    origin: GoldSource | None = None


def compute_item_state(
    annotations: Sequence[CurrentAnnotation],
    decision: CurrentDecision | None,
    *,
    quorum: int,
    category: Category | None,
    positive: Set[int],
    needs_same_clauses: bool = False,
) -> ItemState:
    """Return the state that an item's annotations and decision imply.

    `positive` holds the positive label codes. An annotation without a confidence, as is common in imports, counts as
    confident. With `needs_same_clauses`, positive annotations must not differ on a clause that they assessed.
    """
    if decision is not None:
        if decision.label is None:
            return ItemState(State.EXCLUDED)
        return ItemState(State.GOLD, gold=decision.label, origin=decision.origin)
    labels = {annotation.label for annotation in annotations if annotation.label is not None}
    if any(annotation.label is None for annotation in annotations):
        return ItemState(State.DISPUTED, DisputeReason.ASKED)
    if len(annotations) < quorum:
        return ItemState(State.OPEN)
    if len(labels) > 1:
        return ItemState(State.DISPUTED, DisputeReason.DISAGREEMENT)
    if any(
        annotation.confidence is not None and annotation.confidence <= MAX_LOW_CONFIDENCE for annotation in annotations
    ):
        return ItemState(State.DISPUTED, DisputeReason.LOW_CONFIDENCE)
    (label,) = labels
    if not is_consistent_with_category(label, category, positive):
        return ItemState(State.DISPUTED, DisputeReason.CATEGORY)
    if needs_same_clauses and label in positive:
        assessments = [ClauseAssessment(annotation.clauses, annotation.unknown_clauses) for annotation in annotations]
        if find_differing_clauses(assessments):
            return ItemState(State.DISPUTED, DisputeReason.CLAUSES)
    return ItemState(State.GOLD, gold=label, origin=GoldSource.UNANIMOUS)


def is_consistent_with_category(label: int, category: Category | None, positive: Set[int]) -> bool:
    """Return False if `label` is negative for a violation, or positive for a safe item or a trap."""
    if not positive or category in (None, Category.EDGE):
        return True
    return (label in positive) == (category == Category.VIOLATION)
