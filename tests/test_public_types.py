"""The Python API is typed: signatures, keyword options, and exported result and error types."""

import inspect
import os
import subprocess
import sys
from annotationlib import get_annotations
from dataclasses import fields
from pathlib import Path
from typing import Unpack, get_args, get_origin, is_typeddict

import pytest

import goldset
from goldset import errors
from goldset.domain.project_settings import ProjectSettings
from goldset.domain.releases import ReleaseRequest
from goldset.importers.roles import ItemColumnMapping
from goldset.predictors.endpoint import Endpoint, EndpointOptions
from goldset.services.imports.options import ColumnOptions
from goldset.services.releases.versions import ReleaseOptions
from goldset.workspace.projects import SettingsChanges
from tests.compatibility.python_surface import get_hints, list_public_names

USER_SCRIPT = """\
import goldset

try:
    report: goldset.ScoreReport = goldset.score("gold.csv", "run.csv", gates=["recall>=0.9"], threshold=0.7)
except goldset.InvalidInputError as error:
    print(error.field)
goldset.score("gold.csv", "run.csv", gatez=3)
goldset.score("gold.csv", "run.csv", threshold="high")
with goldset.open() as workspace:
    run: goldset.StoredRun = workspace.runs.add("ads", "v1", "run.csv", name="model")
    workspace.runs.score("ads", "v1", "run.csv", gatez=3)
"""
# Third-party packages are not analysed, which saves most of mypy's time.
MYPY_OPTIONS = ["--config-file=", "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]


def iter_public_functions():
    """Yield the name and the function of each public function and workspace method."""
    for name in goldset.__all__:
        if inspect.isfunction(function := getattr(goldset, name)):
            yield name, function
    for name in list_public_names(goldset.Workspace):
        member = getattr(goldset.Workspace, name)
        if inspect.isclass(member):
            yield from ((f"{name}.{method}", getattr(member, method)) for method in list_public_names(member))
        else:
            yield name, member


def iter_classes(hint):
    if inspect.isclass(origin := get_origin(hint) or hint):
        yield origin
    for argument in get_args(hint):
        yield from iter_classes(argument)


def test_variadic_keywords_of_every_signature_are_a_typed_dict():
    annotations = {
        name: parameter.annotation
        for name, function in iter_public_functions()
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is parameter.VAR_KEYWORD
    }

    assert {"score", "runs.add", "items.list"} <= annotations.keys()
    assert [
        name
        for name, hint in annotations.items()
        if get_origin(hint) is not Unpack or not is_typeddict(*get_args(hint))
    ] == []


def test_result_and_error_types_are_exported_with_docstrings():
    result_classes = {
        result_class
        for _, function in iter_public_functions()
        for result_class in iter_classes(get_hints(inspect.unwrap(function))["return"])
        if result_class.__module__.startswith("goldset.")
    }
    error_classes = {
        error_class
        for _, error_class in inspect.getmembers(errors, inspect.isclass)
        if issubclass(error_class, goldset.GoldsetError)
    }
    exports = [getattr(goldset, name) for name in goldset.__all__]

    assert goldset.ScoreReport in result_classes
    assert (result_classes | error_classes) - set(exports) == set()
    # A dataclass without a docstring gets its signature as one.
    assert [
        export for export in exports if not export.__doc__ or export.__doc__.startswith(f"{export.__name__}(")
    ] == []


@pytest.mark.parametrize(
    ("options_class", "record_class", "non_option_names"),
    [
        (EndpointOptions, Endpoint, set()),
        (SettingsChanges, ProjectSettings, set()),
        (ColumnOptions, ItemColumnMapping, {"named_fields", "field_object", "field_columns"}),
        (ReleaseOptions, ReleaseRequest, {"version"}),
    ],
)
def test_options_class_has_the_fields_of_its_dataclass(options_class, record_class, non_option_names):
    assert get_annotations(options_class).keys() == {field.name for field in fields(record_class)} - non_option_names


@pytest.mark.sqlite
def test_unknown_keyword_is_rejected_at_run_time(workspace):
    for call in (
        lambda: goldset.score("gold.csv", "run.csv", gatez=3),
        lambda: workspace.runs.items("ads", 1, gatez=3),
        lambda: workspace.items.count("ads", gatez=3),
        lambda: workspace.judges.audit("ads", "v1", "verdicts.csv", gatez=3),
    ):
        with pytest.raises(goldset.InvalidInputError) as error:
            call()
        assert error.value.field == "gatez"


def test_mypy_rejects_only_the_invalid_options_in_a_user_script(tmp_path):
    (tmp_path / "script.py").write_text(USER_SCRIPT)

    result = subprocess.run(
        [sys.executable, "-m", "mypy", *MYPY_OPTIONS, "--cache-dir", os.devnull, "script.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(Path(goldset.__file__).parents[1])},
        capture_output=True,
        text=True,
        check=False,
    )

    error_lines = [line for line in result.stdout.splitlines() if ": error: " in line]
    assert [(line.split(":")[1], line.split()[-1]) for line in error_lines] == [
        ("7", "[call-arg]"),
        ("8", "[arg-type]"),
        ("11", "[call-arg]"),
    ], result.stdout + result.stderr
    assert '"gatez"' in error_lines[0]
