"""A chat completions endpoint on loopback, whose responses and failures a test controls."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class MockResponse:
    body: object = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay_seconds: float = 0
    should_disconnect: bool = False


@dataclass
class RecordedRequest:
    path: str
    headers: dict
    body: dict
    received_at: float

    @property
    def instructions(self):
        return self.body["messages"][0]["content"]

    @property
    def data(self):
        content = self.body["messages"][1]["content"]
        return json.loads(content if isinstance(content, str) else content[0]["text"])


def make_completion(content, *, finish_reason="stop", refusal=None, delay=0):
    choice = {"finish_reason": finish_reason, "message": {"role": "assistant", "content": content, "refusal": refusal}}
    return MockResponse(
        {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}, delay_seconds=delay
    )


def make_verdict(label, reasoning="Because.", delay=0):
    return make_completion(json.dumps({"reasoning": reasoning, "label": label}), delay=delay)


def make_error_response(status, message="No.", headers=None, **error):
    return MockResponse({"error": {"message": message, **error}}, status, headers or {})


class MockEndpoint(ThreadingHTTPServer):
    """`respond` maps each request to a `MockResponse`, and `requests` records every request."""

    request_queue_size = 128

    def __init__(self, respond=lambda request: make_verdict("OK")):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.requests = []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def queue_responses(self, *responses):
        """Return `responses` in order, and repeat the last one for all later requests."""
        pending = list(responses)
        self.respond = lambda request: pending.pop(0) if len(pending) > 1 else pending[0]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # the client timed out or was killed
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = RecordedRequest(self.path, headers, body, time.monotonic())
        self.server.requests.append(request)
        response = self.server.respond(request)
        self.server.closing.wait(response.delay_seconds)
        if response.should_disconnect:
            self.close_connection = True
            return
        payload = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
        self.send_response(response.status)
        for name, value in {"Content-Type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass
