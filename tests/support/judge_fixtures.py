"""Fixtures for tests that run a judge against the mock endpoint."""

import json
from functools import partial

import pytest

import goldset
from goldset.predictors import client
from tests.support.llm_mock import MockEndpoint


@pytest.fixture(autouse=True)
def shorten_delays(monkeypatch):
    monkeypatch.setattr(client, "INITIAL_BACKOFF_SECONDS", 0.002)
    monkeypatch.setattr(client, "SHUTDOWN_GRACE_SECONDS", 2)


@pytest.fixture
def mock():
    with MockEndpoint() as endpoint:
        yield endpoint


@pytest.fixture
def write(tmp_path):
    """Return a function that writes rows as JSON Lines and returns the path."""

    def write_rows(rows, name="gold.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write_rows


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def run(mock, out):
    return partial(goldset.judge_run, base_url=mock.url, model="judge-1", out=out)


@pytest.fixture
def lines(out):
    return lambda: {line["id"]: line for line in map(json.loads, out.read_text().splitlines())}
