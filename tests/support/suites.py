"""The suites that need an optional program. Where it is missing they are deselected, and the summary reports that."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED_DIRECTORY = Path(os.environ.get("GOLDSET_SHARED") or ROOT.parent / "shared")

# marker: (whether it can run, how to get what it needs)
SUITES = {
    "postgres": ("PG_CLUSTER_CONF_ROOT" in os.environ, "install Debian's postgresql, which has pg_virtualenv"),
    "browser": (bool(shutil.which("chromium")), "install chromium and fonts-noto-cjk"),
    "nginx": (bool(shutil.which("nginx")), "install nginx"),
    "sso": (bool(shutil.which("uvx")), "put uv on PATH"),
    "llama": ("GOLDSET_TEST_MODEL" in os.environ, "export the settings that .ci/llama prints"),
    "interop": ("GOLDSET_INTEROP" in os.environ, "set GOLDSET_INTEROP to the directory that .ci/interop prints"),
    "public_data": ((SHARED_DIRECTORY / "data").is_dir(), "set GOLDSET_SHARED to the directory of public data"),
}
REQUIRES_ALL_SUITES = bool(os.environ.get("GOLDSET_TEST_ALL"))


def pytest_configure(config):
    for name, (_, advice) in SUITES.items():
        config.addinivalue_line("markers", f"{name}: left out unless you {advice}")
    config.addinivalue_line("markers", "sqlite: runs on SQLite alone")
    if REQUIRES_ALL_SUITES and (missing := _find_unavailable_suites()):
        raise pytest.UsageError(f"GOLDSET_TEST_ALL is set, but these suites cannot run: {missing}")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.parent.name in ("browser", "public_data"):
            item.add_marker(item.path.parent.name)
    missing = _find_unavailable_suites()
    deselected = {item for item in items if any(item.get_closest_marker(name) for name in missing)}
    config.hook.pytest_deselected(items=list(deselected))
    items[:] = [item for item in items if item not in deselected]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"A skipped test counts as failed: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter):
    for name, advice in _find_unavailable_suites().items():
        terminalreporter.write_line(f"Left out the {name} suite. To run it, {advice}.", yellow=True)


def _find_unavailable_suites():
    return {name: advice for name, (is_available, advice) in SUITES.items() if not is_available}
