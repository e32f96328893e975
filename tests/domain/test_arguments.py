"""The Python API validates arguments against their annotations."""

import inspect
from annotationlib import Format

import numpy as np
import pandas as pd
import pytest

import goldset
from goldset.errors import InvalidInputError
from goldset.workspace.namespace import Namespace
from goldset.workspace.root import Workspace
from tests.support.errors import assert_raises

GOLD = [{"id": n, "text": f"Item {n}", "gold": "NG" if n < 2 else "OK"} for n in range(4)]
RUN = [{"id": n, "score": score} for n, score in enumerate((0.9, 0.6, 0.3, 0.1))]


@pytest.mark.parametrize(
    ("options", "type_name"),
    [
        ({"threshold": "x"}, "str"),
        ({"threshold": True}, "bool"),
        ({"keep": "no"}, "str"),
        ({"map": ["unsafe=NG"]}, "list"),
        ({"cutoffs": [5, 2.5]}, "float"),
        ({"prediction": 1.5}, "float"),
        ({"labels": {"NG": 1}}, "dict"),
        ({"progress": True}, "bool"),
    ],
)
def test_wrong_type_error_names_the_parameter(options, type_name):
    (name,) = options

    with assert_raises(InvalidInputError, field=name, values=[name, type_name]):
        goldset.score(GOLD, RUN, **options)


def test_numpy_values_numeric_names_and_scalars_are_coerced():
    run = pd.DataFrame({"id": range(4), "prediction": [1, 0, 0, 0]})
    mapped = goldset.score(GOLD, run, map={1: "NG", 0: "OK"}, positive=pd.Index(["NG"]), gates="recall>=0.5")

    assert (mapped.counts, mapped.passed) == ({"tp": 1, "fn": 1, "fp": 0, "tn": 2}, True)
    assert goldset.score(GOLD, RUN, threshold=np.float32(0.25)).counts["fp"] == 1


def test_string_is_rejected_as_boolean(workspace, tmp_path):
    workspace.imports.create("ads", GOLD)
    workspace.releases.create("ads", 1)
    (existing_file := tmp_path / "kept.csv").write_text("mine")

    with assert_raises(InvalidInputError, field="force", values=["str"]):
        workspace.releases.export("ads", "1", existing_file, force="no")
    with assert_raises(InvalidInputError, field="update", values=["str"]):
        workspace.imports.add("ads", GOLD, update="no")
    with assert_raises(InvalidInputError, field="needs_clause", values=["str"]):
        workspace.projects.change_settings("ads", needs_clause="no")
    assert existing_file.read_text() == "mine"


def test_string_is_coerced_to_one_element_list(workspace):
    workspace.imports.create("ads", [{**GOLD[0], "id": id} for id in ("1", "2", "12")])

    workspace.items.reopen("ads", "12")

    assert workspace.items.ids("ads", state="open") == ["12"]
    assert workspace.projects.change_settings("ads", shown_columns="channel").settings.shown_columns == ("channel",)


def test_project_methods_validate_their_arguments(workspace):
    namespaces = [value for name in vars(Workspace) if isinstance(value := getattr(workspace, name), Namespace)]
    methods = [
        getattr(namespace, name)
        for namespace in namespaces
        for name in vars(type(namespace))
        if not name.startswith("_")
    ]
    names = {method: [*inspect.signature(method, annotation_format=Format.STRING).parameters] for method in methods}
    project_methods = [method for method in methods if names[method][:1] == ["project"]]

    assert len(project_methods) > 80
    for method in project_methods:
        with assert_raises(InvalidInputError, field="project", values=["list"]):
            method(["ads"])


def test_public_workspace_methods_have_docstrings(workspace):
    namespaces = [value for name in vars(Workspace) if isinstance(value := getattr(workspace, name), Namespace)]
    undocumented_names = [
        f"{type(namespace).__name__}.{name}"
        for namespace in namespaces
        for name, method in vars(type(namespace)).items()
        if not name.startswith("_") and not method.__doc__
    ]

    assert (len(namespaces) > 10, undocumented_names) == (True, [])
