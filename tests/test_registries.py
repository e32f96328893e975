"""The explicit lists of commands, blueprints, routes, tables, areas and job kinds omit no module."""

import pkgutil
import subprocess
import sys
from importlib import import_module

import click
import pytest
from flask import Blueprint

from goldset.api.app import ROUTE_GROUPS
from goldset.api.operations import RouteGroup
from goldset.cli import main
from goldset.db.all_tables import TABLE_MODULES
from goldset.domain.permissions import Permission
from goldset.errors import InvalidInputError
from goldset.jobs.registry import JOB_HANDLERS, JobHandler
from goldset.web.app import BLUEPRINTS


def import_submodules(package_name):
    names = [module.name for module in pkgutil.iter_modules(import_module(package_name).__path__)]
    return {import_module(f"{package_name}.{name}") for name in names}


def find_instances(package_name, cls):
    """Return the module-level instances of `cls` in a package's modules."""
    values = (value for module in import_submodules(package_name) for value in vars(module).values())
    return {value for value in values if issubclass(type(value), cls)}


def list_subcommands(command):
    subcommands = getattr(command, "commands", {}).values()
    return [*subcommands, *(descendant for child in subcommands for descendant in list_subcommands(child))]


def test_commands_are_all_registered():
    assert set(list_subcommands(main)) == find_instances("goldset.cli", click.Command)


def test_page_blueprints_are_all_registered():
    assert set(BLUEPRINTS) == find_instances("goldset.web.pages", Blueprint)


def test_api_route_groups_are_all_registered():
    assert set(ROUTE_GROUPS) == find_instances("goldset.api", RouteGroup)


def test_table_modules_include_every_module():
    assert set(TABLE_MODULES) == import_submodules("goldset.db.tables")


def test_area_loads_without_other_areas(tmp_path):
    script = "import sys, goldset; goldset.open(sys.argv[1]).projects.list(); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "goldset.db"], text=True)
    module_names = {"goldset.workspace.projects", "goldset.workspace.runs", "goldset.workspace.maintenance", "numpy"}
    assert module_names & set(output.split()) == {"goldset.workspace.projects"}


@pytest.mark.parametrize("kind", JOB_HANDLERS)
def test_job_handler_has_one_stored_key_for_each_parameter(kind):
    keys, names = JOB_HANDLERS[kind].argument_keys, JOB_HANDLERS[kind].list_parameter_names()
    assert len(keys) == len(names)
    assert [key for key, name in zip(keys, names, strict=True) if key in names and key != name] == []


def test_job_handler_maps_stored_keys_to_renamed_parameters():
    def run_renamed(job, batch_id, is_preview=False, **options):
        return batch_id, is_preview, options

    handler = JobHandler(run_renamed, ("batch", "preview"))
    assert handler.run_job(None, {"batch": 3, "seed": 1}) == (3, False, {"seed": 1})


@pytest.mark.sqlite
def test_job_rejects_import_path_as_kind(team):
    with pytest.raises(InvalidInputError) as error:
        team.owner.jobs.begin("ads", Permission.IMPORT, "upkeep.check", "Check")
    assert (error.value.field, len(team.owner.jobs.list("ads").rows)) == ("kind", 0)
