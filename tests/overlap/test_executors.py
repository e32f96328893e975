"""Contamination scans on a local Dask cluster."""

import random
import subprocess
import sys
from contextlib import ExitStack

import pandas as pd
import pytest
from distributed import Client

import goldset
from goldset.errors import MissingExtraError
from goldset.overlap import work_units
from tests.support.synthetic_text import generate_text

WORKER_SCRIPT = """
import asyncio, sys, distributed

async def main():
    async with distributed.Worker(sys.argv[1], host="127.0.0.1", nthreads=1, dashboard_address="127.0.0.1:0") as worker:
        await worker.finished()

asyncio.run(main())
"""


@pytest.fixture
def cluster(tmp_path):
    """Yield a scheduler's address and its two worker processes."""
    with ExitStack() as stack:

        def start_process(*arguments):
            process = subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL, cwd=tmp_path)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        scheduler_file = str(tmp_path / "scheduler.json")
        loopback_options = "--host", "127.0.0.1", "--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        start_process("-m", "distributed.cli.dask_scheduler", *loopback_options, "--scheduler-file", scheduler_file)
        with Client(scheduler_file=scheduler_file, set_as_default=False) as client:
            address = client.scheduler.address
            workers = [start_process("-c", WORKER_SCRIPT, address) for _ in range(2)]
            client.wait_for_workers(2, timeout=120)
        yield address, workers


def test_dask_scan_survives_killed_worker(tmp_path, cluster, monkeypatch):
    address, workers = cluster
    rng = random.Random(9)
    texts, filler = [generate_text(rng, "en", 150) for _ in range(80)], generate_text(rng, "en", 1_000_000)
    (tmp_path / "corpus").mkdir()
    for row in range(40):
        (tmp_path / f"corpus/{row}.txt").write_text(f"{filler}\n{texts[row]}")
    gold = pd.DataFrame({"id": range(80), "text": texts})
    monkeypatch.setattr(work_units, "_MAX_UNIT_BYTES", 1)
    killed_at = []

    def kill_one(stage, done, total):
        if done > 0.4 * total and not killed_at:
            workers[0].kill()
            killed_at.append(done / total)

    result = goldset.contamination(gold, tmp_path / "corpus", scheduler=address, progress=kill_one)

    assert killed_at[0] < 0.6
    assert (workers[0].wait(), workers[1].poll()) == (-9, None)
    assert {match.id: match.line for match in result.contaminated} == {str(row): 2 for row in range(40)}
    assert result == goldset.contamination(gold, tmp_path / "corpus", workers=1)


def test_dask_scan_names_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    (tmp_path / "a.txt").write_text("a")

    with pytest.raises(MissingExtraError, match="dask"):
        goldset.contamination(pd.DataFrame({"id": ["a"], "text": ["a"]}), tmp_path, scheduler="tcp://127.0.0.1:0")
