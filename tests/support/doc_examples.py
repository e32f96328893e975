"""Runs a manual page's examples with the `goldset` that is installed beside this interpreter.

As a script, it runs the tutorial in the working directory. It imports the standard library only, for `.ci/installed`.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Every command must exit with status 0, unless a trailing comment documents another.
DOCUMENTED_STATUS = re.compile(r"^(.*)  # exit status (\d)$", re.MULTILINE)


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run_examples(page, working_directory):
    """Run the shell blocks of `page` and then its Python blocks, and return their standard output."""
    python = [f"python - <<'PYTHON'\n{code}PYTHON\n" for code in find_code_blocks(page, "python")]
    shell = DOCUMENTED_STATUS.sub(r"status=0; \1 || status=$?; [ $status = \2 ]", "".join(find_code_blocks(page, "sh")))
    script = "".join(["set -e\n", shell, *python])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        ["bash", "-c", script], cwd=working_directory, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    return process.stdout


def run_tutorial(working_directory):
    shutil.copytree(ROOT / "seeds", working_directory / "seeds")
    return run_examples(ROOT / "docs/tutorial.md", working_directory)


def assert_tutorial_output(output):
    assert re.search(r"gold +119\n +disputed +26\n +open +55\n", output), output
    assert output.endswith("\n12\n"), output


if __name__ == "__main__":
    assert_tutorial_output(run_tutorial(Path.cwd()))
