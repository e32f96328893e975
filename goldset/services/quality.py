"""Per-annotator quality metrics, and the clauses that cause the most disputes.

A vote is never measured against a result that it contributed to.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from sqlalchemy import BigInteger, Connection, case, cast, func, select, text

from goldset.db.bulk import read_integer_columns
from goldset.db.tables.items import annotations, citations, decisions, item_states
from goldset.db.tables.projects import members
from goldset.domain.enums import GoldSource
from goldset.domain.item_state import MAX_LOW_CONFIDENCE
from goldset.domain.permissions import Permission
from goldset.domain.policy import PolicyDocument
from goldset.domain.task_types import get_task_type
from goldset.i18n import msg, nmsg
from goldset.interrater.report import (
    AnnotatorQuality,
    ClauseDisputes,
    ConfidenceCalibration,
    ConfidenceVerdict,
    QualityReport,
)
from goldset.services.access import Actor, Project, load_project
from goldset.services.agreement import IdRanges, build_range_filter, list_id_ranges, load_annotator_names
from goldset.services.item_state import IS_CURRENT_ANNOTATION, IS_CURRENT_DECISION
from goldset.services.policy.clauses import read_policy
from goldset.services.status import can_view_annotations
from goldset.stats.estimate import Statistic, Undefined
from goldset.stats.intervals import estimate_proportion, estimate_proportion_difference
from goldset.stats.means import MIN_NONZERO_DIFFERENCES, estimate_mean, estimate_median
from goldset.stats.sampling import Bools, Floats, Ints

_MAX_SECONDS = 1e9  # an imported duration can be arbitrarily large

# Gold labels that the owner decided or imported. Unanimous gold comes from the annotators, sampled gold from a model.
_DECIDED_LABEL = case(
    (item_states.c.origin.in_([GoldSource.DECIDED.value, GoldSource.IMPORTED.value]), item_states.c.gold)
)


@dataclass(frozen=True)
class AnnotationArrays:
    """Parallel arrays with an entry for each annotation, and -1 for a missing value. No label means "ask the owner"."""

    item: Ints
    member: Ints
    label: Ints
    confidence: Ints
    milliseconds: Ints
    decided_label: Ints  # the owner's label for the item

    def select_rows(self, selection: Any) -> AnnotationArrays:
        return AnnotationArrays(*(getattr(self, field.name)[selection] for field in fields(self)))


def read_annotations(connection: Connection, project: Project, id_ranges: IdRanges) -> AnnotationArrays:
    """Read the annotations of each item's current round that the actor may see."""
    return _read_arrays(connection, project, id_ranges, IS_CURRENT_ANNOTATION, can_view_annotations(project))


def read_control_annotations(connection: Connection, project: Project) -> AnnotationArrays:
    """Read the control item annotations whose item has the owner's label now, so a corrected decision corrects them."""
    # SQLite uses the partial index only if this condition is spelled exactly as in the index.
    is_control = text("annotations.is_control_item")
    join_condition = annotations.c.item_id == item_states.c.item_id
    controls = _read_arrays(
        connection, project, list_id_ranges(project), join_condition, is_control, annotations.c.current
    )
    return controls.select_rows((controls.label >= 0) & (controls.decided_label >= 0))


def read_citations(connection: Connection, project: Project, id_ranges: IdRanges) -> dict[str, Ints]:
    """Return, by clause code, the items in which an annotation of this round or the current decision cites it."""
    by_annotation = select(annotations.c.id).where(annotations.c.id == citations.c.annotation_id, IS_CURRENT_ANNOTATION)
    by_decision = select(decisions.c.id).where(decisions.c.id == citations.c.decision_id, IS_CURRENT_DECISION)
    query = select(citations.c.code, citations.c.item_id - project.to_item_id(0)).where(
        build_range_filter(citations.c.item_id),
        citations.c.item_id == item_states.c.item_id,
        by_annotation.exists() | by_decision.exists(),
    )
    cited: dict[str, list[int]] = defaultdict(list)
    for id_range in id_ranges:
        for code, item in connection.execute(query, id_range):
            cited[code].append(item)
    return {code: np.unique(items) for code, items in cited.items()}


def _read_arrays(connection: Connection, project: Project, id_ranges: IdRanges, *conditions: Any) -> AnnotationArrays:
    seconds = case((annotations.c.seconds > _MAX_SECONDS, _MAX_SECONDS), else_=annotations.c.seconds)
    milliseconds = cast(func.round(seconds * 1000), BigInteger)
    nullable_columns = annotations.c.label, annotations.c.confidence, milliseconds, _DECIDED_LABEL
    item = annotations.c.item_id - project.to_item_id(0)
    query = select(item, annotations.c.member_id, *(func.coalesce(column, -1) for column in nullable_columns))
    return AnnotationArrays(
        *read_integer_columns(
            connection, query.where(build_range_filter(annotations.c.item_id), *conditions), id_ranges
        )
    )


MIN_HIGH_CONFIDENCE = 4
# A remark requires the entire interval to differ by this fraction of the scale, to limit false positives in big teams.
REMARK_MARGIN = 0.03

NO_SHARED_ITEMS = Undefined(msg("No shared items"))


@dataclass(frozen=True)
class PeerComparison:
    """Each annotation compared with the other votes on its item, with NaN where there are none."""

    agreement: Floats  # the proportion of the item's other votes that are equal
    difference: Floats  # the label's value minus the mean of the other votes' values

    @classmethod
    def from_annotations(cls, arrays: AnnotationArrays, project: Project) -> PeerComparison:
        is_vote, item = arrays.label >= 0, arrays.item
        _, pair_indices, counts = np.unique(item * 256 + arrays.label, return_inverse=True, return_counts=True)
        other_counts = np.bincount(item, is_vote)[item] - 1
        other_counts = np.where(is_vote & (other_counts > 0), other_counts, np.nan)
        points = _get_label_values(project)[arrays.label] * is_vote
        return cls(
            (counts[pair_indices] - 1) / other_counts,
            points - (np.bincount(item, points)[item] - points) / other_counts,
        )


def assess_members(
    project: Project,
    names: Mapping[int, str],
    arrays: AnnotationArrays,
    controls: AnnotationArrays,
    comparison: PeerComparison,
    team_agreement: Statistic,
) -> list[AnnotatorQuality]:
    """Assess each member in `names`. `team_agreement` is the agreement over all annotators."""
    order = np.lexsort((arrays.item, arrays.member))
    member_ids = arrays.member[order]
    assessments = []
    for member_id, name in names.items():
        rows = order[np.searchsorted(member_ids, member_id) : np.searchsorted(member_ids, member_id, side="right")]
        member_comparison = PeerComparison(comparison.agreement[rows], comparison.difference[rows])
        assessments.append(
            _assess_member(
                project,
                name,
                arrays.select_rows(rows),
                controls.select_rows(controls.member == member_id),
                member_comparison,
                team_agreement,
            )
        )
    return assessments


def estimate_agreement_rate(agreement: Floats, if_empty: Undefined = NO_SHARED_ITEMS) -> Statistic:
    """Estimate the mean of the non-NaN `agreement`. Fractions vary less than Booleans, so Wilson's is conservative."""
    known = agreement[~np.isnan(agreement)]
    return estimate_proportion(float(known.sum()), len(known), if_empty)


def is_below_team(agreement: Statistic, team_agreement: Statistic) -> bool:
    """Return True if the annotator's interval is entirely below the team's agreement, by more than `REMARK_MARGIN`."""
    return (
        agreement.high is not None
        and team_agreement.value is not None
        and agreement.high < team_agreement.value - REMARK_MARGIN
    )


def _assess_member(
    project: Project,
    name: str,
    arrays: AnnotationArrays,
    controls: AnnotationArrays,
    comparison: PeerComparison,
    team_agreement: Statistic,
) -> AnnotatorQuality:
    is_vote = arrays.label >= 0
    is_decided = is_vote & (arrays.decided_label >= 0)
    durations = arrays.milliseconds[arrays.milliseconds >= 0]
    with_others, bias = estimate_agreement_rate(comparison.agreement), _estimate_bias(project, comparison.difference)
    upheld = np.where(is_decided, arrays.label == arrays.decided_label, comparison.agreement)
    remarks: list[str | None] = []
    if is_below_team(with_others, team_agreement):
        remarks.append(msg("Agrees with the others less than most."))
    if np.count_nonzero(np.nan_to_num(comparison.difference)) >= MIN_NONZERO_DIFFERENCES:
        remarks.append(_describe_bias(project, bias))
    return AnnotatorQuality(
        name=name,
        votes=int(is_vote.sum()),
        asked=int((~is_vote).sum()),
        with_others=with_others,
        with_decisions=_estimate_accuracy(arrays.select_rows(is_decided), Undefined(msg("No decided items"))),
        flag_rate=_estimate_flag_rate(project, arrays.select_rows(is_vote)),
        lean=bias,
        seconds=estimate_median(durations / 1000) if len(durations) else Undefined(msg("Not timed")),
        checks=_estimate_accuracy(controls, Undefined(msg("No control items"))),
        confidence=_measure_confidence_calibration(
            np.append(arrays.confidence, controls.confidence),
            np.append(upheld, controls.label == controls.decided_label),
        ),
        remarks=tuple(filter(None, remarks)),
    )


def _get_label_values(project: Project) -> Floats:
    """Return each label's rating or, for unordered labels, 1 if it is positive and 0 if not."""
    labels = project.labels
    flags = [code in labels.positive_codes for code in range(len(labels.names))]
    return np.array(labels.values if get_task_type(project.kind).is_ordered else flags, dtype=np.float64)


def _estimate_accuracy(arrays: AnnotationArrays, if_empty: Undefined) -> Statistic:
    return estimate_proportion(int((arrays.label == arrays.decided_label).sum()), len(arrays.label), if_empty)


def _estimate_flag_rate(project: Project, votes: AnnotationArrays) -> Statistic:
    if not project.labels.positive:
        return Undefined(msg("No label is marked as positive."))
    return estimate_proportion(
        int(_get_label_values(project)[votes.label].sum()), len(votes.label), Undefined(msg("No annotations"))
    )


def _estimate_bias(project: Project, differences: Floats) -> Statistic:
    if not get_task_type(project.kind).is_ordered and not project.labels.positive:
        return Undefined(msg("No label is marked as positive."))
    known, value_range = differences[~np.isnan(differences)], float(np.ptp(_get_label_values(project)))
    return estimate_mean(known, bounds=(-value_range, value_range)) if len(known) else NO_SHARED_ITEMS


def _describe_bias(project: Project, bias: Statistic) -> str | None:
    if bias.value is None:
        return None
    # `MIN_NONZERO_DIFFERENCES` or more identical differences have no interval, and need none.
    low, high = (bias.value if bound is None else bound for bound in (bias.low, bias.high))
    margin, measures_flags = (
        REMARK_MARGIN * np.ptp(_get_label_values(project)),
        get_task_type(project.kind).allows_positive_labels,
    )
    if low > margin:
        return msg("Flags more than the others do.") if measures_flags else msg("Rates higher than the others do.")
    if high < -margin:
        return msg("Flags less than the others do.") if measures_flags else msg("Rates lower than the others do.")
    return None


def _measure_confidence_calibration(confidence: Floats, upheld: Floats) -> ConfidenceCalibration:
    """Compare how often high- and low-confidence labels are upheld: by the decision, or else by the other votes."""
    is_comparable: Bools = ~np.isnan(upheld) & (confidence > 0)
    sure, less_sure = (
        upheld[is_comparable & (confidence >= MIN_HIGH_CONFIDENCE)],
        upheld[is_comparable & (confidence < MIN_HIGH_CONFIDENCE)],
    )
    undefined = Undefined(msg("Nothing to compare"))
    rates = estimate_agreement_rate(sure, undefined), estimate_agreement_rate(less_sure, undefined)
    if len(sure) == 0 or len(less_sure) == 0:
        return ConfidenceCalibration(*rates, undefined, ConfidenceVerdict.UNKNOWN)
    gain = estimate_proportion_difference(float(less_sure.sum()), len(less_sure), float(sure.sum()), len(sure))
    if gain.low is not None and gain.low > 0:
        return ConfidenceCalibration(*rates, gain, ConfidenceVerdict.CALIBRATED)
    if gain.high is not None and gain.high < REMARK_MARGIN:
        return ConfidenceCalibration(*rates, gain, ConfidenceVerdict.NOT_CALIBRATED)
    return ConfidenceCalibration(*rates, gain, ConfidenceVerdict.UNKNOWN)


def rank_clauses(
    project: Project,
    policy: PolicyDocument,
    cited: Mapping[str, Ints],
    arrays: AnnotationArrays,
    comparison: PeerComparison,
) -> list[ClauseDisputes]:
    """Return the cited clauses, with the most disputed first.

    An item counts as disputed if an annotator asked for the owner, or if it has its quorum and the votes differed or
    had low confidence. A label that does not fit the item's category says nothing about a clause, so it does not count.
    """

    def count_by_item(mask: object) -> Ints:
        return np.bincount(arrays.item[np.asarray(mask)], minlength=project.item_count + 1)

    is_escalated = count_by_item(arrays.label < 0) > 0
    is_labelled = is_escalated | (count_by_item(arrays.label >= 0) >= project.quorum)
    is_unsure = (arrays.confidence > 0) & (arrays.confidence <= MAX_LOW_CONFIDENCE)
    is_disputed = is_labelled & (is_escalated | (count_by_item(is_unsure | (comparison.agreement < 1)) > 0))
    titles = {clause.code: clause.title for clause in policy.clauses}
    counts = {code: (int(is_disputed[items].sum()), int(is_labelled[items].sum())) for code, items in cited.items()}
    clauses = [
        ClauseDisputes(code, titles.get(code), n, k, estimate_proportion(k, n)) for code, (k, n) in counts.items() if n
    ]
    return sorted(clauses, key=lambda clause: (-clause.disputed, clause.items, clause.code))


QUICK_MAX_VOTES = 25_000
QUICK_MAX_ANNOTATORS = 100


def assess_annotators(connection: Connection, actor: Actor, project: str, *, quick: bool = False) -> QualityReport:
    """Return the project's quality report. `quick` samples a large project's items and limits the annotators listed."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    sample_fraction = _choose_sample_fraction(connection, loaded_project) if quick else 1.0
    id_ranges = list_id_ranges(loaded_project, sample_fraction)
    arrays, controls = (
        read_annotations(connection, loaded_project, id_ranges),
        read_control_annotations(connection, loaded_project),
    )
    comparison = PeerComparison.from_annotations(arrays, loaded_project)
    team_agreement = _estimate_team_agreement(arrays, comparison)
    member_ids, counts = np.unique(np.append(arrays.member, controls.member), return_counts=True)
    listed_ids = set(member_ids[np.argsort(-counts, kind="stable")[: QUICK_MAX_ANNOTATORS if quick else None]].tolist())
    names = {
        member_id: name
        for member_id, name in load_annotator_names(connection, loaded_project).items()
        if member_id in listed_ids
    }
    assessments = assess_members(loaded_project, names, arrays, controls, comparison, team_agreement)
    cited = read_citations(connection, loaded_project, id_ranges)
    notes = []
    if sample_fraction < 1:
        notes.append(msg("This project is large, so all metrics except those of control items come from a sample."))
    if len(listed_ids) < len(member_ids):
        notes.append(msg("These are the {n} annotators with the most annotations.", n=len(listed_ids)))
    if loaded_project.has_permission(Permission.ANNOTATE):
        notes.append(msg("Items that are waiting for your annotation are omitted."))
    return QualityReport(
        project=loaded_project.name,
        summary=_summarize_quality(assessments, team_agreement),
        votes=int((arrays.label >= 0).sum()),
        sampled_share=sample_fraction,
        with_others=team_agreement,
        annotators=tuple(assessments),
        clauses=tuple(rank_clauses(loaded_project, read_policy(connection, loaded_project), cited, arrays, comparison)),
        notes=tuple(notes),
    )


def _choose_sample_fraction(connection: Connection, project: Project) -> float:
    vote_count = connection.scalar(
        select(func.sum(members.c.annotation_count)).where(members.c.project_id == project.id)
    )
    return min(1.0, QUICK_MAX_VOTES / int(vote_count or 1))


def _estimate_team_agreement(arrays: AnnotationArrays, comparison: PeerComparison) -> Statistic:
    """Estimate agreement over all annotators. The votes on one item are correlated, so each item counts once."""
    is_comparable = ~np.isnan(comparison.agreement)
    sizes, sums = (
        np.bincount(arrays.item[is_comparable]),
        np.bincount(arrays.item[is_comparable], comparison.agreement[is_comparable]),
    )
    is_shared = sizes > 0
    return estimate_proportion(float((sums[is_shared] / sizes[is_shared]).sum()), int(is_shared.sum()), NO_SHARED_ITEMS)


def _summarize_quality(assessments: Sequence[AnnotatorQuality], team_agreement: Statistic) -> str:
    if team_agreement.value is None:
        return msg("No item has two annotations.") if assessments else msg("Nobody has labelled an item yet.")
    outlier_names = [
        annotator.name for annotator in assessments if is_below_team(annotator.with_others, team_agreement)
    ]
    if not outlier_names:
        return msg(
            "Annotators agree with each other {share:.1%} of the time, and nobody clearly agrees less.",
            share=team_agreement.value,
        )
    return nmsg(
        "Annotators agree with each other {share:.1%} of the time. {names} clearly agrees less.",
        "Annotators agree with each other {share:.1%} of the time. {names} clearly agree less.",
        len(outlier_names),
        share=team_agreement.value,
        names=", ".join([*outlier_names[:5], "…"] if len(outlier_names) > 5 else outlier_names),
    )
