"""Times releasing, each export and verifying, and the longest wait for the write lock during each."""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir
from pathlib import Path

import goldset
from benchmarks.inputs import DatasetShape, write_files

COMMANDS = [
    "release create ads all",
    "export ads@all folder",
    *(f"export ads@all all.{suffix}" for suffix in ("zip", "jsonl", "csv", "xlsx", "parquet")),
    "export ads@all hub --format huggingface",
    "export ads@all inspect.jsonl --format inspect",
    "export ads@all released.csv --annotations",
    "export ads live.csv --annotations",
    "verify folder",
    "release create ads sample --sample 100",
    "release diff ads@sample ads@all",
    "release create private v1 --holdout 20%",
]


def create_projects(item_count: int, projects: set[str]) -> None:
    """Create projects in which 90% of the items are gold, with two annotations each."""
    write_files(Path(), DatasetShape(item_count * 10 // 9 + 1))
    for project in projects:
        for line in ("project create {}", "import {} items.csv", "import {} votes.csv", "resolve {} final.csv"):
            options = ["--label", "label", "--reason", "Settled."] if line.startswith("resolve") else []
            subprocess.run(
                [sys.executable, "-m", "goldset", *line.format(project).split(), *options],
                check=True,
                stdout=subprocess.DEVNULL,
            )


def time_command(line: str) -> str:
    """Time a command's whole process, while this one requests the write lock twenty times a second."""
    waits, ended = [0.0], threading.Event()

    def measure_lock_waits() -> None:
        with goldset.open() as workspace:
            while not ended.wait(0.05):
                request_time = time.perf_counter()
                workspace.projects.change_settings("private" if "private" in line else "ads")
                waits.append(time.perf_counter() - request_time)

    writer = threading.Thread(target=measure_lock_waits)
    writer.start()
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "goldset", *line.split()], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    ended.set()
    writer.join()
    if process.returncode:
        return f"failed ({process.returncode}) | | |"
    return f"{seconds:.2f} | {usage.ru_utime + usage.ru_stime:.2f} | {usage.ru_maxrss // 1024} | {max(waits):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[100_000], help="gold items")
    parser.add_argument("--no-holdout", action="store_true", help="leave out the search for near-duplicates")
    options = parser.parse_args()
    lines = [line for line in COMMANDS if not (options.no_holdout and "--holdout" in line)]
    os.environ.pop("GOLDSET_DB", None)
    print("| Items | Command | Seconds | CPU seconds | Peak MB | Longest wait to write, s |\n|---|---|---|---|---|---|")
    for items in options.items:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            create_projects(items, {"ads"} if options.no_holdout else {"ads", "private"})
            for line in lines:
                print(f"| {items:,} | `{line}` | {time_command(line)} |", flush=True)


if __name__ == "__main__":
    main()
