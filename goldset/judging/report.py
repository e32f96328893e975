"""The result types of a judge audit."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

lazy import pandas

from goldset.domain.enums import TaskKind
from goldset.rendering import render_offline_template
from goldset.serialization import fields_to_jsonable, get_field_values
from goldset.stats.estimate import Statistic
from goldset.stats.judges import Bias, Consistency
lazy from goldset import paths


class TrustLevel(StrEnum):
    """What a judge can be relied on for: single items (`HIGH`), aggregate metrics only, or nothing."""

    HIGH = auto()
    AGGREGATE = auto()
    LOW = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class GoldAgreement:
    """The judge's agreement with the gold labels.

    An item with no usable verdict counts as wrong. On an ordered scale, `kappa` has quadratic weights.
    """

    mcc: Statistic
    kappa: Statistic
    accuracy: Statistic
    majority_baseline: float
    answered_accuracy: Statistic
    recall: Statistic | None = None
    fpr: Statistic | None = None


@dataclass(frozen=True)
class AnnotatorBaseline:
    """The annotators' agreement with each other. On an ordered scale, `kappa` is Krippendorff's ordinal alpha."""

    observed: Statistic
    kappa: Statistic


@dataclass(frozen=True)
class SwapCounts:
    """Counts of the first repeat's verdicts, over the pairs that were judged in both orders."""

    pairs: int
    right_original: int
    right_swapped: int
    right_both: int
    consistent: int
    with_tie: int
    consistency: Statistic  # over the pairs that have a winner in both orders


@dataclass(frozen=True)
class LanguageAccuracy:
    """The judge's accuracy in one language, with a test against the base language on the items that both have."""

    language: str
    accuracy: Statistic
    only_base_right: int = 0
    only_this_right: int = 0
    p_value: float | None = None
    adjusted_p: float | None = None


@dataclass(frozen=True)
class AuditFindings:
    """The measurements of a judge audit."""

    gold: str
    hash: str | None
    judge: str | None
    kind: TaskKind
    target: float
    items: int
    missing: int
    unparsed: int
    ties: int
    agreement: GoldAgreement
    annotators: AnnotatorBaseline
    orders: SwapCounts | None
    position: Bias
    verbosity: Bias
    self_enhancement: Bias
    stability: Consistency
    translations: Consistency
    base_language: str | None
    languages: tuple[LanguageAccuracy, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class JudgeAudit(AuditFindings):
    """The measurements of a judge audit, with its conclusions (`statement`) and recommendations (`changes`)."""

    trust: TrustLevel
    statement: tuple[str, ...]
    changes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as the JSON object that `--json` prints."""
        return fields_to_jsonable(self)

    def collect_metrics(self) -> dict[str, Statistic]:
        """Return every statistic of the audit, by name."""
        metrics = {
            name: value for name, value in get_field_values(self.agreement).items() if isinstance(value, Statistic)
        }
        metrics |= {f"annotators_{name}": value for name, value in get_field_values(self.annotators).items()}
        metrics |= {"swap_consistency": self.orders.consistency} if self.orders else {}
        metrics |= {f"{name}_bias": getattr(self, name).size for name in ("position", "verbosity", "self_enhancement")}
        for name, result in (("repeats", self.stability), ("translations", self.translations)):
            metrics |= {f"{name}_unanimous": result.unanimous, f"{name}_kappa": result.fleiss_kappa}
        return metrics | {f"accuracy_{result.language}": result.accuracy for result in self.languages}

    def to_frame(self) -> pandas.DataFrame:
        """Return a DataFrame with a row for each statistic."""
        return pandas.DataFrame.from_dict(
            {name: statistic.to_dict() for name, statistic in self.collect_metrics().items()}, "index"
        )

    def to_html(self, language: str = "en") -> str:
        """Return the audit as a self-contained HTML document."""
        style = (paths.STATIC / "goldset.css").read_text(encoding="utf-8")
        return render_offline_template("judges/offline.html", language=language, audit=self, style=style)

    def _repr_html_(self) -> str:
        return render_offline_template("judges/notebook.html", audit=self)
