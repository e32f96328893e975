"""`goldset serve` as a subprocess, a client for the JSON API, and test job handlers."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from goldset.jobs.registry import JOB_HANDLERS
from goldset.server import create_site
from tests.support.job_handlers.sample_jobs import HANDLERS
from tests.support.web import TEMPLATE_CACHE

JOB_HANDLER_DIRECTORY = str(Path(__file__).parent / "job_handlers")


def wait_until(condition, timeout=90):
    """Poll `condition` until it returns a true value, and return that. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class ServerProcess:
    def __init__(self, db, log, environment, port):
        self.log = log
        command = [sys.executable, "-m", "goldset", "--db", db, "serve", "--port", str(port)]
        with log.open("wb") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | environment)

    @property
    def url(self):
        def find_url():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"goldset is at (\S+)", self.log.read_text())

        return wait_until(find_url)[1]

    def kill(self):
        """Send SIGKILL to the server and its worker."""
        if self.process.poll() is None:
            server = psutil.Process(self.process.pid)
            for process in [*server.children(), server]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


@pytest.fixture
def start_server(tmp_path):
    """Return a function that starts a server without waiting for it. The server's `url` waits until it is ready."""
    servers = []

    def start_process(db, port=0, **environment):
        servers.append(ServerProcess(db, tmp_path / f"server-{len(servers)}.log", environment, port))
        return servers[-1]

    yield start_process
    for server in servers:
        server.kill()


@pytest.fixture
def sample_jobs(monkeypatch):
    """Register the test job kinds, in this process and in any that it starts."""
    for kind, handler in HANDLERS.items():
        monkeypatch.setitem(JOB_HANDLERS, kind, handler)
    monkeypatch.setenv("PYTHONPATH", JOB_HANDLER_DIRECTORY)


def make_site(workspace, **options):
    site_app = create_site(workspace, **options)
    site_app.jinja_env.bytecode_cache = TEMPLATE_CACHE
    return site_app


@pytest.fixture
def site(workspace):
    """Return the pages, the API and the health checks, as a server mounts them."""
    return make_site(workspace)


class ApiClient:
    """Calls the API with a user's token, checks the status and returns the JSON.

    A relative path is in project `ads`.
    """

    def __init__(self, site, name):
        self.client = site.test_client()
        if name is not None:
            self.token = site.extensions["workspace"].acting_as(name).accounts.create_token()
            self.client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {self.token}"

    def __call__(self, method, path, status=200, **options):
        url = f"/api/v1{path}" if path.startswith("/") else f"/api/v1/projects/ads/{path}"
        response = self.client.open(url, method=method, **options)
        assert response.status_code == status, response.text
        return response.json if response.is_json else response.data


@pytest.fixture
def api(site):
    """Return a function that creates a user's `ApiClient`, as in `api("owner")("GET", "status")`."""
    return lambda name: ApiClient(site, name)
