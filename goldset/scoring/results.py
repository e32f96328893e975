"""The result types of scoring. They hold only numbers and text, so that they can be stored, sent and rendered."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

lazy import pandas

from goldset.domain.content import Content, deserialize_field_values
from goldset.domain.enums import SubmissionStatus
from goldset.domain.evidence import EvidenceSpan
from goldset.domain.fields import FieldSpec, FieldType
from goldset.i18n import msg, param
from goldset.serialization import fields_to_jsonable, get_field_values, json_output, list_json_fields
from goldset.stats.estimate import Statistic, Undefined
from goldset.stats.scores import Calibration, OperatingPoint
lazy from goldset.scoring.rendering import render_html, render_markdown

Metrics = Mapping[str, Statistic]

CLAUSE_SCOPE_PREFIX = "clause:"

_STATISTIC_COLUMNS = ("value", "low", "high", "n", "reason")


@dataclass(frozen=True)
class GoldSetInfo:
    """The gold set that a run was scored against."""

    name: str
    hash: str | None
    kind: str
    labels: Sequence[str]
    positive: Sequence[str]
    sampled_share: float | None  # None for a plain table
    holdout: bool


@dataclass(frozen=True)
class ConfusionTable:
    """A confusion matrix. Rows are gold labels; columns are predictions in the same order, then no answer."""

    labels: Sequence[str]
    counts: Sequence[Sequence[int]]


@dataclass(frozen=True)
class SliceResult:
    """The metrics of a subset of the items."""

    name: str
    items: int
    mistakes: int
    metrics: Metrics
    counts: Mapping[str, int] | None = None


@dataclass(frozen=True)
class SliceBreakdown:
    """A slice for each value of one column, worst first."""

    name: str
    caption: str
    slices: Sequence[SliceResult]
    left_out: int  # the number of values that are omitted because they are the least frequent


@dataclass(frozen=True)
class QuotedSpan(EvidenceSpan):
    """An evidence span and its text. `clause` is empty if a model's quote names none."""

    quote: str = ""


@dataclass(frozen=True)
class Mistake:
    """One item's outcome. `kind` is miss, false_alarm, wrong, missing, unparsed or, in a list of all items, right."""

    id: str
    kind: str
    gold: str
    prediction: str
    score: float | None
    category: str | None
    text: str
    rationale: str
    words: str
    image: str | None = None
    answer_a: str | None = None
    answer_b: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)  # the non-empty named fields; `text` summarizes them
    field_types: Mapping[str, FieldType] = field(default_factory=dict)  # of every named field, in display order
    clauses: Sequence[str] = ()
    unknown_clauses: Sequence[str] = ()
    predicted_clauses: Sequence[str] = ()
    evidence: Sequence[QuotedSpan] = ()
    predicted_evidence: Sequence[QuotedSpan] = ()
    unmatched_quotes: Sequence[str] = ()  # the model's quotes that do not occur in the item

    @property
    def content(self) -> Content:
        specs = [FieldSpec(name, field_type, name) for name, field_type in self.field_types.items()]
        values = deserialize_field_values(specs, self.fields)
        return Content(self.text, self.image, answer_a=self.answer_a, answer_b=self.answer_b, fields=values)


@dataclass(frozen=True)
class SelectedThreshold:
    """A threshold selected for an objective; None means flag nothing.

    `fitted` is measured on the items that selected it, so it is optimistically biased. `cross_fitted` is not.
    """

    aim: str
    summary: str
    threshold: float | None
    fitted: Metrics
    cross_fitted: Metrics


@dataclass(frozen=True)
class ClauseResult:
    """One clause as a binary problem. `counts` has tp, fn, fp and tn, and excludes the `unknown` gold cells."""

    title: str  # empty for a plain table
    counts: Mapping[str, int]
    unknown: int
    metrics: Metrics
    threshold: float | None = None  # set if the run has scores for this clause
    picked: SelectedThreshold | None = None


@dataclass(frozen=True)
class ClauseConfusion:
    """The number of `items` on which a run omits the violated clause `gold` and wrongly cites `predicted`."""

    gold: str
    predicted: str
    items: int


@dataclass(frozen=True)
class ClauseSummary:
    """The clause results that belong to no single clause."""

    summary: str
    unknown_cells: int
    unknown_codes: Mapping[str, int]  # the item count of each predicted code that the policy lacks
    wrong_reason_items: int  # the numerator of `wrong_reason_rate`
    confusions: Sequence[ClauseConfusion]  # most frequent first


@dataclass(frozen=True)
class ProductionEstimate:
    """The expected results on `per` production items, of which the share `rate` are violations."""

    rate: float
    per: int
    summary: str
    metrics: Metrics


@dataclass(frozen=True)
class GateResult:
    """The result of one gate. It is truthy if the gate passed."""

    gate: str
    passed: bool
    value: float | None
    why: str

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True)
class HoldoutSubmission:
    """An engineer's holdout submission, and the project's quota after it. It is truthy if it passed."""

    status: SubmissionStatus
    quota: int
    remaining: int

    def __bool__(self) -> bool:
        return self.status == SubmissionStatus.PASSED


class RenderableResult:
    """A result that can be converted to JSON data, HTML and Markdown."""

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON data, with the keys of `--json`."""
        return fields_to_jsonable(self)

    def to_html(self, language: str = "en") -> str:
        """Return a standalone HTML page in `language`."""
        return render_html(self, language)

    def to_markdown(self, language: str = "en") -> str:
        """Return a Markdown summary in `language`, such as for a pull request."""
        return render_markdown(self, language)

    def _repr_markdown_(self) -> str:
        return self.to_markdown()


@dataclass(frozen=True, repr=False)
class ScoreReport(RenderableResult):
    """One run's result. It is truthy if all gates passed. For a relevance set, `items` and `missing` count queries.

    An engineer's report on an unpublished holdout run has no metrics, and None for `missing`, `unparsed` and `extra`.
    """

    run: str
    gold: GoldSetInfo
    summary: str
    headline: str
    items: int
    missing: int | None
    unparsed: int | None
    extra: int | None
    metrics: Metrics
    counts: Mapping[str, int] | None = None
    answered_only: Metrics | None = None
    threshold: float | None = None
    mix: Mapping[str, int] = field(default_factory=dict)
    matrix: ConfusionTable | None = None
    label_matrix: ConfusionTable | None = None  # over all labels, if `matrix` is binary
    label_metrics: Metrics = field(default_factory=dict)
    labels: Mapping[str, SliceResult] = field(default_factory=dict)
    categories: Mapping[str, SliceResult] = field(default_factory=dict)
    contamination: Mapping[str, SliceResult] = field(default_factory=dict)
    slices: Sequence[SliceBreakdown] = ()
    curve: Sequence[OperatingPoint] = ()
    calibration: Calibration | Undefined | None = None
    picked: SelectedThreshold | None = None
    live: ProductionEstimate | None = None
    mistake_count: int = 0
    mistakes: Sequence[Mistake] = ()
    notes: Sequence[str] = ()
    gates: Sequence[GateResult] = ()
    sealed: bool = False  # redacted for an engineer: see `services.runs.holdout`
    holdout: ScoreReport | None = None
    run_id: int | None = None
    submission: HoldoutSubmission | None = None
    per_clause: Mapping[str, ClauseResult] = field(default_factory=dict)  # by code; empty if the run names no clauses
    clause_summary: ClauseSummary | None = None
    unmatched_quotes: int | None = None  # the number that occur in no field; None if the run has no evidence

    def __repr__(self) -> str:
        return f"<Report {self.run} on {self.gold.name}: {self.summary}>"

    def __bool__(self) -> bool:
        return self.passed

    @property
    @json_output("passed")
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)

    @property
    @json_output("mistakes_note")
    def mistakes_note(self) -> str | None:
        """A note on how to list every mistake if `mistakes` is truncated, else None."""
        if not 0 < len(self.mistakes) < self.mistake_count:
            return None
        return msg(
            "The first {shown:,} of {n:,} mistakes are listed. For all of them, use Mistakes as CSV on the "
            "run's page, or set {mistakes} to a CSV file (command line) or None (Python).",
            shown=len(self.mistakes),
            n=self.mistake_count,
            mistakes=param("mistakes"),
        )

    def iter_scopes(self) -> Iterator[tuple[str, Metrics]]:
        """Yield the name and the metrics of each scope that a gate can refer to. The overall scope's name is empty."""
        yield from ((f"{CLAUSE_SCOPE_PREFIX}{code}", result.metrics) for code, result in self.per_clause.items())
        yield from ((name, result.metrics) for name, result in self.labels.items())
        for breakdown in self.slices:
            yield from ((f"{breakdown.name}:{result.name}", result.metrics) for result in breakdown.slices)
        yield from ((name, result.metrics) for name, result in {**self.categories, **self.contamination}.items())
        if self.holdout is not None:
            yield "holdout", self.holdout.metrics
        yield "", {**self.label_metrics, **self.metrics}

    def to_frame(self) -> pandas.DataFrame:
        """Return the overall metrics, one in each row."""
        rows = [{"metric": name, **_to_row(statistic)} for name, statistic in self.metrics.items()]
        return _build_frame(rows, ["metric", *_STATISTIC_COLUMNS]).set_index("metric")

    def slices_frame(self) -> pandas.DataFrame:
        """Return the metrics of every clause, label, category and slice, one in each row."""
        scopes = ((scope, metrics) for scope, metrics in self.iter_scopes() if scope)
        return _build_frame(
            [
                {"slice": scope, "metric": name, **_to_row(scope_metrics[name])}
                for scope, scope_metrics in scopes
                for name in scope_metrics
            ]
        )

    def mistakes_frame(self) -> pandas.DataFrame:
        """Return the listed mistakes, one in each row. Warn if the list is truncated."""
        if self.mistakes_note:
            warnings.warn(self.mistakes_note, stacklevel=2)
        return _build_frame(
            [get_field_values(mistake) for mistake in self.mistakes],
            [column.key for column in list_json_fields(Mistake)],
        )


@dataclass(frozen=True)
class PairwiseComparison:
    """Two runs compared. Differences are B minus A. `better` is set only if the difference is significant."""

    a: str
    b: str
    only_a: int
    only_b: int
    p_value: float | None
    probability_b_better: float | None
    differences: Metrics
    mcnemar: Mapping[str, float | None] | None = None
    items_needed: int | None = None
    detectable_difference: float | None = None
    only_a_ids: Sequence[str] = ()
    only_b_ids: Sequence[str] = ()
    holm_p_value: float | None = None
    better: str | None = None
    summary: str = ""
    per_clause: Mapping[str, Metrics] = field(default_factory=dict)  # each clause's differences, by code


@dataclass(frozen=True)
class BestRun:
    """The best run for one objective. If the lead is not significant, `run` is None and `contenders` are tied."""

    aim: str
    caption: str
    metric: str
    run: str | None
    contenders: Sequence[str]
    summary: str


@dataclass(frozen=True, repr=False)
class RunComparison(RenderableResult):
    """Several runs compared on the same gold set. It is truthy if every run passed its gates."""

    gold: GoldSetInfo
    summary: str
    columns: Sequence[str]  # the metrics to show in the table
    runs: Sequence[ScoreReport]
    pairs: Sequence[PairwiseComparison]
    best: Sequence[BestRun]
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        return f"<Comparison on {self.gold.name}: {self.summary}>"

    def __bool__(self) -> bool:
        return self.passed

    @property
    @json_output("passed")
    def passed(self) -> bool:
        return all(run.passed for run in self.runs)

    def to_frame(self) -> pandas.DataFrame:
        """Return the overall metrics, with a row for each run."""
        rows = [
            {"run": run.run, **{name: statistic.value for name, statistic in run.metrics.items()}} for run in self.runs
        ]
        return _build_frame(rows).set_index("run")


@dataclass(frozen=True, repr=False)
class DriftReport(RenderableResult):
    """The change between two runs. `changes` has each metric's before, removed, relabelled, model, added and after."""

    before: str
    after: str
    gold_before: GoldSetInfo
    gold: GoldSetInfo
    summary: str
    shared: int
    removed: int
    relabelled: int
    added: int
    changes: Mapping[str, Metrics]

    def __repr__(self) -> str:
        return f"<Drift: {self.summary}>"

    def to_frame(self) -> pandas.DataFrame:
        """Return the steps of the change, with a row for each metric."""
        rows = [
            {"metric": name, **{step: statistic.value for step, statistic in steps.items()}}
            for name, steps in self.changes.items()
        ]
        return _build_frame(rows).set_index("metric")


def _to_row(statistic: Statistic) -> dict[str, object]:
    return {name: getattr(statistic, name) for name in _STATISTIC_COLUMNS}


def _build_frame(rows: Sequence[Mapping[str, object]], columns: list[str] | None = None) -> pandas.DataFrame:
    return pandas.DataFrame(rows, columns=columns)
