"""The command line and the server import a heavy library only when they use it."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("modules", "libraries"),
    [
        ("goldset.cli", {"sqlalchemy", "flask", "numpy", "pandas", "pyarrow", "rich"}),
        ("goldset.server, goldset.workspace.items", {"numpy", "pandas", "pyarrow"}),
        ("goldset.workspace.scoring, goldset.tabular.reader", {"openpyxl", "pandas", "PIL"}),
    ],
)
def test_import_loads_no_heavy_library(modules, libraries):
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not libraries & set(loaded)
