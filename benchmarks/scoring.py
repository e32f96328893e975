"""Times `goldset score`, with intervals, against a pandas and scikit-learn script that prints point estimates.

python -m benchmarks.scoring [--sizes 300,500000,1000000] [--repeats 3] [--pages 1000000]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = """
import pandas as pd
from sklearn import metrics as m

both = pd.read_csv("gold.csv", dtype=str).merge(pd.read_csv("run0.csv", dtype={"id": str}), on="id", how="left")
gold, flagged = both.gold == "NG", both.prediction == "NG"
print(m.confusion_matrix(gold, flagged), m.precision_recall_fscore_support(gold, flagged, average="binary"))
print(m.matthews_corrcoef(gold, flagged), m.cohen_kappa_score(gold, flagged), m.accuracy_score(gold, flagged))
print(m.roc_auc_score(gold, both.score), m.average_precision_score(gold, both.score))
"""
COMMANDS = {"goldset": ["-m", "goldset", "score", "gold.csv", "run0.csv"], "script": ["-c", SCRIPT]}


def write_inputs(directory, size, run_count=1, has_text=False):
    rng = random.Random(0)
    is_positive = bytes(rng.random() < 0.3 for _ in range(size))
    with (directory / "gold.csv").open("w") as file:
        file.write("id,gold,category,text\n" if has_text else "id,gold,category\n")
        for n in range(size):
            text_cell = f",Advert {n}" if has_text else ""
            file.write(f"ad-{n:07},{'NG,violation' if is_positive[n] else 'OK,safe'}{text_cell}\n")
    for run in range(run_count):
        with (directory / f"run{run}.csv").open("w") as file:
            file.write("id,prediction,score\n")
            for n in rng.sample(range(size), size):
                score = round(0.4 * is_positive[n] + 0.6 * rng.random(), 6)
                file.write(f"ad-{n:07},{'NG' if score >= 0.5 else 'OK'},{score}\n")


def measure_process(arguments, directory):
    """Return the wall seconds, CPU seconds and peak megabytes of one whole process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], cwd=directory, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit(f"{arguments[:3]} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare_with_script(directory, sizes, repeats):
    print(f"{'rows':>10} {'':8} {'wall s':>7} {'CPU s':>7} {'MB':>6}")
    for size in sizes:
        write_inputs(directory, size)
        best = {
            name: min(measure_process(arguments, directory) for _ in range(repeats))
            for name, arguments in COMMANDS.items()
        }
        for name, (wall, cpu, memory) in best.items():
            print(f"{size:>10,} {name:8} {wall:7.2f} {cpu:7.2f} {memory:6.0f}")
        goldset_result, script_result = best.values()
        wall_ratio, cpu_ratio = (script_result[index] / goldset_result[index] for index in (0, 1))
        print(f"{'':10} {'faster':8} {wall_ratio:6.1f}x {cpu_ratio:6.1f}x", flush=True)


def measure_pages(directory, size):
    import goldset
    from goldset.web.app import create_app
    from tests.support.web import PageClient

    write_inputs(directory, size, run_count=2, has_text=True)
    with goldset.open(directory / "goldset.db") as workspace:
        workspace.projects.create("ads")
        workspace.people.add("ads", "owner", "owner")
        workspace.imports.add("ads", directory / "gold.csv")
        workspace.releases.create("ads", "v1")
        for run in ("run0.csv", "run1.csv"):
            wall, cpu, _ = measure_process(["-m", "goldset", "score", "ads@v1", run], directory)
            print(f"score and keep {size:,}: {wall:.1f} s wall, {cpu:.1f} s CPU", flush=True)
        client = PageClient(create_app(workspace), "owner").client
        print(f"{'page':46} {'first ms':>9} {'again ms':>9}  (CPU)")
        cell_page, threshold_page = "1/items?gold=1&predicted=0&after=5000", "1/items?gold=0&predicted=1&threshold=0.59"
        other_pages = "compare?run=1&run=2", "1/items?beats=2", "drift?before=1&after=2", "suspects?version=v1"
        for page in (
            "",
            "1",
            "1?live=2",
            "1?aim=f2",
            cell_page,
            threshold_page,
            "1/items?column=category&value=safe",
            *other_pages,
        ):
            times = []
            for _ in range(2):
                start = time.process_time()
                assert client.get(f"/projects/ads/runs/{page}").status_code == 200
                times.append(1000 * (time.process_time() - start))
            print(f"{page or 'leaderboard':46} {times[0]:9.0f} {times[1]:9.0f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", default="300,500000,1000000")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pages", type=int, help="Time the pages on a stored release of this size instead.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.pages:
            measure_pages(Path(scratch), options.pages)
        else:
            compare_with_script(Path(scratch), map(int, options.sizes.split(",")), options.repeats)
