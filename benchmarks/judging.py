"""Compares the duration of a judge run with the ideal, against a mock with a fixed response time."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.llm_mock import MockEndpoint, make_verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1000)
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--delay", type=float, default=0.1, help="seconds that the mock takes")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        MockEndpoint(lambda _: make_verdict("OK", delay=options.delay)) as mock,
    ):
        gold = Path(directory, "gold.csv")
        gold.write_text("id,text,gold\n" + "".join(f"{n},Advert number {n},OK\n" for n in range(options.items)))
        command = [sys.executable, "-m", "goldset", "judge", "run", gold, "--base-url", mock.url, "--model", "mock"]
        command += ["--out", Path(directory, "run.jsonl"), "--concurrency", str(options.concurrency), "--json"]
        started = time.monotonic()
        result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        ended, first_call = time.monotonic(), mock.requests[0].received_at
        written = Path(directory, "run.jsonl").stat().st_mtime - time.time() + ended
    if result["judged"] != options.items:
        sys.exit(f"Only {result['judged']} items were judged.")
    ideal = math.ceil(options.items / options.concurrency) * options.delay
    print(f"{options.items:,} items, {options.concurrency} at a time. The ideal is {ideal:.2f} s.")
    print(f"{'start-up, to the first call':36}{first_call - started:6.2f} s")
    for name, end_time in (
        ("from there until the run is written", written),
        ("from there until the process ends", ended),
    ):
        print(f"{name:36}{end_time - first_call:6.2f} s{(end_time - first_call) / ideal:6.2f} times the ideal")


if __name__ == "__main__":
    main()
