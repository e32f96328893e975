"""Builds one run's report: its metrics, its summary, a selected threshold and a production estimate."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from goldset.datasets.gold_set import GoldSet
from goldset.domain.metrics import format_metric, parse_beta, parse_cutoff
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.scoring import slices
from goldset.scoring.aligned_run import (
    USAGE_METRICS,
    AlignedRun,
    Array,
    ClassificationOutcomes,
    MetricDict,
    RankingOutcomes,
    RegressionOutcomes,
    make_no_scores_error,
)
from goldset.scoring.clause_reports import build_clause_results, compute_clause_metrics, summarize_clauses
from goldset.scoring.gates import parse_gates
from goldset.scoring.options import DEFAULT_MISTAKE_LIMIT, ScoringOptions, get_costs
from goldset.scoring.results import (
    ClauseResult,
    ConfusionTable,
    GoldSetInfo,
    Metrics,
    ProductionEstimate,
    ScoreReport,
    SelectedThreshold,
    SliceResult,
)
from goldset.scoring.slices import describe_rows, find_mistake_rows, get_binary_class_names
from goldset.stats import thresholds
from goldset.stats.classification import (
    BINARY_METRICS,
    make_expected_cost,
    make_f_beta,
    make_one_vs_rest_metrics,
    make_production_metrics,
)
from goldset.stats.estimate import Undefined
from goldset.stats.means import estimate_positive_mean, estimate_true_rate
from goldset.stats.scores import RankedScores, estimate_brier_score, measure_calibration
from goldset.tabular.cells import parse_number


def summarize_run(aligned_run: AlignedRun, metrics: Metrics) -> str:
    outcomes = aligned_run.outcomes
    if isinstance(outcomes, ClassificationOutcomes):
        return _summarize_classification(aligned_run, outcomes, metrics)
    if isinstance(outcomes, RegressionOutcomes):
        sentence = msg("Its ratings are off by {mae} on average.", mae=_format_metric(metrics, "mae"))
        if unrated_count := int((~outcomes.answered).sum()):
            sentence = msg(
                "{more} That leaves out the items that it did not rate: {n:,} of {items:,}.",
                more=sentence,
                n=unrated_count,
                items=len(outcomes.gold),
            )
        if (r2 := metrics["r2"].value) is not None and r2 <= 0:
            return msg("It is no better than always giving the average rating. {more}", more=sentence)
        return sentence
    return msg(
        "Its top 10 scores {ndcg} out of 1 (nDCG), and {precision} of those results are relevant.",
        ndcg=_format_metric(metrics, "ndcg@10"),
        precision=_format_metric(metrics, "p@10"),
    )


def is_constant(outcomes: ClassificationOutcomes) -> bool:
    """Return True if the run gives the same answer to every item, although the gold labels differ."""
    answers = outcomes.predicted[outcomes.answered]
    return bool(len(answers) and answers.min() == answers.max() and outcomes.gold.min() < outcomes.gold.max())


def _summarize_classification(aligned_run: AlignedRun, outcomes: ClassificationOutcomes, metrics: Metrics) -> str:
    if outcomes.names is None:
        sentence = _summarize_binary_counts(outcomes.confusion.counts)
    else:
        sentence = msg(
            "It gets {right:,} of {n:,} right ({accuracy}); always giving the commonest label would get {baseline}.",
            right=int(np.sum(~outcomes.wrong)),
            n=len(outcomes.gold),
            accuracy=_format_metric(metrics, "accuracy"),
            baseline=_format_metric(metrics, "majority_baseline"),
        )
    if is_constant(outcomes):
        label = (outcomes.names or get_binary_class_names(aligned_run))[int(outcomes.predicted.max())]
        return msg("This run is useless: it answers {label} to everything. {more}", label=label, more=sentence)
    mcc = metrics["mcc"]
    if mcc.high is not None and mcc.high < 0:
        return msg("This run does worse than guessing. Are its labels the wrong way round? {more}", more=sentence)
    if mcc.low is not None and mcc.low <= 0:
        return msg("On this set it cannot be told from guessing. {more}", more=sentence)
    return sentence


def _summarize_binary_counts(counts: Mapping[str, int]) -> str:
    positives, negatives = counts["tp"] + counts["fn"], counts["fp"] + counts["tn"]
    misses, alarms = _format_share(counts["fn"], positives), _format_share(counts["fp"], negatives)
    if not negatives:
        return msg("It misses {misses} of the violations. The set has no acceptable item.", misses=misses)
    if not positives:
        return msg("It wrongly flags {alarms} of the acceptable items. The set has no violation.", alarms=alarms)
    return msg(
        "It misses {misses} of the violations, and wrongly flags {alarms} of the acceptable items.",
        misses=misses,
        alarms=alarms,
    )


def _format_share(count: int, total: int) -> str:
    return msg(
        "{share} ({count:,} of {total:,})",
        share=format_metric("recall", count / (total or 1)),
        count=count,
        total=total,
    )


def _format_metric(metrics: Metrics, name: str) -> str:
    value = metrics[name].value
    return "?" if value is None else format_metric(name, value)


PRODUCTION_ITEM_COUNT = 10_000
_CONSTRAINT_PATTERN = re.compile(r"(recall>=|fpr<=)(.+)")


def select_threshold(aligned_run: AlignedRun, options: ScoringOptions) -> SelectedThreshold | None:
    """Return the threshold that optimizes the objective in the option `pick`, or None if only clauses have scores."""
    outcomes, scores = aligned_run.outcomes, aligned_run.run.get_numbers("score")
    if scores is not None and isinstance(outcomes, ClassificationOutcomes):
        return _fit_threshold(outcomes.gold, scores, outcomes.groups, options)
    _parse_objective(options)
    if not aligned_run.run.scored_clause_codes:
        raise make_no_scores_error("pick")
    return None


def add_clause_thresholds(
    results: Mapping[str, ClauseResult], aligned_run: AlignedRun, options: ScoringOptions
) -> dict[str, ClauseResult]:
    """Return `results` with a selected threshold for each clause that has scores."""
    run, updated_results = aligned_run.run, dict(results)
    for index, code in enumerate(run.clause_codes):
        if (scores := run.get_clause_scores(index)) is not None and (clauses := aligned_run.clause_outcomes):
            is_known = clauses.gold[index] >= 0
            picked = _fit_threshold(
                clauses.gold[index][is_known], scores[is_known], clauses.take_groups(is_known), options
            )
            updated_results[code] = replace(results[code], picked=picked)
    return updated_results


def _fit_threshold(gold: Array, scores: Array, groups: Array | None, options: ScoringOptions) -> SelectedThreshold:
    text = _normalize_objective(options)
    name, objective, caption = _parse_objective(options)
    selection = thresholds.select_threshold(gold, scores, objective, groups)
    metrics = {name: objective.metric} | {
        metric_name: BINARY_METRICS[metric_name] for metric_name in ("mcc", "recall", "fpr", "precision")
    }
    if isinstance(selection, Undefined):
        undefined_metrics = dict.fromkeys(metrics, selection)
        return SelectedThreshold(text, selection.reason, None, undefined_metrics, undefined_metrics)
    if selection.threshold is None:
        summary = msg("For {aim}, flag nothing.", aim=caption)
    else:
        summary = msg("For {aim}, flag scores of {threshold} and above.", aim=caption, threshold=selection.threshold)
    cross_fitted = selection.cross_fitted
    cross_fitted_metrics = (
        dict.fromkeys(metrics, cross_fitted)
        if isinstance(cross_fitted, Undefined)
        else cross_fitted.estimate_metrics(metrics)
    )
    return SelectedThreshold(
        text, summary, selection.threshold, selection.fitted.estimate_metrics(metrics), cross_fitted_metrics
    )


def estimate_production(aligned_run: AlignedRun, prevalence: float) -> ProductionEstimate:
    """Return the precision and the error counts to expect when `prevalence` of the items are violations."""
    outcomes = aligned_run.outcomes
    if not isinstance(outcomes, ClassificationOutcomes) or outcomes.names is not None:
        raise InvalidInputError(
            msg("A production estimate needs a positive label. Name it with {positive}.", positive=param("positive")),
            field="live_rate",
        )
    metrics = outcomes.confusion.estimate_metrics(make_production_metrics(prevalence, PRODUCTION_ITEM_COUNT))
    precision, misses, false_alarms = (metrics[name].value for name in ("precision", "misses", "false_alarms"))
    if precision is None or misses is None or false_alarms is None:
        return ProductionEstimate(prevalence, PRODUCTION_ITEM_COUNT, metrics["precision"].reason or "", metrics)
    summary = msg(
        "If {rate} of live items are violations, {precision} of its flags will be right. "
        "Every {per:,} items will bring about {misses:,.0f} misses and {false_alarms:,.0f} false alarms.",
        rate=f"{100 * prevalence:g}%",
        precision=format_metric("precision", precision),
        per=PRODUCTION_ITEM_COUNT,
        misses=misses,
        false_alarms=false_alarms,
    )
    return ProductionEstimate(prevalence, PRODUCTION_ITEM_COUNT, summary, metrics)


def _normalize_objective(options: ScoringOptions) -> str:
    return normalize_text(options.get("pick") or "").replace(" ", "")


def _parse_objective(options: ScoringOptions) -> tuple[str, thresholds.ThresholdObjective, str]:
    """Return the name of the objective's metric, the objective, and its display name."""
    text = _normalize_objective(options)
    if text == "mcc":
        return text, thresholds.make_mcc_objective(), msg("the best {metric}", metric="MCC")
    if (beta := parse_beta(text)) is not None:
        return text, thresholds.make_f_beta_objective(beta), msg("the best {metric}", metric=text.upper())
    if text == "cost":
        if (costs := get_costs(options)) is None:
            raise InvalidInputError(
                msg("The objective 'cost' needs the cost of a miss or of a false alarm."), field="miss_cost"
            )
        return "expected_cost", thresholds.make_cost_objective(*costs), msg("the least cost")
    constraint = _CONSTRAINT_PATTERN.fullmatch(text)
    limit = parse_number(constraint[2]) if constraint else math.nan
    if not (constraint and 0 <= limit <= 1):
        raise InvalidInputError(
            msg(
                "The objective must be one such as mcc, f1, f2, cost, recall>=0.9 or fpr<=0.05; got {text!r}.",
                text=text[:80],
            ),
            field="pick",
        )
    share = f"{100 * limit:g}%"
    if constraint[1].startswith("recall"):
        return "recall", thresholds.make_min_recall_objective(limit), msg("a recall of at least {share}", share=share)
    return "recall", thresholds.make_max_fpr_objective(limit), msg("a false alarm rate of at most {share}", share=share)


_DEFAULT_CUTOFFS = (5, 10, 100)


def add_requested_metrics(aligned_run: AlignedRun, options: ScoringOptions) -> AlignedRun:
    """Return `aligned_run` with the metrics and cutoffs that `options` or its gates name."""
    gate_metrics = [gate.metric for gate in parse_gates(options.get("gates", ()))]
    extra_metrics = {name: make_f_beta(beta) for name in gate_metrics if (beta := parse_beta(name))}
    if requested_beta := options.get("beta"):
        extra_metrics[f"f{requested_beta:g}"] = make_f_beta(requested_beta)
    if costs := get_costs(options):
        extra_metrics["expected_cost"] = make_expected_cost(*costs)
    cutoffs = {10, *(options.get("cutoffs") or _DEFAULT_CUTOFFS), *filter(None, map(parse_cutoff, gate_metrics))}
    return replace(aligned_run, cutoffs=tuple(sorted(cutoffs)), extra_metrics=extra_metrics)


def describe_gold_set(gold: GoldSet, holdout: bool) -> GoldSetInfo:
    labels = gold.labels
    return GoldSetInfo(
        gold.name, gold.hash, gold.kind.value, labels.names[:200], labels.positive, gold.sampled_share, holdout
    )


def build_overall_report(aligned_run: AlignedRun) -> ScoreReport:
    """Return a report with only the aggregate metrics: no slices, curves or mistakes."""
    outcomes, run = aligned_run.outcomes, aligned_run.run
    answered = outcomes.answered
    metrics = (
        _sort_ranking_metrics(aligned_run.retrieval.metrics)
        if isinstance(outcomes, RankingOutcomes)
        else outcomes.compute_metrics()
    )
    if isinstance(outcomes, ClassificationOutcomes) and aligned_run.scores:
        metrics |= {
            "roc_auc": aligned_run.scores.estimate_roc_auc(),
            "average_precision": aligned_run.scores.estimate_average_precision(),
        }
    if clauses := aligned_run.clause_outcomes:
        metrics |= compute_clause_metrics(aligned_run, clauses)
    notes = list(run.notes)
    if evidence := aligned_run.evidence_outcomes:
        metrics |= {"evidence_f1": evidence.estimate_f1(outcomes.groups)}
        if evidence.unmatched_count:
            notes.append(
                msg("Quotes that do not occur in their item are not scored: {n:,}.", n=evidence.unmatched_count)
            )
    metrics |= {"answer_rate": estimate_true_rate(answered, outcomes.groups)} | _compute_usage_metrics(aligned_run)
    missing_count, unanswered_count = int((~aligned_run.present).sum()), int((~answered).sum())
    is_binary = isinstance(outcomes, ClassificationOutcomes) and outcomes.names is None
    return ScoreReport(
        run=run.name,
        gold=describe_gold_set(aligned_run.gold, aligned_run.holdout),
        summary=summarize_run(aligned_run, metrics),
        headline=outcomes.headline,
        items=len(answered),
        missing=missing_count,
        unparsed=unanswered_count - missing_count + run.unranked_count,
        extra=run.extra_count,
        metrics=metrics,
        counts=outcomes.confusion.counts if isinstance(outcomes, ClassificationOutcomes) and is_binary else None,
        answered_only=outcomes.take_rows(answered).compute_metrics()
        if unanswered_count and not isinstance(outcomes, RegressionOutcomes)
        else None,
        threshold=run.threshold,
        mistake_count=int(outcomes.wrong.sum()),
        unmatched_quotes=evidence.unmatched_count if evidence else None,
        notes=(*notes, *dict.fromkeys(statistic.warning for statistic in metrics.values() if statistic.warning)),
    )


def build_full_report(aligned_run: AlignedRun, options: ScoringOptions) -> ScoreReport:
    report, outcomes = build_overall_report(aligned_run), aligned_run.outcomes
    contaminated_ids, prevalence = options.get("contaminated"), options.get("live_rate")
    report = replace(
        report,
        categories=slices.slice_by_category(aligned_run),
        contamination={} if contaminated_ids is None else slices.slice_by_contamination(aligned_run, contaminated_ids),
        slices=slices.build_breakdowns(aligned_run, options.get("by", ())),
        picked=select_threshold(aligned_run, options) if options.get("pick") else None,
        live=estimate_production(aligned_run, prevalence) if prevalence else None,
        mistakes=describe_rows(
            aligned_run, find_mistake_rows(aligned_run)[: options.get("mistakes", DEFAULT_MISTAKE_LIMIT)]
        ),
    )
    if not isinstance(outcomes, ClassificationOutcomes):
        return report
    names = aligned_run.gold.labels.names
    label_counts = dict(zip(names, np.bincount(aligned_run.gold.gold, minlength=len(names)).tolist(), strict=True))
    report = replace(
        report,
        mix=label_counts,
        matrix=_build_matrix(outcomes, outcomes.names or tuple(get_binary_class_names(aligned_run))),
    )
    if clauses := aligned_run.clause_outcomes:
        per_clause = build_clause_results(aligned_run, clauses)
        report = replace(
            report,
            per_clause=add_clause_thresholds(per_clause, aligned_run, options) if options.get("pick") else per_clause,
            clause_summary=summarize_clauses(aligned_run, clauses),
        )
    if label_outcomes := aligned_run.label_outcomes:
        report = replace(report, labels=_build_label_slices(aligned_run, label_outcomes))
        if outcomes.names is None:
            averages = {
                name: statistic
                for name, statistic in label_outcomes.compute_metrics().items()
                if name not in report.metrics
            }
            report = replace(report, label_matrix=_build_matrix(label_outcomes, names), label_metrics=averages)
    return _add_score_metrics(report, aligned_run, aligned_run.scores) if aligned_run.scores else report


def _add_score_metrics(report: ScoreReport, aligned_run: AlignedRun, scores: RankedScores) -> ScoreReport:
    values = aligned_run.run.read_numbers("score")
    calibrated = measure_calibration(scores.gold, values)
    calibration_metrics = {
        "brier": estimate_brier_score(scores.gold, values, aligned_run.groups),
        "calibration_error": calibrated if isinstance(calibrated, Undefined) else calibrated.error,
    }
    trailing_metrics = {
        name: statistic for name, statistic in report.metrics.items() if name in ("answer_rate", *USAGE_METRICS)
    }
    metrics = (
        {name: statistic for name, statistic in report.metrics.items() if name not in trailing_metrics}
        | calibration_metrics
        | trailing_metrics
    )
    notes = report.notes
    if unscored_count := int((aligned_run.outcomes.answered & np.isnan(values)).sum()):
        notes = (
            *notes,
            msg("Answers with no score count as wrong in the figures from scores: {n:,}.", n=unscored_count),
        )
    curve = () if scores.undefined else scores.compute_curve()
    return replace(report, metrics=metrics, curve=curve, calibration=calibrated, notes=notes)


def _sort_ranking_metrics(metrics: MetricDict) -> MetricDict:
    return {name: metrics[name] for name in ("ndcg@10", "map", "mrr", "p@10")} | metrics


def _compute_usage_metrics(aligned_run: AlignedRun) -> MetricDict:
    columns = {name: values for name in USAGE_METRICS if (values := aligned_run.run.get_numbers(name)) is not None}
    return {name: estimate_positive_mean(values[~np.isnan(values)]) for name, values in columns.items()}


def _build_matrix(outcomes: ClassificationOutcomes, names: tuple[str, ...]) -> ConfusionTable:
    width = outcomes.class_count + 1
    cells = outcomes.gold.astype(np.int64) * width + outcomes.predicted % width
    return ConfusionTable(names, np.bincount(cells, minlength=outcomes.class_count * width).reshape(-1, width).tolist())


def _build_label_slices(aligned_run: AlignedRun, label_outcomes: ClassificationOutcomes) -> dict[str, SliceResult]:
    label_slices = {}
    for code, name in enumerate(aligned_run.gold.labels.names):
        metrics, row = (
            label_outcomes.confusion.estimate_metrics(make_one_vs_rest_metrics(code)),
            label_outcomes.confusion.matrix[code],
        )
        if (scores := aligned_run.run.get_numbers(f"score.{code}")) is not None:
            metrics["roc_auc"] = RankedScores(
                label_outcomes.gold == code, scores, label_outcomes.groups
            ).estimate_roc_auc()
        label_slices[name] = SliceResult(name, int(row.sum()), int(row.sum() - row[code]), metrics)
    return label_slices
