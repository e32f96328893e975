"""Agreement metrics from coded votes, whether they come from a file or a project."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goldset.domain import limits
from goldset.domain.enums import TaskKind
from goldset.domain.labels import LabelSet
from goldset.domain.metrics import MeasurementLevel
from goldset.domain.task_types import get_task_type
from goldset.i18n import msg
from goldset.interrater.report import AgreementReport, AnnotatorPair, LabelAgreement
from goldset.serialization import to_jsonable
from goldset.stats.agreement import (
    MAX_PAIRED_ANNOTATORS,
    NO_PAIRS,
    LabelCounts,
    VotePatterns,
    build_pair_matrix,
    compute_pairwise_agreement,
)
from goldset.stats.classification import KAPPA, make_weighted_kappa
from goldset.stats.estimate import Statistic, Undefined


@dataclass(frozen=True)
class AgreementInput:
    """The votes to measure. At an ordered `level`, `labels` is sorted by `values`, the labels' numeric values."""

    patterns: VotePatterns
    labels: LabelSet
    level: MeasurementLevel
    values: Sequence[float]

    @classmethod
    def from_votes(
        cls,
        item: ArrayLike,
        annotator: ArrayLike,
        label: ArrayLike,
        labels: LabelSet,
        level: MeasurementLevel,
        values: Sequence[float] | None = None,
    ) -> AgreementInput:
        """Build the input from `item`, `annotator` and `label`, which hold a zero-based code for each vote."""
        points = np.asarray(labels.values if values is None else values)
        if level is not MeasurementLevel.NOMINAL:
            order = np.argsort(points, kind="stable")
            labels = LabelSet(tuple(labels.names[code] for code in order), labels.positive)
            label, points = np.argsort(order)[np.asarray(label, dtype=np.int64)], points[order]
        return cls(VotePatterns.from_votes(item, annotator, label), labels, level, points.tolist())

    def build_report(
        self, name: str, item_count: int, annotator_names: Sequence[str], notes: Sequence[str] = ()
    ) -> AgreementReport:
        """Return the agreement report.

        `item_count` includes the items that have fewer than two votes. `annotator_names` is indexed by annotator code.
        """
        if len(self.annotator_codes) > MAX_PAIRED_ANNOTATORS:
            notes = [
                *notes,
                msg("Pairs are listed for the {n} annotators with the most annotations.", n=MAX_PAIRED_ANNOTATORS),
            ]
        return AgreementReport(
            name=name,
            level=self.level,
            items=self.patterns.item_count,
            left_out=item_count - self.patterns.item_count,
            votes=int(self.patterns.vote_weights.sum()),
            annotators=len(self.annotator_codes),
            disagreements=self.patterns.disagreement_count,
            metrics=self.estimate_metrics(),
            labels=() if self._is_continuous else self._measure_labels(),
            pairs=() if self._is_continuous else self._measure_pairs(annotator_names),
            notes=tuple(notes),
        )

    def estimate_metrics(self) -> dict[str, Statistic]:
        counts = self._label_counts
        return {
            "observed": counts.estimate_observed_agreement(),
            "krippendorff_alpha": counts.estimate_krippendorff_alpha(self.level, self.values),
            "fleiss_kappa": counts.estimate_fleiss_kappa(),
            **self._estimate_cohen_kappas(),
            "gwet_ac1": counts.estimate_gwet_ac1(),
            **self._estimate_binary_agreement(),
        }

    @cached_property
    def annotator_codes(self) -> list[int]:
        return [int(code) for code in np.flatnonzero(np.bincount(self.patterns.annotator))]

    @cached_property
    def _label_counts(self) -> LabelCounts:
        return LabelCounts.from_patterns(self.patterns, len(self.labels.names))

    @property
    def _is_continuous(self) -> bool:
        return len(self.labels.names) > limits.LABELS

    def _estimate_cohen_kappas(self) -> dict[str, Statistic]:
        if not self.annotator_codes:
            return {"cohen_kappa": NO_PAIRS}
        if self._is_continuous:
            return {"cohen_kappa": Undefined(msg("There are too many different values to treat them as labels."))}
        if len(self.annotator_codes) > 2:
            return {"cohen_kappa": Undefined(msg("There are more than two annotators, so each pair has its own."))}
        kappas = {"cohen_kappa": KAPPA}
        if self.level is not MeasurementLevel.NOMINAL:
            kappas |= {"linear_kappa": make_weighted_kappa(1), "quadratic_kappa": make_weighted_kappa(2)}
        first, second = self.annotator_codes
        return build_pair_matrix(self.patterns, first, second, len(self.labels.names)).estimate_metrics(kappas)

    def _estimate_binary_agreement(self) -> dict[str, Statistic]:
        """Estimate positive and negative agreement, treating all positive labels as one."""
        positive_codes, label_count = self.labels.positive_codes, len(self.labels.names)
        if not positive_codes:
            return {"positive_agreement": Undefined(msg("No label is marked as positive."))}
        if label_count == 2:
            counts, positive_code = self._label_counts, min(positive_codes)
        else:
            counts, positive_code = (
                LabelCounts.from_patterns(self.patterns, 2, [code in positive_codes for code in range(label_count)]),
                1,
            )
        return {
            "positive_agreement": counts.estimate_specific_agreement(positive_code),
            "negative_agreement": counts.estimate_specific_agreement(1 - positive_code),
        }

    def _measure_labels(self) -> tuple[LabelAgreement, ...]:
        vote_counts = self.patterns.count_votes_by(self.patterns.label, len(self.labels.names))
        return tuple(
            LabelAgreement(
                name,
                name in self.labels.positive,
                int(vote_counts[code]),
                self._label_counts.estimate_specific_agreement(code),
            )
            for code, name in enumerate(self.labels.names)
        )

    def _measure_pairs(self, names: Sequence[str]) -> tuple[AnnotatorPair, ...]:
        pairs = compute_pairwise_agreement(self.patterns, len(self.labels.names))
        # Sort by the interval's upper bound, so that a pair with few shared items is not first by chance.
        pairs.sort(key=lambda pair: (pair.kappa.high is None, pair.kappa.high, pair.kappa.value))
        return tuple(
            AnnotatorPair(names[pair.first], names[pair.second], pair.item_count, pair.observed, pair.kappa)
            for pair in pairs
        )


def build_manifest_agreement(
    item: ArrayLike, annotator: ArrayLike, label: ArrayLike, labels: LabelSet, kind: TaskKind
) -> dict[str, Any]:
    """Return the agreement metrics for a release's manifest, as JSON data with no annotator names."""
    agreement_input = AgreementInput.from_votes(item, annotator, label, labels, get_task_type(kind).measurement_level)
    counts = {"items": agreement_input.patterns.item_count, "annotators": len(agreement_input.annotator_codes)}
    return {"level": agreement_input.level.value, **counts, "metrics": to_jsonable(agreement_input.estimate_metrics())}
