"""Compares runs on the same items: paired tests, and the best run for each objective.

A run is named best only if its lead over every other run is statistically significant.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldset.domain.metrics import describe_metric, format_metric
from goldset.i18n import msg
from goldset.scoring.aligned_run import (
    USAGE_METRICS,
    AlignedRun,
    ClassificationOutcomes,
    MetricDict,
    Outcomes,
    RankingOutcomes,
    RegressionOutcomes,
)
from goldset.scoring.clause_reports import compare_each_clause
from goldset.scoring.results import BestRun, PairwiseComparison, ScoreReport
from goldset.serialization import get_field_values
from goldset.stats import comparison
from goldset.stats.clauses import estimate_average_differences
from goldset.stats.comparison import PairedConfusion
from goldset.stats.estimate import NO_ITEMS, Statistic
from goldset.stats.intervals import SIGNIFICANCE_LEVEL, Z
from goldset.stats.means import estimate_mean_difference
from goldset.stats.scores import estimate_auc_difference

MAX_LISTED_IDS = 1000
_CLAUSE_HEADLINE = "clause_micro_f1"


def compare_pair(a: AlignedRun, b: AlignedRun, *, max_ids: int | None = MAX_LISTED_IDS) -> PairwiseComparison:
    """Return the paired comparison of `a` and `b`, listing at most `max_ids` items that only one gets right."""
    first, second = a.outcomes, b.outcomes
    a_wins, b_wins = compute_win_mask(first, second), compute_win_mask(second, first)
    only_a, only_b, item_count = int(a_wins.sum()), int(b_wins.sum()), len(a_wins)
    ids = _list_ids(a, a_wins, max_ids), _list_ids(a, b_wins, max_ids)
    pair = PairwiseComparison(
        a.run.name, b.run.name, only_a, only_b, None, None, {}, only_a_ids=ids[0], only_b_ids=ids[1]
    )
    if not (isinstance(first, ClassificationOutcomes) and isinstance(second, ClassificationOutcomes)):
        metric_differences = compute_differences(first, second)
        return replace(
            pair,
            p_value=metric_differences[first.headline].p_value,
            probability_b_better=comparison.compute_probability_b_better(only_a, only_b),
            differences=metric_differences,
            items_needed=_estimate_sample_size(metric_differences[first.headline]),
        )
    paired = _build_paired_outcomes(first, second)
    metric_differences = {name: paired.estimate_difference(metric) for name, metric in first.metric_definitions.items()}
    if all("score" in aligned_run.run.columns for aligned_run in (a, b)):
        scores = a.run.read_numbers("score"), b.run.read_numbers("score")
        metric_differences["roc_auc"] = estimate_auc_difference(first.gold, *scores, first.groups)
    if a.clause_outcomes and b.clause_outcomes:
        metric_differences |= estimate_average_differences(a.clause_outcomes, b.clause_outcomes)
    return replace(
        pair,
        per_clause=compare_each_clause(a, b),
        p_value=paired.p_value,
        probability_b_better=paired.probability_b_better,
        differences=metric_differences,
        mcnemar=get_field_values(comparison.run_mcnemar_test(only_a, only_b)) if first.groups is None else None,
        items_needed=comparison.compute_required_items((only_a + only_b) / item_count, (only_b - only_a) / item_count),
        detectable_difference=comparison.compute_detectable_difference((only_a + only_b) / item_count, item_count),
    )


def compute_win_mask(a: Outcomes, b: Outcomes) -> NDArray[np.bool_]:
    """Return True where only `a` is right or, for ratings and rankings, where `a` does better."""
    if isinstance(a, RegressionOutcomes) and isinstance(b, RegressionOutcomes):
        return np.asarray(np.nan_to_num(a.errors, nan=np.inf) < np.nan_to_num(b.errors, nan=np.inf))
    if isinstance(a, RankingOutcomes) and isinstance(b, RankingOutcomes):
        return np.asarray(a.per_query[a.headline] > b.per_query[a.headline])
    return ~a.wrong & b.wrong


def compute_differences(a: Any, b: Any, names: Sequence[str] | None = None) -> MetricDict:
    """Return `b` minus `a` for each metric in `names` (default: all). Both must be outcomes of the same class."""
    if isinstance(a, ClassificationOutcomes):
        paired = _build_paired_outcomes(a, b)
        return {name: paired.estimate_difference(a.metric_definitions[name]) for name in names or a.metric_definitions}
    if isinstance(a, RankingOutcomes):
        return {name: estimate_mean_difference(a.per_query[name], b.per_query[name]) for name in names or a.per_query}
    both = a.answered & b.answered
    a, b = a.take_rows(both), b.take_rows(both)
    return {
        name: estimate_mean_difference(a.errors**power, b.errors**power, a.groups)
        for name, power in (("mae", 1), ("mse", 2))
    }


def adjust_p_values(p_values: Sequence[float | None]) -> list[float | None]:
    """Apply Holm's correction. An undefined p-value counts as 1 and stays None."""
    adjusted_values = comparison.adjust_holm([1.0 if p_value is None else p_value for p_value in p_values])
    return [
        None if p_value is None else adjusted_value
        for p_value, adjusted_value in zip(p_values, adjusted_values, strict=True)
    ]


def add_conclusions(pairs: Sequence[PairwiseComparison], reports: Sequence[ScoreReport]) -> list[PairwiseComparison]:
    """Return `pairs` with `better`, `summary` and a p-value that is Holm-corrected over all of them."""
    reports_by_run, headline = {report.run: report for report in reports}, reports[0].headline
    overall_p_values = adjust_p_values([pair.p_value for pair in pairs])
    headline_p_values = adjust_p_values([pair.differences[headline].p_value for pair in pairs])
    return [
        _add_conclusion(
            replace(pair, holm_p_value=p_value),
            reports_by_run[pair.a],
            reports_by_run[pair.b],
            _is_significant(headline_p_value),
        )
        for pair, p_value, headline_p_value in zip(pairs, overall_p_values, headline_p_values, strict=True)
    ]


def _add_conclusion(
    pair: PairwiseComparison, a: ScoreReport, b: ScoreReport, headline_differs: bool
) -> PairwiseComparison:
    better, summary = (_select_better_classifier if a.headline == "mcc" else _select_better_mean)(
        pair, a, b, headline_differs
    )
    return replace(pair, better=better, summary=summary)


def _select_better_classifier(
    pair: PairwiseComparison, a: ScoreReport, b: ScoreReport, mcc_differs: bool
) -> tuple[str | None, str]:
    """Return the better run's name, or None, and a summary.

    The paired test counts right answers, which misleads when a label is rare, so MCC must agree with it.
    """
    more_accurate, less_accurate = (b, a) if pair.only_b > pair.only_a else (a, b)
    higher_mcc, lower_mcc = (b, a) if _get_mcc(b) > _get_mcc(a) else (a, b)
    counts = {"won": max(pair.only_a, pair.only_b), "lost": min(pair.only_a, pair.only_b)}
    is_significant = _is_significant(pair.holm_p_value)
    if is_significant and _get_mcc(more_accurate) >= _get_mcc(less_accurate):
        return more_accurate.run, msg(
            "{best} is better than {other}: it alone gets {won:,} right, against {lost:,}, which is beyond chance.",
            best=more_accurate.run,
            other=less_accurate.run,
            **counts,
        )
    beats_constant_run = lower_mcc.metrics["mcc"].value is None and (higher_mcc.metrics["mcc"].low or 0) > 0
    if beats_constant_run:
        return higher_mcc.run, msg(
            "{best} is better than {other}, which gives one answer to everything.",
            best=higher_mcc.run,
            other=lower_mcc.run,
        )
    if is_significant:
        return None, msg(
            "{more} gets more items right, but {fair} has the higher MCC. Choose by what each kind of mistake costs.",
            more=more_accurate.run,
            fair=higher_mcc.run,
        )
    if mcc_differs:
        return higher_mcc.run, msg(
            "{best} is better than {other}: they get about as many items right, but its MCC is higher beyond chance.",
            best=higher_mcc.run,
            other=lower_mcc.run,
        )
    return None, _describe_inconclusive(pair, a.items)


def _describe_inconclusive(pair: PairwiseComparison, item_count: int) -> str:
    names = {"a": pair.a, "b": pair.b}
    if not pair.only_a + pair.only_b:
        return msg("{a} and {b} get exactly the same items right.", **names)
    if pair.p_value is None:
        return msg("There are too few groups to tell {a} from {b}.", **names)
    if pair.items_needed is None:
        return msg("{a} and {b} are level: each alone gets {n:,} right.", n=pair.only_a, **names)
    if pair.items_needed <= item_count:
        return msg(
            "The difference between {a} and {b} could be chance, given the groups or the number of runs.", **names
        )
    return msg(
        "This set is too small to tell {a} from {b}: such a gap takes about {needed:,} items, and it has {n:,}.",
        needed=pair.items_needed,
        n=item_count,
        **names,
    )


def _select_better_mean(
    pair: PairwiseComparison, a: ScoreReport, b: ScoreReport, is_significant: bool
) -> tuple[str | None, str]:
    name, metric_info = a.headline, describe_metric(a.headline)
    difference: Statistic = pair.differences[name]
    if difference.value is None or difference.low is None or difference.high is None:
        return None, msg("{a} and {b} cannot be told apart. {reason}", a=a.run, b=b.run, reason=difference.reason)
    gap = {"metric": metric_info.caption, "gap": format_metric(name, abs(difference.value))}
    if is_significant:
        best, other = (b.run, a.run) if (difference.value > 0) == metric_info.higher_is_better else (a.run, b.run)
        return best, msg(
            "{best} is better than {other}, by {gap} in {metric}, which is beyond chance.",
            best=best,
            other=other,
            **gap,
        )
    return None, _describe_inconclusive(pair, difference.n)


def _estimate_sample_size(difference: Statistic) -> int | None:
    """Return the number of items or queries that detects a mean difference of this size with 80% power."""
    if not difference.value or difference.low is None or difference.high is None:
        return None
    standard_error = (difference.high - difference.low) / (2 * Z)
    return math.ceil(difference.n * ((Z + comparison.Z_POWER) * standard_error / difference.value) ** 2)


def _build_paired_outcomes(a: ClassificationOutcomes, b: ClassificationOutcomes) -> comparison.PairedConfusion:
    return comparison.PairedConfusion(a.gold, a.predicted, b.predicted, a.class_count, a.groups)


def _list_ids(aligned_run: AlignedRun, mask: NDArray[np.bool_], limit: int | None) -> list[str]:
    rows = np.flatnonzero(mask)[:limit]
    if isinstance(aligned_run.outcomes, RankingOutcomes):
        return [aligned_run.retrieval.queries[row] for row in rows]
    return list(aligned_run.gold.take_items(rows, "id")["id"].to_pylist()) if len(rows) else []


def _get_mcc(report: ScoreReport) -> float:
    return report.metrics["mcc"].value or 0.0


def _is_significant(p_value: float | None) -> bool:
    return p_value is not None and p_value < SIGNIFICANCE_LEVEL


def find_best_runs(aligned_runs: Sequence[AlignedRun], reports: Sequence[ScoreReport]) -> list[BestRun]:
    """Return the best run for each objective.

    A run with MCC <= 0 is never best: flagging nothing must not win on false alarms.
    """
    best_runs = []
    for objective, caption, metric in _iter_objectives(reports[0]) if len(reports) > 1 else ():
        candidates = [
            (value, aligned_run, report)
            for aligned_run, report in zip(aligned_runs, reports, strict=True)
            if (value := report.metrics.get(metric, NO_ITEMS).value) is not None
        ]
        candidates.sort(key=lambda entry: -entry[0] if describe_metric(metric).higher_is_better else entry[0])
        ranking = [
            (aligned_run, report)
            for _, aligned_run, report in candidates
            if metric == "mcc" or not _is_chance_level(report)
        ]
        is_uncontested = metric in (*USAGE_METRICS, _CLAUSE_HEADLINE) and len(candidates) < 2
        if not ranking or _is_chance_level(ranking[0][1]) or is_uncontested:
            continue
        # Chance-level runs stay contenders unless the leader is significantly better than chance.
        ranked_names = {report.run for _, report in ranking}
        leader_beats_chance = reports[0].headline != "mcc" or (ranking[0][1].metrics["mcc"].low or 0) > 0
        unbeaten = [
            entry.run
            for entry in reports
            if not leader_beats_chance and _is_chance_level(entry) and entry.run not in ranked_names
        ]
        best_runs.append(
            _select_best_run(objective, caption, metric, [aligned_run for aligned_run, _ in ranking], unbeaten)
        )
    return best_runs


def _is_chance_level(report: ScoreReport) -> bool:
    return report.headline == "mcc" and (report.metrics["mcc"].value or 0) <= 0


def select_table_metrics(reports: Sequence[ScoreReport], beta: float | None = None) -> list[str]:
    """Return the names of the metrics to show in a comparison table."""
    names = {
        "mcc": ["mcc", "precision", "recall", "fpr", f"f{beta or 1:g}", "expected_cost", "roc_auc", "macro_f1"],
        "mae": ["mae", "rmse", "spearman", "quadratic_kappa"],
        "ndcg@10": ["ndcg@10", "map", "mrr", "p@10"],
    }[reports[0].headline]
    if reports[0].headline == "mcc" and reports[0].counts is None:
        names += ["kappa", "accuracy", "majority_baseline"]
    names += ["clause_micro_f1", "clause_macro_f1", "clause_exact_match", "wrong_reason_rate", "evidence_f1"]
    if any(report.missing or report.unparsed for report in reports):
        names.append("answer_rate")
    return [name for name in (*names, *USAGE_METRICS) if any(name in report.metrics for report in reports)]


def _iter_objectives(report: ScoreReport) -> Iterator[tuple[str, str, str]]:
    """Yield the name, the display name and the metric of each objective."""
    yield "balance", msg("Best balance") if report.headline == "mcc" else msg("Best overall"), report.headline
    if report.counts is not None:
        yield "misses", msg("Fewest misses"), "fnr"
        yield "false_alarms", msg("Fewest false alarms"), "fpr"
        yield "clauses", msg("Best at citing clauses"), _CLAUSE_HEADLINE
    yield "speed", msg("Fastest"), "latency_ms"
    yield "cost", msg("Cheapest"), "cost"


def _select_best_run(
    objective: str, caption: str, metric: str, ranking: Sequence[AlignedRun], unbeaten: Sequence[str]
) -> BestRun:
    leader, *others = ranking
    p_values = adjust_p_values([_compute_lead_p_value(metric, leader, other) for other in others])
    tied_names = [
        other.run.name
        for other, p_value in zip(others, p_values, strict=True)
        if p_value is None or p_value >= SIGNIFICANCE_LEVEL
    ]
    tied_names += unbeaten
    if not tied_names:
        return BestRun(objective, caption, metric, leader.run.name, (), leader.run.name)
    names = [leader.run.name, *tied_names]
    return BestRun(objective, caption, metric, None, names, msg("Too close to call: {names}", names=", ".join(names)))


def _compute_lead_p_value(metric: str, a: AlignedRun, b: AlignedRun) -> float | None:
    """Return the p-value of `a`'s lead over `b`, or None if `a` does not lead on the items that both answered.

    A run's mean can lead only because it omits hard items.
    """
    first, second = a.outcomes, b.outcomes
    if metric == _CLAUSE_HEADLINE and a.clause_outcomes and b.clause_outcomes:
        return estimate_average_differences(a.clause_outcomes, b.clause_outcomes)[metric].p_value
    if metric in USAGE_METRICS:
        a_values, b_values = a.run.read_numbers(metric), b.run.read_numbers(metric)
        if len(a_values) != len(b_values):  # rankings of different lengths cannot be paired
            return None
        both = ~np.isnan(a_values) & ~np.isnan(b_values)
        difference = estimate_mean_difference(a_values[both], b_values[both])
        if (difference.value or 0) < 0:
            return None
        # A constant difference, such as a fixed price, has no variance and so no p-value; treat it as significant.
        return 0.0 if difference.p_value is None and difference.value and difference.n >= 10 else difference.p_value
    if (
        metric in ("fnr", "fpr")
        and isinstance(first, ClassificationOutcomes)
        and isinstance(second, ClassificationOutcomes)
    ):
        is_in_class = first.gold == (metric == "fnr")
        first, second = first.take_rows(is_in_class), second.take_rows(is_in_class)
        return PairedConfusion(first.gold, first.predicted, second.predicted, groups=first.groups).p_value
    difference = compute_differences(first, second, [metric])[metric]
    return None if metric == "mae" and (difference.value or 0) < 0 else difference.p_value
