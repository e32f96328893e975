"""Times clause scoring against single-label scoring, and the clause statistics against scikit-learn.

python -m benchmarks.clauses [--items 1000000] [--clauses 20] [--repeats 3]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.scoring import measure_process


def simulate_states(item_count, clause_count):
    """Return Boolean gold and predicted matrices of clauses by items. A violation has about 1.5 clauses."""
    rng = np.random.default_rng(0)
    is_positive, main_clauses = rng.random(item_count) < 0.3, rng.integers(clause_count, size=item_count)
    gold = np.array(
        [
            is_positive & ((main_clauses == index) | (rng.random(item_count) < 0.5 / clause_count))
            for index in range(clause_count)
        ]
    )
    return gold, np.array([states ^ (rng.random(item_count) < np.where(states, 0.2, 0.005)) for states in gold])


def write_inputs(directory, item_count, clause_count):
    """Write the gold and a shuffled run in three forms: labels only, lists of codes, and a column for each clause."""
    import pandas

    codes = np.array(list_codes(clause_count))
    for name, states in zip(("gold", "prediction"), simulate_states(item_count, clause_count), strict=True):
        ids = [f"ad-{index:07}" for index in range(item_count)]
        labels = pandas.DataFrame({"id": ids, name: np.where(states.any(axis=0), "NG", "OK")})
        tables = {
            "labels": labels,
            "lists": labels.assign(clauses=[";".join(codes[row]) for row in states.T]),
            "columns": labels.assign(**dict(zip(codes, states.astype(np.int8), strict=True))),
        }
        for form, table in tables.items():
            rows = table if name == "gold" else table.sample(frac=1, random_state=0)
            rows.to_csv(directory / f"{name}-{form}.csv", index=False)


def list_codes(clause_count):
    return [f"C-{index}" for index in range(clause_count)]


def measure_commands(directory, clause_count, repeats):
    print(f"{'goldset score':14} {'wall s':>7} {'CPU s':>7} {'MB':>6} {'wall ratio':>10}   (target: 3.0, 1,000 MB)")
    options_by_form = {"labels": [], "lists": [], "columns": ["--clause-columns", ",".join(list_codes(clause_count))]}
    results = {}
    for form, options in options_by_form.items():
        arguments = ["-m", "goldset", "score", f"gold-{form}.csv", f"prediction-{form}.csv", *options]
        wall, cpu, memory = results[form] = min(measure_process(arguments, directory) for _ in range(repeats))
        print(f"{form:14} {wall:7.2f} {cpu:7.2f} {memory:6.0f} {wall / results['labels'][0]:10.2f}", flush=True)


def measure_statistics(item_count, clause_count, repeats):
    from sklearn.metrics import classification_report

    from goldset.stats.classification import BINARY_METRICS
    from goldset.stats.clauses import ClauseMatrices

    gold, predicted = (states.T.astype(np.int8, order="C") for states in simulate_states(item_count, clause_count))

    def estimate_statistics():
        clauses = ClauseMatrices(np.ascontiguousarray(gold.T), np.ascontiguousarray(predicted.T))
        clauses.estimate_averages()
        for index in range(clause_count):
            clauses.build_confusion(index).estimate_metrics(BINARY_METRICS)

    def measure_cpu(function):
        start = time.process_time()
        function()
        return time.process_time() - start

    own, reference = (
        min(measure_cpu(function) for _ in range(repeats))
        for function in (estimate_statistics, lambda: classification_report(gold, predicted, zero_division=0))
    )
    print(
        f"statistics {own:.2f} CPU s, classification_report {reference:.2f}: ratio {own / reference:.2f} (target 0.5)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--clauses", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--write", type=Path, metavar="DIRECTORY", help="Only write the input files.")
    options = parser.parse_args()
    if options.write:
        write_inputs(options.write, options.items, options.clauses)
        return
    with tempfile.TemporaryDirectory() as directory:
        # A child's peak memory includes its parent's, so another process builds the inputs.
        subprocess.run([sys.executable, "-m", "benchmarks.clauses", *sys.argv[1:], "--write", directory], check=True)
        measure_commands(Path(directory), options.clauses, options.repeats)
    measure_statistics(options.items, options.clauses, options.repeats)


if __name__ == "__main__":
    main()
