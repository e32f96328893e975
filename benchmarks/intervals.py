"""Times the intervals of F1, MCC and kappa against scipy's bootstrap of scikit-learn's metrics, in CPU time."""

import argparse
import time

import numpy as np
from scipy.stats import bootstrap
from sklearn.metrics import cohen_kappa_score, f1_score, matthews_corrcoef

from goldset.stats.classification import BINARY_METRICS
from goldset.stats.confusion import ConfusionMatrix

METRICS = {"f1": f1_score, "mcc": matthews_corrcoef, "kappa": cohen_kappa_score}


def compute_goldset_interval(gold, predicted):
    estimates = ConfusionMatrix.from_labels(gold, predicted).estimate_metrics(
        {name: BINARY_METRICS[name] for name in METRICS}
    )
    return estimates["mcc"].low, estimates["mcc"].high


def compute_bootstrap_interval(gold, predicted, resamples):
    options = {"paired": True, "vectorized": False, "method": "percentile", "n_resamples": resamples, "batch": 50}
    results = {name: bootstrap((gold, predicted), metric, **options) for name, metric in METRICS.items()}
    return results["mcc"].confidence_interval


def time_interval(function, *arguments, repeats=1):
    start = time.process_time()
    for _ in range(repeats):
        low, high = function(*arguments)
    return (time.process_time() - start) / repeats, f"{low:.3f} to {high:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[300, 10_000])
    parser.add_argument("--resamples", type=int, default=1000)
    options = parser.parse_args()
    print("| Items | goldset | Bootstrap | Times faster | MCC by goldset | MCC by bootstrap |\n" + "|---" * 6 + "|")
    for n in options.items:
        rng = np.random.default_rng(0)
        gold = rng.random(n) < 0.3
        predicted = gold ^ (rng.random(n) < 0.1)
        goldset_seconds, goldset_interval = time_interval(compute_goldset_interval, gold, predicted, repeats=20)
        bootstrap_seconds, bootstrap_interval = time_interval(
            compute_bootstrap_interval, gold, predicted, options.resamples
        )
        print(
            f"| {n:,} | {goldset_seconds * 1000:.1f} ms | {bootstrap_seconds * 1000:,.0f} ms "
            f"| {bootstrap_seconds / goldset_seconds:,.0f} | {goldset_interval} | {bootstrap_interval} |"
        )


if __name__ == "__main__":
    main()
