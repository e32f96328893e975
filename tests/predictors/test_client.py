"""The LLM client under endpoint failures, rate limits and interrupts."""

import itertools
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from email.utils import formatdate

import pytest

from goldset.errors import ConflictError, InvalidInputError, UnavailableError
from goldset.predictors.client import parse_retry_after
from tests.support.errors import assert_raises
from tests.support.judge_examples import classify_ad, make_ad_rows
from tests.support.llm_mock import MockResponse, make_completion, make_error_response, make_verdict

KEY = "sk-test/0123456789abcdef"


def test_run_accounts_for_every_item_under_random_endpoint_failures(mock, run, write, lines):
    faults = [
        make_error_response(429, headers={"retry-after-ms": "5"}),
        make_error_response(503),
        MockResponse(should_disconnect=True),
        MockResponse(delay_seconds=30),
        MockResponse("<html>Bad gateway</html>"),
        MockResponse({"choices": [None]}),
        make_completion("\x00 nonsense"),
    ]
    generators = {row["text"]: random.Random(row["id"]) for row in make_ad_rows(60)}

    def choose_response(request):
        generator = generators[request.data["text"]]
        return generator.choice(faults) if generator.random() < 0.6 else classify_ad(request)

    mock.respond, gold = choose_response, write(make_ad_rows(60))
    result = run(gold, timeout=1, concurrency=32)

    assert result.judged + result.unreadable + result.errors == result.items == 60
    assert min(result.judged, result.unreadable) > 0
    assert all(lines()[row["id"]]["prediction"] in (row["gold"], None) for row in make_ad_rows(60))
    mock.respond = classify_ad
    resumed = run(gold)
    assert (resumed.calls_made, resumed.errors, resumed.unreadable) == (result.errors, 0, result.unreadable)


def test_failed_call_is_counted_and_retried_on_resume(mock, run, write, lines):
    mock.respond = lambda request: (
        MockResponse(should_disconnect=True) if "no. 0" in request.data["text"] else classify_ad(request)
    )

    assert run(write(make_ad_rows(3))).errors == 1
    assert lines()["ad-000"]["error"] == "The endpoint gave no reply: The connection was lost"
    mock.respond = classify_ad
    assert run(write(make_ad_rows(3))).calls_made == 1


def test_client_honors_retry_after(mock, run, write):
    mock.queue_responses(make_error_response(429, headers={"Retry-After": "0.3"}), make_verdict("OK"))

    assert run(write(make_ad_rows(1))).judged == 1
    assert mock.requests[1].received_at - mock.requests[0].received_at >= 0.3
    assert parse_retry_after({"retry-after": formatdate(time.time() + 30)}) == pytest.approx(30, abs=10)
    assert parse_retry_after({"retry-after": "soon"}) is None


@pytest.mark.parametrize(
    ("response", "error", "field", "values"),
    [
        (make_error_response(401, f"Incorrect key {KEY}"), InvalidInputError, "key_env", ["ACME_KEY", "401"]),
        (make_error_response(429, type="insufficient_quota", code="other"), UnavailableError, None, []),
        (make_error_response(429, code="credit_balance_exhausted"), UnavailableError, None, []),
        (make_error_response(404, f"No such model for {KEY}"), InvalidInputError, None, ["HTTP 404"]),
    ],
)
def test_fatal_response_stops_run_immediately(mock, run, write, out, monkeypatch, response, error, field, values):
    monkeypatch.setenv("ACME_KEY", KEY)
    mock.queue_responses(response)

    with assert_raises(error, field=field, values=values) as raised:
        run(write(make_ad_rows(50)), key_env="ACME_KEY", concurrency=2)

    assert len(mock.requests) <= 2
    assert KEY not in str(raised.value)
    assert not out.exists()


def test_unreachable_or_always_failing_endpoint_stops_run(mock, run, write):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with assert_raises(UnavailableError, values=["127.0.0.1"]):
            run(write(make_ad_rows(3)), base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
    mock.queue_responses(make_error_response(400, "Unknown field"))
    with assert_raises(UnavailableError, values=["22", "Unknown field"]):
        run(write(make_ad_rows(200)), concurrency=1)
    assert len(mock.requests) == 22


def test_client_falls_back_when_structured_output_is_unsupported(mock, run, write):
    fenced = make_completion('<think>Hm.</think>```json\n{"reasoning": "r", "label": "OK"}\n```')
    mock.respond = lambda request: (
        make_error_response(400, "No response_format") if "response_format" in request.body else fenced
    )

    assert run(write(make_ad_rows(2))).judged == 2


def test_client_sends_only_the_named_key_and_redacts_it(mock, run, write, out, tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "for-other-work")
    monkeypatch.setenv("ACME_KEY", KEY)
    mock.respond = lambda request: make_verdict("OK", str(request.headers))

    run(write(make_ad_rows(1)), out=tmp_path / "keyless.jsonl")
    run(write(make_ad_rows(1)), key_env="ACME_KEY")

    assert [request.headers.get("authorization") for request in mock.requests] == [None, f"Bearer {KEY}"]
    assert "for-other-work" not in str([request.headers for request in mock.requests])
    assert "0123456789abcdef" not in out.read_text()


def test_redirect_is_not_followed(mock, run, write):
    mock.queue_responses(MockResponse(status=307, headers={"Location": f"{mock.url}/elsewhere"}))

    with assert_raises(InvalidInputError, values=["HTTP 307"]):
        run(write(make_ad_rows(1)))

    assert [request.path for request in mock.requests] == ["/v1/chat/completions"]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_interrupted_run_resumes_without_repeating_calls(mock, run, write, out, lines, stop, status):
    gold, numbers, stalled, released = write(make_ad_rows(30)), itertools.count(), threading.Event(), threading.Event()

    def delay_response(request):
        number = next(numbers)
        if number == 15:
            stalled.set()
        if number >= 12:
            released.wait(60)
        return classify_ad(request)

    mock.respond = delay_response
    options = ["--base-url", mock.url, "--model", "judge-1", "--out", out, "--concurrency", "4"]
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    command = ["env", "--default-signal=INT", sys.executable, "-m", "goldset", "judge", "run", gold, *options]
    with subprocess.Popen(command) as process:
        assert stalled.wait(60)
        with assert_raises(ConflictError, field="out", values=[out.name]):
            run(gold)
        process.send_signal(stop)
        if stop is signal.SIGKILL:
            process.wait()
        released.set()
    assert process.returncode == status
    if stop is signal.SIGKILL:
        with out.with_name("run.jsonl.partial").open("ab") as journal:
            journal.write(b'{"model": "jud')

    assert run(gold).judged == 30

    # SIGKILL loses only the four calls in flight.
    assert len(mock.requests) == 30 + 4 * (stop is signal.SIGKILL)
    assert {id: line["prediction"] for id, line in lines().items()} == {
        row["id"]: row["gold"] for row in make_ad_rows(30)
    }
