"""Times `goldset import` on generated files, each in its own process."""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import goldset

WORDS = [
    "必ず",
    "痩せる",
    "新発売",
    "今だけ",
    "送料無料",
    "guaranteed",
    "fresh",
    "daily",
    "new",
    "colours",
    "offer",
    "sale",
]
CASES = {
    "csv": ("csv", ()),
    "jsonl": ("jsonl", ()),
    "gold": ("csv", ("gold",)),
    "votes": ("csv", ("first", "second")),
}


def generate_rows(count: int, label_columns: tuple[str, ...]) -> Iterator[dict[str, str]]:
    """Yield rows with about 100 characters of Japanese and English, a category and one metadata column."""
    rng = random.Random(0)
    for number in range(count):
        text = " ".join(rng.choices(WORDS, k=16)) + f" {number}"
        row = {"id": f"ad-{number:07}", "text": text, "category": "edge", "channel": rng.choice(["mail", "web"])}
        yield row | {name: rng.choice(["NG", "OK"]) for name in label_columns}


def write_file(path: Path, count: int, label_columns: tuple[str, ...]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in generate_rows(count, label_columns))
            return
        writer = csv.DictWriter(file, list(next(generate_rows(1, label_columns))))
        writer.writeheader()
        writer.writerows(generate_rows(count, label_columns))


def time_command(*arguments: str) -> tuple[float, float, float]:
    """Return the command's wall seconds, CPU seconds and peak memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "goldset", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The import failed.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[100_000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--again", action="store_true", help="Also time the same file a second time.")
    parser.add_argument("--db", help="A PostgreSQL URL. Default: a new SQLite file.")
    options = parser.parse_args()
    print(f"{'case':12} {'items':>10} {'seconds':>8} {'CPU s':>7} {'items/s':>9} {'peak MB':>8}")
    for count in options.items:
        for case in options.cases:
            suffix, label_columns = CASES[case]
            with tempfile.TemporaryDirectory() as directory:
                file, db, project = (
                    Path(directory, f"items.{suffix}"),
                    options.db or f"{directory}/goldset.db",
                    Path(directory).name,
                )
                write_file(file, count, label_columns)
                with goldset.open(db) as workspace:
                    workspace.projects.create(project)
                annotator_options = ["--annotators", ",".join(label_columns)] if case == "votes" else []
                for name in [case, f"{case} again"] if options.again else [case]:
                    seconds, cpu, peak = time_command("--db", db, "import", project, str(file), *annotator_options)
                    print(f"{name:12} {count:10,} {seconds:8.1f} {cpu:7.1f} {count / seconds:9,.0f} {peak:8.0f}")


if __name__ == "__main__":
    main()
