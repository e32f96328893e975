"""A run's columns aligned with a gold set, and its outcome on each item or query.

The three outcome classes (classification, regression and ranking) share one interface.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldset.datasets.clause_states import read_clause_states
from goldset.datasets.gold_set import GoldSet
from goldset.domain.task_types import get_task_type
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.scoring.evidence import EvidenceOutcomes, score_evidence
from goldset.stats import classification
from goldset.stats.classification import Metric
from goldset.stats.clauses import ClauseMatrices
from goldset.stats.confusion import ConfusionMatrix
from goldset.stats.estimate import NO_ANSWERS, UNIT_RANGE, Statistic
from goldset.stats.means import estimate_mean, estimate_positive_mean, estimate_true_rate
from goldset.stats.ratings import estimate_rating_metrics
from goldset.stats.retrieval import RetrievalResult, evaluate_rankings
from goldset.stats.scores import RankedScores
from goldset.tabular.arrays import combine_chunks, dictionary_encode, fill_null, to_numpy

Array = NDArray[Any]
MetricDict = dict[str, Statistic]


@dataclass(frozen=True, eq=False)
class ClassificationOutcomes:
    """Gold and predicted label codes. If `names` is None, 1 is flag and 0 is pass. A prediction of -1 is no answer."""

    gold: Array
    predicted: Array
    names: tuple[str, ...] | None
    groups: Array | None
    extra_metrics: Mapping[str, Metric] = field(default_factory=dict)

    headline: ClassVar[str] = "mcc"
    slice_sort_metric: ClassVar[str] = "error_rate"

    @property
    def class_count(self) -> int:
        return 2 if self.names is None else len(self.names)

    @property
    def answered(self) -> Array:
        return self.predicted >= 0

    @property
    def wrong(self) -> Array:
        return np.not_equal(self.predicted, self.gold)

    @property
    def metric_definitions(self) -> dict[str, Metric]:
        return (
            {**classification.BINARY_METRICS, **self.extra_metrics}
            if self.names is None
            else classification.make_multiclass_metrics(self.names)
        )

    @cached_property
    def confusion(self) -> ConfusionMatrix:
        return ConfusionMatrix.from_labels(self.gold, self.predicted, self.class_count, self.groups)

    def take_rows(self, rows: Array) -> Self:
        return replace(
            self, gold=self.gold[rows], predicted=self.predicted[rows], groups=_take_optional(self.groups, rows)
        )

    def compute_metrics(self) -> MetricDict:
        metrics: MetricDict = {}
        for name, statistic in self.confusion.estimate_metrics(self.metric_definitions).items():
            metrics[name] = statistic
            if name == "accuracy":
                metrics["majority_baseline"] = self.confusion.majority_baseline
        return metrics

    def compute_slice_metrics(self) -> MetricDict:
        metrics = {"error_rate": estimate_true_rate(self.wrong, self.groups)}
        if self.names is None:
            metrics |= self.confusion.estimate_metrics(
                {name: self.metric_definitions[name] for name in ("recall", "fpr", "precision")}
            )
        return metrics


@dataclass(frozen=True, eq=False)
class RegressionOutcomes:
    """Gold and predicted ratings. A prediction of NaN is no answer."""

    gold: Array
    predicted: Array
    scale: Sequence[float]
    groups: Array | None

    headline: ClassVar[str] = "mae"
    slice_sort_metric: ClassVar[str] = "mae"

    @property
    def answered(self) -> Array:
        return np.isfinite(self.predicted)

    @property
    def errors(self) -> Array:
        return np.asarray(np.abs(self.predicted - self.gold))

    @property
    def wrong(self) -> Array:
        """True where the item is unanswered, or its error is at least half of the scale's smallest step."""
        steps = np.diff(np.unique(self.scale))
        return ~np.less(self.errors, steps.min() / 2 if len(steps) else 0.5)

    def take_rows(self, rows: Array) -> Self:
        return replace(
            self, gold=self.gold[rows], predicted=self.predicted[rows], groups=_take_optional(self.groups, rows)
        )

    def compute_metrics(self) -> MetricDict:
        return estimate_rating_metrics(self.gold, self.predicted, self.scale, self.groups)

    def compute_slice_metrics(self) -> MetricDict:
        answered_outcomes = self.take_rows(self.answered)
        mae = (
            estimate_positive_mean(answered_outcomes.errors, answered_outcomes.groups)
            if len(answered_outcomes.gold)
            else NO_ANSWERS
        )
        return {"mae": mae, "answer_rate": estimate_true_rate(self.answered, self.groups)}


@dataclass(frozen=True, eq=False)
class RankingOutcomes:
    """The retrieval metrics of each query, by metric name."""

    per_query: Mapping[str, Array]
    answered: Array

    groups: ClassVar[None] = None
    headline: ClassVar[str] = "ndcg@10"
    slice_sort_metric: ClassVar[str] = "ndcg@10"

    @property
    def wrong(self) -> Array:
        return self.per_query[self.headline] < 1 - 1e-9

    def take_rows(self, rows: Array) -> RankingOutcomes:
        return RankingOutcomes({name: values[rows] for name, values in self.per_query.items()}, self.answered[rows])

    def compute_metrics(self) -> MetricDict:
        return {name: estimate_mean(values, bounds=UNIT_RANGE) for name, values in self.per_query.items()}

    def compute_slice_metrics(self) -> MetricDict:
        return {name: estimate_mean(self.per_query[name], bounds=UNIT_RANGE) for name in (self.headline, "map", "mrr")}


Outcomes = ClassificationOutcomes | RegressionOutcomes | RankingOutcomes


def _take_optional(values: Array | None, rows: Array) -> Array | None:
    return None if values is None else values[rows]


NO_ANSWER = -1
USAGE_METRICS = ("latency_ms", "cost")  # resource usage, as opposed to predictions
CLAUSE_COLUMN, CLAUSE_SCORE_COLUMN = "clause.{}", "clause_score.{}"  # formatted with an index in `clause_codes`
RowIndices = NDArray[np.int64]
ValuesByQuery = dict[str, dict[str, float]]


@dataclass(frozen=True, eq=False)
class RunColumns:
    """A run's lazily read columns, with a row for each gold item or, in a ranking, for each retrieved document.

    Numeric columns: `present`, `label`, `flagged`, `score`, `score.CODE`, `latency_ms` and `cost`.
    Text columns: `answer`, `words` (the model's output), `evidence` and `error`, or a ranking's `query` and `document`.
    A run that names clauses has `clause.INDEX`, `clause_score.INDEX` or both for each of `clause_codes`. If it cites a
    code that the policy lacks, it also has `has_unknown_code` and the text column `unknown_codes`.
    """

    name: str
    row_count: int
    columns: frozenset[str]
    read_numbers: Callable[[str], NDArray[Any]]
    read_texts: Callable[[str, RowIndices], pa.Array]
    threshold: float | None = None  # set if flags are derived from the scores
    extra_count: int = 0
    unranked_count: int = 0  # rows of a ranking whose score is not a number
    notes: tuple[str, ...] = ()
    clause_codes: tuple[str, ...] = ()
    clause_thresholds: Mapping[str, float] = field(default_factory=dict)  # by code, where scores decide the clause

    @property
    def scored_clause_codes(self) -> list[str]:
        return [
            code for index, code in enumerate(self.clause_codes) if CLAUSE_SCORE_COLUMN.format(index) in self.columns
        ]

    def get_clause_scores(self, index: int) -> NDArray[Any] | None:
        """Return the scores of the clause `index`, or None if it has none."""
        return self.get_numbers(CLAUSE_SCORE_COLUMN.format(index))

    def get_numbers(self, name: str) -> NDArray[Any] | None:
        """Return the numeric column `name`, or None if the run does not have it."""
        return self.read_numbers(name) if name in self.columns else None

    def get_texts(self, name: str, rows: RowIndices) -> list[str]:
        """Return `rows` of the text column `name`. A null value or an absent column gives empty strings."""
        return fill_null(self.read_texts(name, rows), "").to_pylist() if name in self.columns else [""] * len(rows)

    def take_rows(self, rows: RowIndices) -> Self:
        read_numbers, read_texts = self.read_numbers, self.read_texts
        return replace(
            self,
            row_count=len(rows),
            read_numbers=lambda name: read_numbers(name)[rows],
            read_texts=lambda name, subset: read_texts(name, rows[subset]),
        )

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))


@dataclass(frozen=True, eq=False)
class AlignedRun:
    """A run aligned with one split of a gold set. `gold` holds only that split's items."""

    gold: GoldSet
    run: RunColumns
    holdout: bool = False
    cutoffs: tuple[int, ...] = (10,)
    extra_metrics: Mapping[str, Metric] = field(default_factory=dict)

    @cached_property
    def outcomes(self) -> Outcomes:
        gold, task_type = self.gold, get_task_type(self.gold.kind)
        if task_type.is_ranking:
            retrieval, unanswered = self.retrieval, set(self.retrieval.unanswered)
            return RankingOutcomes(
                retrieval.per_query, np.array([query not in unanswered for query in retrieval.queries], bool)
            )
        if task_type.is_regression:
            scale = gold.labels.values
            return RegressionOutcomes(np.array(scale)[gold.gold], self.run.read_numbers("score"), scale, self.groups)
        if not gold.labels.positive:
            return ClassificationOutcomes(gold.gold, self.run.read_numbers("label"), gold.labels.names, self.groups)
        positive = np.isin(np.arange(len(gold.labels.names)), list(gold.labels.positive_codes))
        return ClassificationOutcomes(
            positive.astype(np.int8)[gold.gold], self._compute_flags(), None, self.groups, self.extra_metrics
        )

    @cached_property
    def label_outcomes(self) -> ClassificationOutcomes | None:
        """The outcomes over all labels, or None if the run has no labels or they add nothing to flag or pass."""
        names = self.gold.labels.names
        if "label" not in self.run.columns or self.run.threshold is not None:
            return None
        if self.gold.labels.positive and len(names) == 2:
            return None
        return ClassificationOutcomes(self.gold.gold, self.run.read_numbers("label"), names, self.groups)

    @cached_property
    def clause_outcomes(self) -> ClauseMatrices | None:
        """The gold and predicted states of `run.clause_codes`, or None if the run names no clauses."""
        if not self.run.clause_codes:
            return None
        has_unknown_code = self.run.get_numbers("has_unknown_code")
        return ClauseMatrices(
            read_clause_states(self.gold, self.run.clause_codes),
            self._predicted_clauses,
            self.groups,
            None if has_unknown_code is None else has_unknown_code > 0,
        )

    @cached_property
    def _predicted_clauses(self) -> NDArray[np.int8]:
        run = self.run
        states = np.empty((len(run.clause_codes), run.row_count), np.int8)
        for index, code in enumerate(run.clause_codes):
            states[index] = (
                _apply_threshold(run.read_numbers(CLAUSE_SCORE_COLUMN.format(index)), run.clause_thresholds[code])
                if code in run.clause_thresholds
                else run.read_numbers(CLAUSE_COLUMN.format(index))
            )
        return states

    @cached_property
    def evidence_outcomes(self) -> EvidenceOutcomes | None:
        """The match of the run's evidence with the gold's, or None if the run has no `evidence` column."""
        return score_evidence(self.gold, self.read_evidence_cells) if "evidence" in self.run.columns else None

    def read_evidence_cells(self, rows: RowIndices) -> list[str]:
        """Return the run's evidence in `rows`. An unanswered item has none."""
        cells, is_answered = self.run.get_texts("evidence", rows), self.outcomes.take_rows(rows).answered
        return [cell if answered else "" for cell, answered in zip(cells, is_answered.tolist(), strict=True)]

    @cached_property
    def scores(self) -> RankedScores | None:
        outcomes = self.outcomes
        if "score" not in self.run.columns or not isinstance(outcomes, ClassificationOutcomes):
            return None
        return RankedScores(outcomes.gold, self.run.read_numbers("score"), self.groups)

    @cached_property
    def groups(self) -> NDArray[np.int32] | None:
        if not self.gold.has_column("group"):
            return None
        column = combine_chunks(self.gold.read_column("group"))
        return np.where(to_numpy(column.is_null()), -1, dictionary_encode(fill_null(column, ""))[1])

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        """True for each item, or query, that the run has a row for."""
        present = self.run.get_numbers("present")
        return self.outcomes.answered if present is None else present

    @cached_property
    def judgements(self) -> ValuesByQuery:
        gold = self.gold
        grades = np.array(gold.labels.values)[gold.gold]
        return _group_by_query(
            fill_null(combine_chunks(gold.read_column("group")), "").to_pylist(), gold.ids.to_pylist(), grades
        )

    @cached_property
    def ranking(self) -> ValuesByQuery:
        run, rows = self.run, np.arange(self.run.row_count)
        return _group_by_query(run.get_texts("query", rows), run.get_texts("document", rows), run.read_numbers("score"))

    @cached_property
    def retrieval(self) -> RetrievalResult:
        return evaluate_rankings(self.judgements, self.ranking, self.cutoffs)

    @property
    def has_scores(self) -> bool:
        """True if the run has a `score` column and the gold set has positive labels, so that a threshold applies."""
        return bool(self.gold.labels.positive) and "score" in self.run.columns

    def with_threshold(self, threshold: float | None) -> Self:
        """Return the run with `threshold` applied to its scores and its clauses' scores. None changes nothing."""
        if threshold is None:
            return self
        clause_thresholds = dict.fromkeys(self.run.scored_clause_codes, threshold)
        if not (self.has_scores or clause_thresholds):
            raise make_no_scores_error("threshold")
        run = replace(self.run, threshold=threshold if self.has_scores else None, clause_thresholds=clause_thresholds)
        return replace(self, run=run)

    def with_clause_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        """Return the run with `thresholds`, by code, applied to those clauses' scores."""
        if not thresholds:
            return self
        scored_codes = {normalize_text(code): code for code in self.run.scored_clause_codes}
        clause_thresholds = dict(self.run.clause_thresholds)
        for code, threshold in thresholds.items():
            if normalize_text(code) not in scored_codes:
                message = msg("{run} has no scores for the clause {code!r}.", run=self.run.name, code=code[:80])
                raise InvalidInputError(message, field="clause_thresholds")
            clause_thresholds[scored_codes[normalize_text(code)]] = threshold
        return replace(self, run=replace(self.run, clause_thresholds=clause_thresholds))

    def with_name(self, name: str) -> Self:
        return replace(self, run=replace(self.run, name=name))

    def _compute_flags(self) -> NDArray[np.int8]:
        if self.run.threshold is not None:
            return _apply_threshold(self.run.read_numbers("score"), self.run.threshold)
        if "flagged" in self.run.columns:
            return self.run.read_numbers("flagged")
        return np.asarray(self._predicted_clauses.max(axis=0))  # a run with only clauses flags if it cites any


def _apply_threshold(scores: NDArray[Any], threshold: float) -> NDArray[np.int8]:
    return np.where(np.isnan(scores), NO_ANSWER, scores >= threshold).astype(np.int8)


def _group_by_query(queries: list[str], documents: list[str], values: NDArray[Any]) -> ValuesByQuery:
    by_query: ValuesByQuery = {}
    for query, document, value in zip(queries, documents, values.tolist(), strict=True):
        by_query.setdefault(query, {})[document] = value
    return by_query


def make_no_scores_error(field: str) -> InvalidInputError:
    message = msg(
        "A threshold needs a positive label and a column of scores. Name them with {positive} and {score}.",
        positive=param("positive"),
        score=param("score"),
    )
    return InvalidInputError(message, field=field)
