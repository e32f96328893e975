"""A real model on llama-server. It is too small to be accurate, so only the structure of its replies is checked."""

import os
import socket
import subprocess
import time
from contextlib import suppress

import pytest
import requests

import goldset
from tests.support.judge_examples import make_ad_rows

pytestmark = [pytest.mark.llama, pytest.mark.sqlite]


@pytest.fixture(scope="module")
def endpoint():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = ["llama-server", "-m", os.environ["GOLDSET_TEST_MODEL"], "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(
        [*command, "-c", "4096", "-t", "1"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while not _is_ready(port):
                assert server.poll() is None, "llama-server stopped"
                time.sleep(0.2)
            url = f"http://127.0.0.1:{port}/v1"
            yield {"base_url": url, "model": "smollm2", "temperature": 0, "max_tokens": 120, "concurrency": 1}
        finally:
            server.kill()


def _is_ready(port):
    with suppress(requests.ConnectionError), requests.Session() as session:
        session.trust_env = False
        return session.get(f"http://127.0.0.1:{port}/health", timeout=30).ok
    return False


def test_real_model_judges_items(endpoint, write, out, lines):
    gold = write(make_ad_rows(2))

    result = goldset.judge_run(gold, out=out, rubric="An advert must not claim to cure a disease.", **endpoint)

    assert result.judged + result.cut_off == 2
    assert result.judged >= 1
    assert result.output_tokens > 0
    assert {line["prediction"] for line in lines().values()} <= {"NG", "OK", None}
    assert goldset.score(gold, out).to_dict()["unparsed"] == result.cut_off


def test_real_model_generates_silver_items(endpoint, workspace, team):
    workspace.policy.write("ads", "H-1", title="An advert must not claim to cure a disease.")

    result = workspace.judges.generate("ads", count=2, categories=["violation", "safe"], **endpoint)

    assert (result.errors, result.refused) == (0, 0)
    assert workspace.projects.status("ads").silver == result.added >= 1
