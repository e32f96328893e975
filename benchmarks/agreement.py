"""Times agreement and annotator quality on a large project, and agreement on the same annotations in a file."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas

import goldset


def make_annotations(item_count, labels, annotator_count, quorum):
    """Assign each item to neighbours in a ring of annotators, who give its true label 85% of the time."""
    rng = np.random.default_rng(0)
    item, slot = np.divmod(np.arange(item_count * quorum), quorum)
    steps = rng.integers(1, max(2, annotator_count // quorum), item_count)[item]
    annotator = (rng.integers(annotator_count, size=item_count)[item] + slot * steps) % annotator_count
    truth, guess = rng.integers(len(labels), size=item_count)[item], rng.integers(len(labels), size=len(item))
    label = np.where(rng.random(len(item)) < 0.85, truth, guess)
    return pandas.DataFrame({"id": item, "text": "An advert", "annotator": annotator, "label": np.array(labels)[label]})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--labels", type=int, default=2)
    parser.add_argument("--annotators", type=int, default=5)
    parser.add_argument("--votes", type=int, default=2, help="on each item")
    parser.add_argument("--db", help="an empty database; the default is a temporary SQLite file")
    options = parser.parse_args()
    labels = [f"label {n}" for n in range(options.labels)]
    with (
        tempfile.TemporaryDirectory() as directory,
        goldset.open(options.db or Path(directory, "bench.db")) as workspace,
    ):
        file = Path(directory, "votes.csv")
        make_annotations(options.items, labels, options.annotators, options.votes).to_csv(file, index=False)
        workspace.projects.create("bench", labels=labels, positive=labels[:1], quorum=options.votes)
        workspace.imports.add("bench", file)
        tasks = {
            "Agreement in a file": lambda: goldset.agreement(file),
            "Agreement in a project": lambda: workspace.agreement.measure("bench"),
            "Quality, as the page reads it": lambda: workspace.agreement.quality("bench", quick=True),
            "Quality, from every vote": lambda: workspace.agreement.quality("bench"),
        }
        print("| Task | Seconds | CPU seconds |\n|---|---|---|")
        for name, task in tasks.items():
            task()
            wall, cpu = time.perf_counter(), time.process_time()
            task()
            print(f"| {name} | {time.perf_counter() - wall:.3f} | {time.process_time() - cpu:.3f} |")


if __name__ == "__main__":
    main()
