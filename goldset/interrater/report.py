"""The result types of agreement and annotator quality reports."""

from dataclasses import dataclass, field
from typing import Any

lazy import pandas

from goldset.domain.enums import LabeledEnum
from goldset.domain.metrics import AGREEMENT_MEASURES, RELIABLE_ALPHA, TENTATIVE_ALPHA, MeasurementLevel
from goldset.i18n import msg, nmsg
from goldset.serialization import fields_to_jsonable, to_jsonable
from goldset.stats.estimate import Statistic
lazy from goldset.rendering import render_offline_template


@dataclass(frozen=True)
class LabelAgreement:
    """Agreement on one label: the probability that a second annotator gives it, given that the first does."""

    label: str
    positive: bool
    votes: int
    agreement: Statistic


@dataclass(frozen=True)
class ClauseAgreement:
    """Agreement on whether one clause is violated, over the `items` on which two or more annotators assessed it."""

    items: int
    citations: int  # the annotations that cite it with a positive label
    metrics: dict[str, Statistic]


@dataclass(frozen=True)
class AnnotatorPair:
    first: str
    second: str
    items: int
    observed: Statistic
    cohen_kappa: Statistic


@dataclass(frozen=True)
class AgreementReport:
    """Agreement over the `items` that have two or more votes. `left_out` counts the other items."""

    name: str
    level: MeasurementLevel
    items: int
    left_out: int
    votes: int
    annotators: int
    disagreements: int
    metrics: dict[str, Statistic]
    labels: tuple[LabelAgreement, ...]
    pairs: tuple[AnnotatorPair, ...]  # lowest agreement first
    notes: tuple[str, ...] = ()
    per_clause: dict[str, ClauseAgreement] = field(default_factory=dict)

    @property
    def summary(self) -> str:
        if self.items == 0:
            return msg("No item has two annotations.")
        return nmsg(
            "Annotators disagree on {count:,} of {n:,} item.",
            "Annotators disagree on {count:,} of {n:,} items.",
            self.items,
            count=self.disagreements,
        )

    @property
    def verdict(self) -> str | None:
        """An interpretation of alpha's interval against Krippendorff's thresholds, or None if it has no interval."""
        alpha = self.metrics["krippendorff_alpha"]
        if alpha.low is None or alpha.high is None:
            return None
        if alpha.low >= RELIABLE_ALPHA:
            return msg("The labels are reliable: alpha is above the conventional threshold of 0.8.")
        if alpha.high < TENTATIVE_ALPHA:
            return msg("Alpha is too low to rely on the labels. Make the policy clearer before labelling more.")
        if alpha.high < RELIABLE_ALPHA:
            return msg("Alpha is below the conventional threshold of 0.8. A clearer policy would help.")
        return msg("More items are needed to tell whether alpha reaches the conventional threshold of 0.8.")

    @property
    def weakest_label(self) -> LabelAgreement | None:
        used = [label for label in self.labels if label.votes]
        return min(used, key=lambda label: label.agreement.value or 0.0, default=None)

    def to_dict(self) -> dict[str, Any]:
        return fields_to_jsonable(self)

    def to_frame(self) -> pandas.DataFrame:
        """Return a DataFrame with a row for each metric."""
        rows = [{"metric": name, **statistic.to_dict()} for name, statistic in self.metrics.items()]
        return pandas.DataFrame(rows, columns=["metric", "value", "low", "high", "n", "reason"]).set_index("metric")

    def _repr_html_(self) -> str:
        return render_offline_template("agreement/notebook.html", report=self, measures=AGREEMENT_MEASURES)


class ConfidenceVerdict(LabeledEnum):
    """Whether an annotator's high-confidence labels are upheld more often than their other labels."""

    CALIBRATED = "borne_out", msg("Calibrated")
    NOT_CALIBRATED = "not_borne_out", msg("Not calibrated")
    UNKNOWN = "unknown", msg("Too early to tell")


@dataclass(frozen=True)
class ConfidenceCalibration:
    """How often an annotator's label was upheld at confidence 4 or 5 (`sure`) and below. `gain` is the difference."""

    sure: Statistic
    less_sure: Statistic
    gain: Statistic
    verdict: ConfidenceVerdict


@dataclass(frozen=True)
class AnnotatorQuality:
    name: str
    votes: int
    asked: int  # the number of items on which they asked the owner to decide
    with_others: Statistic
    with_decisions: Statistic
    flag_rate: Statistic
    lean: Statistic  # bias: their flag rate or mean rating, minus the others' on the same items
    seconds: Statistic  # the median
    checks: Statistic
    confidence: ConfidenceCalibration
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class ClauseDisputes:
    """The number of labelled `items` that cite a clause, and how many were `disputed`, including resolved disputes."""

    code: str
    title: str | None  # None if the clause is not in the current policy
    items: int
    disputed: int
    rate: Statistic


@dataclass(frozen=True)
class QualityReport:
    """Quality metrics for a project's annotators and clauses."""

    project: str
    summary: str
    votes: int
    sampled_share: float  # 1 when every item was read
    with_others: Statistic  # over everyone's votes
    annotators: tuple[AnnotatorQuality, ...]
    clauses: tuple[ClauseDisputes, ...]  # the most disputes first
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return fields_to_jsonable(self)

    def to_frame(self) -> pandas.DataFrame:
        """Return a DataFrame with a row for each annotator, and columns such as `with_others.value`."""
        return pandas.json_normalize(to_jsonable(self.annotators))
