"""The LLM client, with retries and rate limiting, and the thread pool that saves each reply as it arrives."""

import json
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from goldset.domain.replies import Reply, ReplyStatus
from goldset.errors import InvalidInputError, UnavailableError, require_extra
from goldset.i18n import msg, param
from goldset.predictors.calls import LlmCall, Prompt, build_messages, parse_completion, parse_error_body
from goldset.predictors.endpoint import Endpoint

with require_extra("llm"):
    import httpx2
    import openai

MAX_ATTEMPTS = 5
MAX_THROTTLED_ATTEMPTS = 20
INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60.0

_QUOTA_ERROR_CODES = {"insufficient_quota", "credit_balance_exhausted"}
_CONTENT_FILTER_CODES = {"content_filter", "content_policy_violation"}
_ALLOWED_HEADERS = {"accept", "accept-encoding", "connection", "content-length", "content-type", "host", "user-agent"}


class _RetryableError(Exception):
    """A failed attempt that may succeed after `delay_seconds`, or after the default backoff if that is None."""

    def __init__(self, reason: str, delay_seconds: float | None = None, *, is_throttled: bool = False) -> None:
        self.reason, self.delay_seconds, self.is_throttled = reason, delay_seconds, is_throttled


class LlmClient:
    """A chat completions client that a run's threads share."""

    def __init__(self, endpoint: Endpoint, prompt: Prompt) -> None:
        self.endpoint, self.prompt = endpoint, prompt
        self.stop_event = threading.Event()
        self._api_key = endpoint.read_api_key()
        self._lock = threading.Lock()
        self._next_call_at = 0.0
        self._has_connected = False
        self._use_structured_output = True
        try:
            self._openai = self._create_openai_client()
        except ValueError, httpx2.InvalidURL:
            raise InvalidInputError(msg("The endpoint's base URL or GOLDSET_LLM_PROXY is not a valid URL.")) from None

    def close(self) -> None:
        self._openai.close()

    def send_call(self, call: LlmCall, images: Sequence[bytes] = ()) -> Reply | None:
        """Send `call` with retries and return its reply, or None if the run was stopped first.

        This raises only for errors that would fail every other call too.
        """
        chat_messages = build_messages(self.prompt, call, images)
        failure_count = throttle_count = 0
        while self._wait_for_rate_limit():
            try:
                return self._send_request(chat_messages)
            except _RetryableError as error:
                throttle_count, failure_count = (
                    throttle_count + error.is_throttled,
                    failure_count + (not error.is_throttled),
                )
                if failure_count == MAX_ATTEMPTS or throttle_count == MAX_THROTTLED_ATTEMPTS:
                    return Reply(ReplyStatus.ERROR, error.reason)
                self._apply_backoff(error, throttle_count if error.is_throttled else failure_count)
        return None

    def _create_openai_client(self) -> openai.OpenAI:
        http_client = httpx2.Client(
            trust_env=False,
            follow_redirects=False,
            proxy=self.endpoint.get_proxy_url(),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
            event_hooks={"request": [self._set_headers]},
        )
        url, timeout = self.endpoint.base_url, self.endpoint.timeout
        return openai.OpenAI(base_url=url, api_key="unused", timeout=timeout, max_retries=0, http_client=http_client)

    def _set_headers(self, request: httpx2.Request) -> None:
        # The library adds headers from OPENAI_* variables, which may be meant for another endpoint.
        for name in set(request.headers) - _ALLOWED_HEADERS:
            del request.headers[name]
        if self._api_key is not None:
            request.headers["Authorization"] = f"Bearer {self._api_key}"

    def _wait_for_rate_limit(self) -> bool:
        """Block until the rate limit allows a call. Return False if the run was stopped first."""
        while not self.stop_event.is_set():
            with self._lock:
                now = time.monotonic()
                delay_seconds = self._next_call_at - now
                if delay_seconds <= 0:
                    rate = self.endpoint.calls_per_minute
                    self._next_call_at = now + (60 / rate if rate else 0)
                    return True
            self.stop_event.wait(delay_seconds)
        return False

    def _apply_backoff(self, error: _RetryableError, attempt: int) -> None:
        default_delay = INITIAL_BACKOFF_SECONDS * 2 ** (attempt - 1) * random.uniform(0.75, 1)
        delay_seconds = min(default_delay if error.delay_seconds is None else error.delay_seconds, MAX_BACKOFF_SECONDS)
        if error.is_throttled:  # rate limits apply to the account, so every thread waits
            with self._lock:
                self._next_call_at = max(self._next_call_at, time.monotonic() + delay_seconds)
        else:
            self.stop_event.wait(delay_seconds)

    def _send_request(self, chat_messages: list[dict[str, Any]]) -> Reply:
        body = self._build_body(chat_messages)
        started_at = time.perf_counter()
        try:
            response = self._openai.post("/chat/completions", body=body, cast_to=httpx2.Response)
        except openai.APIStatusError as error:
            response = error.response
        except openai.APIConnectionError as error:
            raise self._translate_connection_error(error) from None
        latency_ms = (time.perf_counter() - started_at) * 1000
        self._has_connected = True
        text = self._redact_api_key(response.text)
        if not response.is_success:
            return self._handle_error_response(response, text, is_structured="response_format" in body)
        reply = parse_completion(text, latency_ms)
        if reply is None:
            raise _RetryableError(f"Not a chat completion: {parse_error_body(text)[1]}")
        return reply

    def _build_body(self, chat_messages: list[dict[str, Any]]) -> dict[str, Any]:
        endpoint = self.endpoint
        body = {
            "model": endpoint.model,
            "messages": chat_messages,
            "response_format": self.prompt.response_format if self._use_structured_output else None,
            "temperature": endpoint.temperature,
            "max_completion_tokens" if endpoint.is_openai else "max_tokens": endpoint.max_tokens,
        }
        return {name: value for name, value in body.items() if value is not None}

    def _translate_connection_error(self, error: openai.APIConnectionError) -> Exception:
        if not self._has_connected and isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            url, reason = self.endpoint.base_url, str(error.__cause__)
            return UnavailableError(msg("Could not connect to {url}: {why}", url=url, why=reason))
        return _RetryableError("Timed out" if isinstance(error, openai.APITimeoutError) else "The connection was lost")

    def _handle_error_response(self, response: httpx2.Response, text: str, *, is_structured: bool) -> Reply:
        """Return the reply for an error that affects only this call. Raise for a retryable or fatal error."""
        status, (identifiers, message) = response.status_code, parse_error_body(text)
        reason = f"HTTP {status}: {message}"
        if status == 402 or identifiers & _QUOTA_ERROR_CODES:
            raise UnavailableError(msg("The endpoint's account has no credit left."))
        if identifiers & _CONTENT_FILTER_CODES:
            return Reply(ReplyStatus.REFUSED, reason)
        if status in (401, 403):
            raise self._make_authentication_error(status)
        if status in (404, 405) or status < 400:
            raise InvalidInputError(
                msg("Check the endpoint's base URL and model name. Its response was: {reason}", reason=reason)
            )
        if is_structured and status != 429 and ("response_format" in text or "json_schema" in text):
            self._use_structured_output = False  # the instructions also specify the reply format
            raise _RetryableError(reason, 0)
        if status in (408, 409, 429) or status >= 500:
            raise _RetryableError(reason, parse_retry_after(response.headers), is_throttled=status == 429)
        return Reply(ReplyStatus.ERROR, reason)

    def _make_authentication_error(self, status: int) -> InvalidInputError:
        # The response's message is omitted, since it often quotes part of the API key.
        name = self.endpoint.key_variable
        if name is None:
            message = msg(
                "The endpoint requires an API key (HTTP {status}), and none was sent. Name its environment "
                "variable with {key_env}.",
                status=status,
                key_env=param("key_env"),
            )
        else:
            message = msg("The endpoint rejected the API key in {name} (HTTP {status}).", name=name, status=status)
        return InvalidInputError(message, field="key_env")

    def _redact_api_key(self, text: str) -> str:
        # A short key is a local server's placeholder, and redacting it would corrupt ordinary text.
        if self._api_key is not None and len(self._api_key) >= 8:
            escaped = json.dumps(self._api_key)[1:-1]
            for spelling in (self._api_key, escaped, escaped.replace("/", "\\/")):
                text = text.replace(spelling, "[key]")
        return text


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds that the response headers request, or None."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if (seconds := float(headers.get(name, "")) * unit) >= 0:
                return seconds
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None


SHUTDOWN_GRACE_SECONDS = 10.0
_PROGRESS_INTERVAL_SECONDS = 0.1

CallWithImages = tuple[LlmCall, Sequence[bytes]]
SaveReply = Callable[[LlmCall, Reply], None]


def send_concurrently(
    endpoint: Endpoint,
    prompt: Prompt,
    calls: Iterable[CallWithImages],
    save_reply: SaveReply,
    on_progress: Callable[[int], None],
) -> None:
    """Send `calls` concurrently, and pass each reply to `save_reply`.

    Only one thread at a time reads `calls` or runs `save_reply`. `on_progress` runs in the caller's thread. After an
    interrupt, calls in flight get `SHUTDOWN_GRACE_SECONDS` to finish, since they are already billed.
    """
    pool = _CallPool(LlmClient(endpoint, prompt), iter(calls), save_reply)
    try:
        on_progress(0)
        pool.start_threads()
        while not pool.wait_for_completion(_PROGRESS_INTERVAL_SECONDS):
            on_progress(pool.completed_count)
    finally:
        pool.close()


class _CallPool:
    """A pool of daemon threads. With an executor's threads, a stalled call would keep the process alive."""

    def __init__(self, client: LlmClient, calls: Iterator[CallWithImages], save_reply: SaveReply) -> None:
        self.client, self.calls, self.save_reply = client, calls, save_reply
        self.condition = threading.Condition()
        self.active_thread_count = self.completed_count = self.consecutive_failure_count = 0
        self.error: Exception | None = None
        self.is_closed = False

    def start_threads(self) -> None:
        for _ in range(self.client.endpoint.concurrency):
            with self.condition:
                self.active_thread_count += 1
            threading.Thread(target=self._process_calls, daemon=True).start()

    def wait_for_completion(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds, and return True if every thread has finished. Re-raise a thread's error."""
        with self.condition:
            self.condition.wait_for(lambda: self.active_thread_count == 0 or self.error, timeout)
            if self.error is not None:
                raise self.error
            return self.active_thread_count == 0

    def close(self) -> None:
        self.client.stop_event.set()
        with self.condition:
            try:
                self.condition.wait_for(lambda: self.active_thread_count == 0, SHUTDOWN_GRACE_SECONDS)
            finally:
                self.is_closed = True
        self.client.close()

    def _process_calls(self) -> None:
        try:
            while (call_with_images := self._take_next_call()) and (reply := self.client.send_call(*call_with_images)):
                self._record_reply(call_with_images[0], reply)
        except Exception as error:
            self.error = self.error or error
            self.client.stop_event.set()
        finally:
            with self.condition:
                self.active_thread_count -= 1
                self.condition.notify()

    def _take_next_call(self) -> CallWithImages | None:
        with self.condition:
            return None if self.client.stop_event.is_set() else next(self.calls, None)

    def _record_reply(self, call: LlmCall, reply: Reply) -> None:
        with self.condition:
            if self.is_closed:
                return
            self.save_reply(call, reply)
            self.completed_count += 1
            self.consecutive_failure_count = failure_count = 0 if reply.is_paid else self.consecutive_failure_count + 1
        if failure_count >= 20 + 2 * self.client.endpoint.concurrency:
            raise UnavailableError(
                msg(
                    "Stopped after {n} consecutive failed calls. The last error was: {reason}",
                    n=failure_count,
                    reason=reply.raw,
                )
            )
