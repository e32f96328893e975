"""Ranking metrics against graded judgements, as trec_eval computes them. The sampling unit is the query."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from goldset.i18n import msg
from goldset.stats.estimate import UNIT_RANGE, Statistic, Undefined
from goldset.stats.means import estimate_mean, estimate_true_rate
from goldset.stats.sampling import Floats

MIN_RELEVANT_GRADE = 1


@dataclass(frozen=True)
class RetrievalResult:
    """Ranking metrics. Each array in `per_query` follows `queries`, which is sorted and excludes `without_relevant`.

    The `unanswered` queries retrieved no document, and score 0.
    """

    queries: tuple[str, ...]
    per_query: dict[str, Floats]
    metrics: dict[str, Statistic]
    without_relevant: tuple[str, ...]
    unanswered: tuple[str, ...]


def evaluate_rankings(
    judgements: Mapping[str, Mapping[str, float]],
    run: Mapping[str, Mapping[str, float]],
    cutoffs: Sequence[int] = (10,),
) -> RetrievalResult:
    """Score `run` (query to document to score) against `judgements` (query to document to grade).

    A query that has no judgement is ignored.
    """
    cutoffs = sorted(set(cutoffs))
    names = ["precision", "recall", "f1", "map", "mrr", "ndcg"]
    names += [f"{name}@{k}" for k in cutoffs for name in ("p", "r", "ndcg")]
    queries = sorted(
        query for query, grades in judgements.items() if max(grades.values(), default=0) >= MIN_RELEVANT_GRADE
    )
    rows = np.empty((len(queries), len(names)))
    unjudged_flags: list[list[bool]] = []
    for index, query in enumerate(queries):
        grades, ranking = judgements[query], rank_documents(run.get(query, {}))
        rows[index] = _score_query(grades, ranking, cutoffs)
        unjudged_flags.append([document not in grades for document in ranking[: max(cutoffs, default=0)]])
    per_query = dict(zip(names, rows.T, strict=True))
    metrics = {name: estimate_mean(values, bounds=UNIT_RANGE) for name, values in per_query.items()}
    metrics |= {f"unjudged@{k}": _estimate_unjudged_rate([flags[:k] for flags in unjudged_flags]) for k in cutoffs}
    unanswered = tuple(query for query in queries if not run.get(query))
    if not queries:
        metrics = dict.fromkeys(metrics, Undefined(msg("No query has a relevant document.")))
    elif len(unanswered) == len(queries):
        metrics = dict.fromkeys(metrics, Undefined(msg("No query retrieved anything.")))
    return RetrievalResult(tuple(queries), per_query, metrics, tuple(sorted(judgements.keys() - queries)), unanswered)


def rank_documents(scores: Mapping[str, float]) -> list[str]:
    """Return the document ids by descending score, compared as 32-bit floats. Ties are in descending order of id."""
    return [document for _, document in sorted(zip(array("f", scores.values()), scores, strict=True), reverse=True)]


def _score_query(grades: Mapping[str, float], ranking: list[str], cutoffs: Sequence[int]) -> list[float]:
    gains = [(rank, grades[document]) for rank, document in enumerate(ranking, 1) if grades.get(document, 0) > 0]
    ideal = list(enumerate(sorted((grade for grade in grades.values() if grade > 0), reverse=True), 1))
    relevant_ranks = [rank for rank, grade in gains if grade >= MIN_RELEVANT_GRADE]
    relevant_count = sum(grade >= MIN_RELEVANT_GRADE for _, grade in ideal)
    row = [
        len(relevant_ranks) / max(len(ranking), 1),
        len(relevant_ranks) / relevant_count,
        2 * len(relevant_ranks) / (len(ranking) + relevant_count),
        sum(hit_count / rank for hit_count, rank in enumerate(relevant_ranks, 1)) / relevant_count,
        1 / relevant_ranks[0] if relevant_ranks else 0.0,
        _compute_dcg(gains) / _compute_dcg(ideal),
    ]
    for k in cutoffs:
        hit_count = bisect_right(relevant_ranks, k)
        row += [
            hit_count / k,
            hit_count / relevant_count,
            _compute_dcg(gain for gain in gains if gain[0] <= k) / _compute_dcg(ideal[:k]),
        ]
    return row


def _compute_dcg(gains: Iterable[tuple[int, float]]) -> float:
    return sum(grade / math.log2(rank + 1) for rank, grade in gains)


def _estimate_unjudged_rate(flags_by_query: list[list[bool]]) -> Statistic:
    queries = np.repeat(np.arange(len(flags_by_query)), [len(flags) for flags in flags_by_query])
    return estimate_true_rate([is_unjudged for flags in flags_by_query for is_unjudged in flags], queries)
