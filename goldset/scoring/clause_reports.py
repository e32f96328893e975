"""Builds the clause results of one run, and the clause differences of two."""

from collections import Counter

import numpy as np

from goldset.i18n import msg
from goldset.scoring.aligned_run import AlignedRun, ClassificationOutcomes, MetricDict
from goldset.scoring.results import ClauseConfusion, ClauseResult, ClauseSummary, Metrics
from goldset.stats.classification import BINARY_METRICS, make_f_beta, make_fnr, make_precision, make_recall
from goldset.stats.clauses import ClauseMatrices
from goldset.stats.comparison import PairedConfusion
from goldset.stats.estimate import Undefined
from goldset.stats.means import estimate_true_rate
from goldset.stats.sampling import Bools
from goldset.stats.scores import RankedScores, estimate_auc_difference
from goldset.tabular import cells

MAX_LISTED_CONFUSIONS = 20
MAX_LISTED_UNKNOWN_CODES = 100

_NEVER_VIOLATED = msg("No item violates this clause.")
_CLAUSE_METRICS = BINARY_METRICS | {
    "precision": make_precision(undefined_reason=msg("This clause was never cited.")),
    "recall": make_recall(undefined_reason=_NEVER_VIOLATED),
    "fnr": make_fnr(undefined_reason=_NEVER_VIOLATED),
    "f1": make_f_beta(1, undefined_reason=_NEVER_VIOLATED),
}
_COMPARED_METRICS = ("precision", "recall", "fpr", "f1", "mcc")


def compute_clause_metrics(aligned_run: AlignedRun, clauses: ClauseMatrices) -> MetricDict:
    """Return the metrics over all clauses."""
    is_checkable, is_wrong = find_wrong_reasons(aligned_run, clauses)
    wrong_reason_rate = (
        estimate_true_rate(is_wrong[is_checkable], clauses.take_groups(is_checkable))
        if is_checkable.any()
        else Undefined(msg("It flags no violation whose clauses are known."))
    )
    return clauses.estimate_averages() | {"wrong_reason_rate": wrong_reason_rate}


def build_clause_results(aligned_run: AlignedRun, clauses: ClauseMatrices) -> dict[str, ClauseResult]:
    run, results = aligned_run.run, dict[str, ClauseResult]()
    titles = {clause.code: clause.title for clause in aligned_run.gold.policy}
    for index, code in enumerate(run.clause_codes):
        confusion = clauses.build_confusion(index)
        metrics = confusion.estimate_metrics({**aligned_run.extra_metrics, **_CLAUSE_METRICS})
        if (scores := run.get_clause_scores(index)) is not None:
            is_known = clauses.gold[index] >= 0
            ranked = RankedScores(clauses.gold[index][is_known], scores[is_known], clauses.take_groups(is_known))
            metrics |= {"roc_auc": ranked.estimate_roc_auc(), "average_precision": ranked.estimate_average_precision()}
        unknown_count = len(aligned_run.gold) - confusion.n
        results[code] = ClauseResult(
            titles.get(code, ""), confusion.counts, unknown_count, metrics, run.clause_thresholds.get(code)
        )
    return results


def summarize_clauses(aligned_run: AlignedRun, clauses: ClauseMatrices) -> ClauseSummary:
    checkable_count, wrong_count = (int(mask.sum()) for mask in find_wrong_reasons(aligned_run, clauses))
    summary = msg(
        "It is right for the wrong reason, citing none of the violated clauses, on {count:,} of {total:,} flagged "
        "violations whose clauses are known.",
        count=wrong_count,
        total=checkable_count,
    )
    codes, counts = aligned_run.run.clause_codes, clauses.count_confusions()
    largest_cells = np.argsort(-counts, axis=None, kind="stable")[:MAX_LISTED_CONFUSIONS]
    confusions = [
        ClauseConfusion(codes[omitted], codes[cited], int(counts[omitted, cited]))
        for omitted, cited in zip(*np.unravel_index(largest_cells, counts.shape), strict=True)
        if counts[omitted, cited]
    ]
    return ClauseSummary(
        summary=summary if checkable_count else msg("It flags no violation whose clauses are known."),
        unknown_cells=int((clauses.gold < 0).sum()),
        unknown_codes=_count_unknown_codes(aligned_run, clauses),
        wrong_reason_items=wrong_count,
        confusions=confusions,
    )


def compare_each_clause(a: AlignedRun, b: AlignedRun) -> dict[str, Metrics]:
    """Return `b` minus `a` on each clause, or nothing unless both runs name clauses."""
    first, second = a.clause_outcomes, b.clause_outcomes
    if first is None or second is None:
        return {}
    differences: dict[str, Metrics] = {}
    for index, code in enumerate(a.run.clause_codes):
        is_known = first.gold[index] >= 0
        gold, groups = first.gold[index][is_known], first.take_groups(is_known)
        paired = PairedConfusion(gold, first.predicted[index][is_known], second.predicted[index][is_known], 2, groups)
        metrics = {name: paired.estimate_difference(_CLAUSE_METRICS[name]) for name in _COMPARED_METRICS}
        a_scores, b_scores = a.run.get_clause_scores(index), b.run.get_clause_scores(index)
        if a_scores is not None and b_scores is not None:
            metrics["roc_auc"] = estimate_auc_difference(gold, a_scores[is_known], b_scores[is_known], groups)
        differences[code] = metrics
    return differences


def find_wrong_reasons(aligned_run: AlignedRun, clauses: ClauseMatrices) -> tuple[Bools, Bools]:
    """Return masks of the flagged violations with known clauses, and of those where the run cites none of them."""
    outcomes = aligned_run.outcomes
    assert isinstance(outcomes, ClassificationOutcomes)
    return clauses.find_wrong_reasons(outcomes.predicted == 1)


def _count_unknown_codes(aligned_run: AlignedRun, clauses: ClauseMatrices) -> dict[str, int]:
    """Return the item count of the most frequent codes that the policy lacks."""
    if clauses.has_unknown_code is None:
        return {}
    counts = Counter[str]()
    cell_counts = Counter(aligned_run.run.get_texts("unknown_codes", np.flatnonzero(clauses.has_unknown_code)))
    for cell, item_count in cell_counts.items():
        counts.update(dict.fromkeys(cells.parse_list(cell), item_count))
    return dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))[:MAX_LISTED_UNKNOWN_CODES])
