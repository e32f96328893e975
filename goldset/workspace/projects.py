"""The `projects` namespace."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

from goldset.services import access, events, projects, status
from goldset.workspace.namespace import Namespace, with_read_transaction, with_write_transaction
lazy from goldset.services.runs.scoring import evaluate_pending_submissions


class SettingsChanges(TypedDict, total=False):
    """The fields of `ProjectSettings`, as keyword arguments."""

    question: str
    descriptions: Sequence[str]
    content_warning: str
    needs_clause: bool
    needs_same_clauses: bool
    needs_evidence: bool
    owner_annotates: bool
    shown_columns: Sequence[str]
    check_rate: float
    lease_minutes: int
    holdout_runs: int
    acceptance_gates: Sequence[str]
    target_size: int
    mix: str
    own_mix: Sequence[int]


class ProjectsNamespace(Namespace):
    """Projects, with their rules, settings and status."""

    create = with_write_transaction(projects.create_project)
    get = with_read_transaction(projects.get_project)
    list = with_read_transaction(access.list_projects)
    status = with_read_transaction(status.get_status)
    log = with_read_transaction(events.read_log)
    preview_rules = with_read_transaction(projects.preview_rules)
    change_rules = with_write_transaction(projects.change_rules)
    rename_label = with_write_transaction(projects.rename_label)
    add_label = with_write_transaction(projects.add_label)
    archive = with_write_transaction(projects.archive_project)

    def change_settings(self, /, project: str, **changes: Unpack[SettingsChanges]) -> access.Project:
        """Change the settings that `changes` names.

        Setting `acceptance_gates` evaluates pending holdout submissions.
        """
        with self.database.write() as connection:
            updated = projects.change_settings(connection, self.actor, project, **changes)
        if "acceptance_gates" in changes and updated.settings.acceptance_gates:
            evaluate_pending_submissions(self.database, self.actor, project)
        return updated
