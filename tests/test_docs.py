"""The manual's examples run, its links resolve, and its generated references are current."""

import io
import os
import re
import shlex
import shutil
import subprocess
from contextlib import chdir, redirect_stdout

import pytest
from click.testing import CliRunner
from cogapp import Cog

from goldset.cli import main
from tests.support.doc_examples import DOCUMENTED_STATUS, ROOT, assert_tutorial_output, find_code_blocks
from tests.support.llm_mock import MockEndpoint

MODEL_URL = "http://127.0.0.1:8080/v1"
PAGES = sorted([*ROOT.glob("README*.md"), *(ROOT / "docs").glob("*.md"), ROOT / "CHANGELOG.md"])


def run_command(line):
    """Run one `goldset` line, check its documented exit status, and return its standard output."""
    documented = DOCUMENTED_STATUS.fullmatch(line)
    result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:], catch_exceptions=False)
    assert result.exit_code == (int(documented[2]) if documented else 0), f"{line}\n{result.output}"
    return result.stdout


def run_page(page, working_directory, model_url=MODEL_URL):
    """Run the examples of `page` and return their output. goldset runs in this process, which is far faster."""
    script = "".join(find_code_blocks(page, "sh")).replace(MODEL_URL, model_url)
    with chdir(working_directory), redirect_stdout(output := io.StringIO()):
        for part in filter(str.strip, re.split(r"^((?:goldset|cd) .*)$", script, flags=re.MULTILINE)):
            if part.startswith("goldset "):
                output.write(run_command(part))
            elif part.startswith("cd "):
                os.chdir(part.removeprefix("cd "))
            else:
                subprocess.run(["bash", "-ec", part], check=True)
        for code in find_code_blocks(page, "python"):
            exec(code, {})
    return output.getvalue()


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """Return the tutorial's working directory and its standard output."""
    clone_directory = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / "seeds", clone_directory / "seeds")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.delenv("GOLDSET_DB", raising=False)
        return clone_directory / "tutorial", run_page(ROOT / "docs/tutorial.md", clone_directory)


def test_tutorial_prints_documented_counts(tutorial):
    assert_tutorial_output(tutorial[1])


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.stem != "tutorial" and find_code_blocks(page, "(?:sh|python)")],
    ids=lambda page: page.name,
)
def test_page_examples_run(page, tutorial, tmp_path):
    """A page that does not create the project `ads` continues from the tutorial."""
    if "project create ads" not in "".join(find_code_blocks(page, "sh")):
        shutil.copytree(tutorial[0], tmp_path, dirs_exist_ok=True)

    with MockEndpoint() as endpoint:
        assert run_page(page, tmp_path, endpoint.url)


@pytest.mark.parametrize("command", ["goldset status absent", "goldset --version  # exit status 1"])
def test_example_with_unexpected_exit_status_fails(command, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```sh\n{command}\necho reached\n```\n")

    with pytest.raises(AssertionError):
        run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_file_and_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", ["commands.md", "python.md"])
def test_generated_reference_is_current(name):
    assert Cog().main(["cog", "--check", str(ROOT / "docs" / name)]) == 0, "Run: make docs"
