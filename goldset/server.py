"""The WSGI application (pages, JSON API and health checks), its logs and metrics, and the waitress server.

Logs name routes, never paths or queries, because those contain one-time links, item ids and search terms.
"""

import errno
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPMethod
from ipaddress import ip_address, ip_network
from time import perf_counter
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, Response, request
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from waitress import wasyncore
from waitress.server import create_server
from werkzeug.middleware.proxy_fix import ProxyFix

from goldset import settings
from goldset.domain import limits
from goldset.domain.reporting import log_exception
from goldset.errors import GoldsetError, InvalidInputError, UnavailableError
from goldset.i18n import msg, param
from goldset.jobs.dispatcher import Dispatcher
from goldset.request_context import find_current_user
from goldset.serialization import encode_json
from goldset.web.app import LOOPBACK_HOSTS, create_app
from goldset.workspace.health import check_readiness, count_jobs
from goldset.workspace.root import Workspace, open_workspace
lazy from goldset.api.app import create_api

START_TIME_KEY = "goldset.started"

_request_logger = logging.getLogger("goldset.requests")


def configure_logging() -> None:
    """Log to standard error. On a terminal only unexpected exceptions are logged, unless GOLDSET_LOG is `requests`."""
    log_mode = os.environ.get("GOLDSET_LOG") or ("faults" if sys.stderr.isatty() else "requests")
    if log_mode not in ("faults", "requests"):
        raise InvalidInputError(msg("GOLDSET_LOG must be requests or faults; got {value!r}.", value=log_mode[:100]))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%S%z")
    _request_logger.setLevel(logging.INFO if log_mode == "requests" else logging.WARNING)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns about every queued request


def add_request_logging(app: Flask, record: Callable[[str, str, int, float], None]) -> None:
    """Log the requests and exceptions of `app`.

    `record` receives each request's method, route, status and duration in seconds.
    """

    def log_response(response: Response) -> Response:
        method, route, seconds = (
            _get_request_method(),
            _get_request_route(),
            perf_counter() - request.environ.get(START_TIME_KEY, perf_counter()),
        )
        record(method, route, response.status_code, seconds)
        if _request_logger.isEnabledFor(logging.INFO):
            _request_logger.info(
                "%s", encode_json(_build_log_entry(method, route, response.status_code, seconds)).decode()
            )
        return response

    def log_request_exception(exc_info: Any) -> None:
        log_exception(f"{_get_request_method()} {_get_request_route()}", exc_info[1])

    app.after_request(log_response)
    app.log_exception = log_request_exception  # type: ignore[method-assign]


def _build_log_entry(method: str, route: str, status: int, seconds: float) -> dict[str, object]:
    user = find_current_user()
    return {
        "method": method,
        "route": route,
        "status": status,
        "ms": round(seconds * 1000, 1),
        "user": user and user.user_id,
        # Until a member's request has succeeded, this part of the path could be any text.
        "project": (request.view_args or {}).get("project") if user and status < 400 else None,
        "address": request.remote_addr,
    }


def _get_request_method() -> str:
    return request.method if request.method in HTTPMethod.__members__ else "OTHER"


def _get_request_route() -> str:
    return request.url_rule.rule if request.url_rule else "unknown"


_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.3, 0.5, 1, 2.5, 10)


class ServerMetrics:
    """The Prometheus metrics of one app server."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._registry = registry = CollectorRegistry()
        self._request_counter = Counter(
            "goldset_requests", "Requests answered.", ["method", "route", "status"], registry=registry
        )
        self._latency_histogram = Histogram(
            "goldset_request_seconds",
            "Time to answer.",
            ["method", "route"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def record_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._request_counter.labels(method, route, status).inc()
        self._latency_histogram.labels(method, route).observe(seconds)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the number of unfinished jobs in each state. Prometheus calls this on each scrape."""
        jobs = GaugeMetricFamily("goldset_jobs", "Unfinished jobs, on all app servers.", labels=["state"])
        with suppress(UnavailableError):
            for state, count in count_jobs(self._workspace).items():
                jobs.add_metric([state], count)
        yield jobs

    def render_text(self) -> bytes:
        return generate_latest(self._registry)


def with_trusted_proxies(app: WSGIApplication) -> WSGIApplication:
    """Wrap `app` so that forwarded headers are applied only to requests from the proxies in GOLDSET_PROXY."""
    setting = os.environ.get("GOLDSET_PROXY", "")
    try:
        networks = [ip_network(part) for part in setting.replace(",", " ").split()]
    except ValueError as error:
        raise InvalidInputError(
            msg(
                "GOLDSET_PROXY must list addresses or networks, as in 127.0.0.1,10.0.0.0/24; got {value!r}.",
                value=setting[:100],
            )
        ) from error
    proxied_app = ProxyFix(app, x_for=1, x_proto=1)

    def is_proxy(address: str) -> bool:
        with suppress(ValueError):
            return any(ip_address(address) in network for network in networks)
        return False

    def dispatch_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return (proxied_app if is_proxy(environ.get("REMOTE_ADDR", "")) else app)(environ, start_response)

    return dispatch_request


def create_site(workspace: Workspace, *, public_url: str | None = None) -> Flask:
    """Create the Flask application of the pages, with the API and the health checks mounted in its `wsgi_app`."""
    pages = create_app(workspace, public_url=public_url)
    pages.extensions["site"] = site = SiteRouter(workspace, pages)
    pages.wsgi_app = with_trusted_proxies(site)  # type: ignore[method-assign, assignment]
    return pages


class SiteRouter:
    """A WSGI application that routes each request to the health checks, the API or the pages."""

    def __init__(self, workspace: Workspace, pages: Flask) -> None:
        self._workspace = workspace
        self._metrics = ServerMetrics(workspace)
        self._pages = self._add_monitoring(pages).wsgi_app
        self._hosts = pages.config["TRUSTED_HOSTS"]
        self._api: Flask | None = None
        self._api_lock = threading.Lock()

    @property
    def api(self) -> Flask:
        """The API application, which is built on first use so that the first page does not wait for it."""
        with self._api_lock:
            if self._api is None:
                self._api = self._add_monitoring(
                    create_api(self._workspace, self._hosts, render_metrics=self._metrics.render_text)
                )
            return self._api

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        environ[START_TIME_KEY] = perf_counter()
        path = environ.get("PATH_INFO", "")
        if path in ("/healthz", "/readyz"):  # a load balancer connects by IP address, so any Host is accepted
            return self._check_health(checks_database=path == "/readyz")(environ, start_response)
        return (self.api if path.startswith("/api/") or path == "/metrics" else self._pages)(environ, start_response)

    def _check_health(self, *, checks_database: bool) -> Response:
        """Return the liveness response or, with `checks_database`, the readiness response."""
        text, status = "ok\n", 200
        try:
            if checks_database:
                check_readiness(self._workspace)
        except GoldsetError:
            text, status = "the database is not ready\n", 503
        return Response(text, status, {"Cache-Control": "no-store"}, mimetype="text/plain")

    def _add_monitoring(self, app: Flask) -> Flask:
        add_request_logging(app, self._metrics.record_request)
        return app


_WILDCARD_ADDRESSES = ("0.0.0.0", "::")


@dataclass(frozen=True)
class BoundServer:
    """A server that is bound to its port, and that serves requests once it is run."""

    app: Flask
    url: str
    waitress: Any

    def serve_forever(self) -> None:
        """Serve requests and dispatch jobs until the server is stopped."""
        with Dispatcher(self.app.extensions["workspace"].database):
            self.waitress.run()

    def stop_serving(self) -> None:
        """Finish the requests in progress and stop serving. Call this from another thread."""
        self.waitress.task_dispatcher.shutdown()
        self.waitress.trigger.pull_trigger(lambda: wasyncore.close_all(self.waitress._map))


def wsgi() -> Flask:
    """Create the application for another WSGI server, on the database in GOLDSET_DB.

    Call this in each process, after any fork.
    """
    configure_logging()
    workspace = open_workspace()
    app = create_site(workspace, public_url=settings.get_public_url())
    Dispatcher(workspace.database).start()
    return app


def bind_server(workspace: Workspace, host: str, port: int, *, public_url: str | None = None) -> BoundServer:
    """Create a server that is bound to `host` and `port`. Port 0 selects any free port."""
    listener = _bind_socket(host, port)
    host_name = socket.gethostname().lower() if host in _WILDCARD_ADDRESSES else f"[{host}]" if ":" in host else host
    url = public_url or f"http://{host_name}:{listener.getsockname()[1]}"
    try:
        app = create_site(workspace, public_url=public_url or (None if host_name in LOOPBACK_HOSTS else url))
    except BaseException:
        listener.close()
        raise
    options: dict[str, Any] = {
        "threads": 8,
        "connection_limit": 1000,
        "asyncore_use_poll": True,
        "ident": "goldset",
        "clear_untrusted_proxy_headers": False,  # `with_trusted_proxies` filters them, under any WSGI server
        "max_request_body_size": 2
        * limits.UPLOAD_BYTES,  # so that a slightly larger upload reaches the app's error page
    }
    return BoundServer(app, url, create_server(app, sockets=[listener], **options))


def run_server(server: BoundServer, on_ready: Callable[[], None]) -> None:
    """Call `on_ready`, then serve requests until Ctrl-C or SIGTERM."""
    configure_logging()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with suppress(KeyboardInterrupt, SystemExit):
        on_ready()
        server.serve_forever()


def _bind_socket(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UnavailableError(
                msg(
                    "Port {port} is in use. Choose another with {port_parameter}.",
                    port=port,
                    port_parameter=param("port"),
                )
            ) from error
        raise UnavailableError(msg("Cannot listen on {host}: {cause}.", host=host, cause=error.strerror)) from error
