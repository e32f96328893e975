"""The base class of the compared tools."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import requests

# Disable telemetry and version checks.
_OFFLINE_ENVIRONMENT = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
}
PASSWORD = "a long enough password"


@dataclass
class AnnotationTool:
    """A tool that runs in the working directory, on `items`. A subclass implements its requests."""

    programs: Path
    items: list[dict[str, str]]
    measurements: dict[str, float] = field(default_factory=dict)
    url: str = ""

    def build_command(self, port: int) -> list[str]:
        raise NotImplementedError

    def load_items(self) -> None:
        """Create the project and import the items, once the server responds."""

    def add_annotator(self, number: int) -> Callable[[], object]:
        """Sign an annotator in, and return a function that saves an annotation and gets the next item."""
        raise NotImplementedError

    def count_stored_annotations(self) -> int:
        """Export the annotations, and count them."""
        raise NotImplementedError

    @contextmanager
    def record_duration(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.measurements[name] = time.perf_counter() - start

    @contextmanager
    def run_server(self) -> Iterator[None]:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.url, command = f"http://127.0.0.1:{port}", self.build_command(port)
        with Path("server.log").open("w") as log:
            with self.record_duration("Command to first page, s"):
                self.server = server = psutil.Popen(
                    command, stdout=log, stderr=subprocess.STDOUT, env=os.environ | _OFFLINE_ENVIRONMENT
                )
                while server.poll() is None and not self._is_responding():
                    time.sleep(0.02)
            try:
                yield
            finally:
                for process in [*server.children(recursive=True), server]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                server.wait()

    def record_memory(self, phase: str) -> None:
        """Record the peak memory so far of the server and of its worker processes."""
        self.measurements[f"Server's peak memory {phase}, MB"] = _read_peak_memory(self.server)
        if workers := self.server.children(recursive=True):
            self.measurements[f"Its worker's peak memory {phase}, MB"] = sum(map(_read_peak_memory, workers))

    def _is_responding(self) -> bool:
        with suppress(requests.ConnectionError), make_http_session() as session:
            return session.get(self.url).ok
        return False


def make_http_session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False
    session.hooks["response"].append(lambda response, **_: response.raise_for_status())
    return session


def _read_peak_memory(process: psutil.Process) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
