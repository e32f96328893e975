"""Real servers on a private database, and simulated annotators that record which submissions were acknowledged."""

import json
import os
import random
import resource
import shutil
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil

import goldset
from goldset.errors import UnavailableError
from tests.support.serving import ServerProcess, find_free_port, wait_until


class PostgresCluster:
    """A PostgreSQL server that flushes each commit, and listens only on a socket in its own private directory."""

    def __init__(self, directory):
        self.directory, self.user = directory, "postgres" if os.geteuid() == 0 else None
        self.bin_directory = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self.url = f"postgresql://goldset@:5432/postgres?host={directory}"
        if self.user:
            shutil.chown(directory, self.user)
        self._run_command(
            self.bin_directory / "initdb", "-D", "data", "-U", "goldset", "-A", "trust", "-E", "UTF8", "--no-sync"
        )

    def run_pg_ctl(self, action, mode="fast", check=True):
        options = f"-c listen_addresses='' -p 5432 -k {self.directory}"
        self._run_command(
            self.bin_directory / "pg_ctl", action, "-D", "data", "-m", mode, "-l", "log", "-o", options, check=check
        )

    def limit_file_size(self, size):
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            postmaster = psutil.Process(int((self.directory / "data/postmaster.pid").read_text().split()[0]))
            for process in [postmaster, *postmaster.children()]:
                self._run_command("prlimit", f"--pid={process.pid}", f"--fsize={size}:", check=False)

    def _run_command(self, *command, check=True):
        options = {"user": self.user, "group": self.user, "cwd": self.directory, "env": {"PATH": os.defpath}}
        subprocess.run(command, check=check, capture_output=True, **options)


class ServerHarness:
    """One app server on SQLite, or two on PostgreSQL."""

    def __init__(self, directory, cluster):
        self.directory, self.cluster = directory, cluster
        self.db = cluster.url if cluster else str(directory / "goldset.db")
        self.workspace = goldset.open(self.db)
        self.ports = [find_free_port() for _ in range(2 if cluster else 1)]
        self.servers = {}

    def start_servers(self):
        """Start each server that is not running."""
        for port in self.ports:
            if port not in self.servers or self.servers[port].process.poll() is not None:
                self.servers[port] = ServerProcess(self.db, self.directory / f"{port}.log", {}, port)
        assert all(server.url for server in self.servers.values())

    def kill_servers(self):
        for server in self.servers.values():
            server.kill()

    def execute_sql(self, statement):
        with self.workspace.database.write() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    def limit_file_size(self, size):
        """Make writes past `size` bytes of any file fail, as on a full disk. None removes the limit."""
        if self.cluster:
            self.cluster.limit_file_size(size or "unlimited")
            return
        for server in self.servers.values():
            limit = size or resource.RLIM_INFINITY, resource.RLIM_INFINITY
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limit)

    def restart_database(self):
        def is_available():
            if self.cluster:
                self.cluster.run_pg_ctl("start", check=False)
            with suppress(UnavailableError):
                return self.execute_sql("SELECT 1")

        wait_until(is_available)


@contextmanager
def start_harness(backend):
    with ExitStack() as stack:
        directory, cluster = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if backend == "postgres":
            cluster = PostgresCluster(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            cluster.run_pg_ctl("start")
            stack.callback(cluster.run_pg_ctl, "stop", "immediate", check=False)
        harness = ServerHarness(directory, cluster)
        stack.enter_context(harness.workspace)
        stack.callback(harness.kill_servers)
        harness.start_servers()
        yield harness


class FailoverClient:
    """An API client that keeps one connection, and switches to the next server when that fails."""

    def __init__(self, harness, project, name):
        self.ports, self.project, self.connection = random.sample(harness.ports, len(harness.ports)), project, None
        token = harness.workspace.acting_as(name).accounts.create_token()
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def post_json(self, path, body=None):
        """Return the response's status and JSON body. The status is 0 if there was no response."""
        self.connection = self.connection or HTTPConnection("127.0.0.1", self.ports[0], timeout=120)
        try:
            self.connection.request(
                "POST", f"/api/v1/projects/{self.project}/{path}", json.dumps(body or {}), self.headers
            )
            response = self.connection.getresponse()
            return response.status, json.loads(response.read() or "null")
        except OSError, HTTPException:
            self.close()
            self.ports.append(self.ports.pop(0))
            return 0, None

    def close(self):
        if self.connection:
            self.connection.close()
        self.connection = None


class AnnotatorLoadGenerator:
    """Threads that annotate until no item is left or they are stopped. Each retries a request until it succeeds."""

    def __init__(self, harness, project, annotator_count, item_count, *, quorum=2, pause=0.0, repeat_rate=0.0):
        self.harness, self.pause, self.repeat_rate = harness, pause, repeat_rate
        self.project = harness.workspace.projects.create(project, quorum=quorum)
        harness.workspace.imports.add(project, [{"id": str(n), "text": f"Advert {n}"} for n in range(item_count)])
        names = [
            harness.workspace.people.add(project, f"{project}-{n}", "annotator").name for n in range(annotator_count)
        ]
        self.threads = [
            threading.Thread(target=self._annotate_items, args=[FailoverClient(harness, project, name)])
            for name in names
        ]
        self.acknowledged, self.statuses, self.errors, self.latencies = {}, [], set(), []
        self._stopped = threading.Event()

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self.join_threads()

    def join_threads(self):
        for thread in self.threads:
            thread.join()

    def wait_for_annotations(self, count):
        target = len(self.acknowledged) + count
        wait_until(lambda: len(self.acknowledged) >= target)

    def verify_annotations(self, *allowed_statuses):
        """Assert that each acknowledged annotation is stored once, on the right item, and that `check` passes."""
        acknowledged = dict(self.acknowledged)
        rows = self.harness.execute_sql(
            "SELECT assignment_id, text, label, rationale FROM annotations JOIN items ON items.id = item_id "
            f"WHERE project_id = {self.project.id}"
        )
        stored = {row[0]: tuple(row[1:]) for row in rows}
        assert len(stored) == len(rows), "an annotation was stored twice"
        assert acknowledged.items() <= stored.items(), "an acknowledged annotation was lost"
        assert set(self.statuses) <= {200, 204, *allowed_statuses}, (Counter(self.statuses), self.errors)
        assert self.harness.workspace.upkeep.check().problems == ()

    def _annotate_items(self, client):
        with closing(client):
            assigned_item = self._post_with_retry(client, "next")
            while assigned_item and not self._stopped.wait(self.pause):
                label, rationale = random.randrange(2), f"{random.random()}"
                annotation = {"assignment": assigned_item["assignment"], "label": ("NG", "OK")[label], "confidence": 4}
                annotation |= {"rationale": rationale, "take_next": True}
                start = time.perf_counter()
                if saved := self._post_with_retry(client, "annotations", annotation):
                    self.latencies.append(time.perf_counter() - start)
                    self.acknowledged[assigned_item["assignment"]] = assigned_item["text"], label, rationale
                if random.random() < self.repeat_rate:
                    saved = self._post_with_retry(client, "annotations", annotation)
                assigned_item = saved and saved["next"]

    def _post_with_retry(self, client, path, body=None):
        while not self._stopped.is_set():
            status, reply = client.post_json(path, body)
            self.statuses.append(status)
            if status in (200, 204):
                return reply
            if reply:
                self.errors.add(reply["error"]["message"])
            time.sleep(0.1)
        return None
