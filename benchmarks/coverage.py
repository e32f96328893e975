"""Measures how often the 95% intervals contain the true value.

Each scenario generates items. Its true value is the statistic on a very large sample from it.
"""

import argparse
from collections import Counter
from functools import partial

import numpy as np

from goldset.stats import classification as metrics
from goldset.stats.agreement import LabelCounts, VotePatterns, build_pair_matrix, estimate_rescaled_kappa
from goldset.stats.clauses import ClauseMatrices, estimate_average_differences
from goldset.stats.comparison import PairedConfusion
from goldset.stats.confusion import ConfusionMatrix
from goldset.stats.means import estimate_mean, estimate_median
from goldset.stats.ratings import estimate_rating_metrics
from goldset.stats.scores import RankedScores, estimate_auc_difference, estimate_brier_score

POPULATION_SIZE = 400_000


def simulate_predictions(rng, gold, label_count, accuracy):
    return np.where(
        rng.random(len(gold)) < accuracy, gold, (gold + rng.integers(1, label_count, len(gold))) % label_count
    )


def simulate_binary(prevalence, rng, n):
    gold = (rng.random(n) < prevalence).astype(int)
    selected_metrics = {name: metrics.BINARY_METRICS[name] for name in ("mcc", "f1", "recall")}
    return ConfusionMatrix.from_labels(
        gold, simulate_predictions(rng, gold, 2, np.where(gold, 0.8, 0.95))
    ).estimate_metrics(selected_metrics)


def simulate_multiclass(label_count, rng, n):
    shares = 1 / np.arange(1, label_count + 1)
    gold = rng.choice(label_count, n, p=shares / shares.sum())
    selected_metrics = {name: metrics.make_multiclass_metrics(range(label_count))[name] for name in ("mcc", "macro_f1")}
    return ConfusionMatrix.from_labels(
        gold, simulate_predictions(rng, gold, label_count, 0.8), label_count
    ).estimate_metrics(selected_metrics)


def simulate_groups(group_size, rng, n):
    groups = np.arange(n) // group_size
    gold = (rng.random(n) < 0.4).astype(int)
    accuracy = rng.beta(4, 1, groups.max() + 1)[groups]
    return ConfusionMatrix.from_labels(
        gold, simulate_predictions(rng, gold, 2, accuracy), groups=groups
    ).estimate_metrics({"mcc": metrics.MCC})


def simulate_clauses(clause_count, recall, group_size, rng, n):
    """Simulate clauses of unequal frequency, whose violations and errors are correlated within an item and a group."""
    groups, shape = np.arange(n) // group_size, (clause_count, n)
    is_positive, difficulty = rng.random(n) < 0.5, 2 * rng.beta(1, 1, groups.max() + 1)[groups]
    gold = is_positive & (rng.random(shape) < 0.6 / np.arange(1, clause_count + 1)[:, None] ** 0.75)
    states = np.where(rng.random(shape) < 0.05, -1, gold).astype(np.int8)
    error_rates, noise = difficulty * np.where(gold, 1 - recall, 0.1 * (1 - recall)), rng.random(shape)
    a, b = (
        ClauseMatrices(states, (gold ^ (draws < scale * error_rates)).astype(np.int8), groups)
        for scale, draws in ((1, noise), (0.8, np.where(rng.random(n) < 0.5, noise, rng.random(shape))))
    )
    differences = {f"{name} difference": estimate for name, estimate in estimate_average_differences(a, b).items()}
    return a.estimate_averages() | differences


def simulate_scores(rng, n):
    gold = rng.random(n) < 0.3
    a = 1.5 * gold + rng.normal(size=n)
    b, probabilities = a + rng.normal(size=n) / 2, 1 / (1 + np.exp(1.5 - a))
    scores = RankedScores(gold, a)
    return {
        "roc_auc": scores.estimate_roc_auc(),
        "average_precision": scores.estimate_average_precision(),
        "brier": estimate_brier_score(gold, probabilities),
        "auc difference": estimate_auc_difference(gold, a, b),
        "mcc difference": PairedConfusion(gold, a > 0.75, b > 0.75).estimate_difference(metrics.MCC),
    }


def simulate_ratings(rng, n):
    gold = rng.integers(1, 6, n)
    predicted = np.clip(np.round(gold + rng.normal(size=n) * 0.8), 1, 5)
    estimates = estimate_rating_metrics(gold, predicted, range(1, 6))
    return {name: estimate for name, estimate in estimates.items() if name != "rmse"}


def simulate_queries(rng, n):
    return {"mrr": estimate_mean(1 / rng.geometric(0.5, n), bounds=(0, 1))}


def simulate_durations(rng, n):
    return {"median": estimate_median(rng.lognormal(2, 1, n))}


def simulate_annotations(prevalence, annotator_count, rng, n):
    truth = np.repeat(rng.random(n) < prevalence, annotator_count).astype(int)
    item, annotator = np.divmod(np.arange(n * annotator_count), annotator_count)
    annotations = VotePatterns.from_votes(
        item, annotator, simulate_predictions(rng, truth, 2, np.where(truth, 0.85, 0.96))
    )
    patterns, pair = LabelCounts.from_patterns(annotations, 2), build_pair_matrix(annotations, 0, 1, 2)
    chance = pair.matrix.sum(axis=0) @ pair.matrix.sum(axis=1) / n**2
    return {
        "fleiss": patterns.estimate_fleiss_kappa(),
        "alpha": patterns.estimate_krippendorff_alpha(),
        "ac1": patterns.estimate_gwet_ac1(),
        "positive agreement": patterns.estimate_specific_agreement(1),
        "cohen": pair.estimate_metric(metrics.KAPPA),
        "cohen, rescaled": estimate_rescaled_kappa(np.trace(pair.matrix), n, chance),
    }


SCENARIOS = {
    "Two labels, 50% positive": partial(simulate_binary, 0.5),
    "Two labels, 10% positive": partial(simulate_binary, 0.1),
    "3 labels": partial(simulate_multiclass, 3),
    "10 labels": partial(simulate_multiclass, 10),
    "Groups of 5": partial(simulate_groups, 5),
    "5 clauses, 90% recall": partial(simulate_clauses, 5, 0.9, 1),
    "20 clauses, 60% recall": partial(simulate_clauses, 20, 0.6, 1),
    "5 clauses, groups of 5": partial(simulate_clauses, 5, 0.7, 5),
    "Scores": simulate_scores,
    "Ratings from 1 to 5": simulate_ratings,
    "Queries": simulate_queries,
    "Times": simulate_durations,
    "2 annotators, 10% positive": partial(simulate_annotations, 0.1, 2),
    "4 annotators, 40% positive": partial(simulate_annotations, 0.4, 4),
}


def measure_coverage(scenario, truth, n, run_count):
    """Return the coverage of each statistic, among the runs in which it had an interval."""
    rng, covered_counts, interval_counts = np.random.default_rng(n), Counter(), Counter()
    for _ in range(run_count):
        for name, estimate in scenario(rng, n).items():
            if estimate.low is not None:
                interval_counts[name] += 1
                covered_counts[name] += estimate.low <= truth[name].value <= estimate.high
    return {name: covered_counts[name] / interval_counts[name] for name in interval_counts}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--items", type=int, nargs="+", default=[100, 300])
    parser.add_argument("--match", default="", help="Run only the scenarios whose title contains this text.")
    options = parser.parse_args()
    print("| Scenario | Statistic |", " | ".join(f"{n} items" for n in options.items), "|")
    print("|---" * (2 + len(options.items)) + "|")
    for title, scenario in SCENARIOS.items():
        if options.match not in title:
            continue
        truth = scenario(np.random.default_rng(0), POPULATION_SIZE)
        columns = [measure_coverage(scenario, truth, n, options.runs) for n in options.items]
        for name in truth:
            print(f"| {title} | {name} |", " | ".join(f"{column[name]:.3f}" for column in columns), "|", flush=True)


if __name__ == "__main__":
    main()
