"""Routes for projects, their members and policy, and the current user's account.

A token is created on the account page or the command line, never by another token.
"""

from typing import Any, TypedDict

from flask import request
from marshmallow import fields
from werkzeug.datastructures import FileStorage

from goldset import settings
from goldset.api.fields import (
    make_boolean_field,
    make_choice_field,
    make_file_field,
    make_float_field,
    make_integer_field,
    make_pagination_fields,
    make_string_field,
    make_string_list_field,
)
from goldset.api.jobs import read_upload
from goldset.api.operations import RouteGroup
from goldset.domain import limits
from goldset.domain.distribution import DistributionPreset
from goldset.domain.enums import Role, TaskKind
from goldset.domain.permissions import Permission
from goldset.domain.policy import Clause, PolicyDocument
from goldset.request_context import g
from goldset.services.access import Project
from goldset.services.accounts import ApiToken
from goldset.services.events import Event
from goldset.services.members import Invitation, MemberSummary
from goldset.services.paging import Page
from goldset.services.policy.clauses import ClauseVersion, PolicyImport
from goldset.services.policy.gold_links import WorkedExample
from goldset.services.status import ProjectStatus

project_routes = RouteGroup("projects", "Projects, their rules and settings, and their status.", "/projects")


_RULE_FIELDS = {
    "positive": make_string_list_field("The labels that mean 'flag it'."),
    "quorum": make_integer_field(minimum=1, maximum=limits.QUORUM),
}
_RULE_CHANGE_FIELDS = {
    **_RULE_FIELDS,
    "needs_same_clauses": make_boolean_field("Dispute an item whose positive annotations cite different clauses."),
}
_NEW_PROJECT_FIELDS = {
    "name": make_string_field(required=True),
    "kind": make_choice_field(TaskKind),
    "fields": make_string_list_field("Each as `NAME` or `NAME:TYPE`. The types are text, image and messages."),
    "labels": make_string_list_field(),
    **_RULE_FIELDS,
}
_SETTING_FIELDS = {
    "question": make_string_field("Shown above the labels on the annotation page."),
    "descriptions": make_string_list_field("What each label means, in the labels' order."),
    "content_warning": make_string_field(),
    "needs_clause": make_boolean_field("A positive label must cite a clause."),
    "needs_evidence": make_boolean_field("A violated clause must have an evidence span, unless the item has an image."),
    "owner_annotates": make_boolean_field(),
    "shown_columns": make_string_list_field("The metadata that annotators see."),
    "check_rate": make_float_field("The fraction of assignments that are control items."),
    "lease_minutes": make_integer_field(),
    "holdout_runs": make_integer_field("How many holdout submissions engineers may make, over all releases."),
    "acceptance_gates": make_string_list_field("What a holdout submission must pass, such as `recall>=0.9`."),
    "target_size": make_integer_field("How many items the set should have."),
    "mix": make_choice_field(DistributionPreset, "The target category distribution."),
    "own_mix": fields.List(
        make_integer_field(),
        metadata={"description": "For the mix `own`: each category's minimum and maximum percentage."},
    ),
}


@project_routes.get("", Permission.SIGNED_IN, Page[Project], operation_id="projects_index")
def list_projects() -> Any:
    """List the projects that you can access."""
    return Page(g.workspace.projects.list(), None)


@project_routes.post(
    "", Permission.ADMIN, Project, status=201, json=_NEW_PROJECT_FIELDS, operation_id="projects_create"
)
def create_project(**options: Any) -> Any:
    """Create a project, with you as its gold owner.

    In a review project, `positive` defaults to NG if that is a label.
    """
    return g.workspace.projects.create(**options)


@project_routes.get("/<project>", Permission.ENTER, Project, operation_id="projects_show")
def get_project(project: str) -> Any:
    """Read a project's labels and settings, and your role in it."""
    return g.workspace.projects.get(project)


@project_routes.get("/<project>/status", Permission.INSPECT, ProjectStatus, operation_id="projects_status")
def get_status(project: str) -> Any:
    """Count the items in each state."""
    return g.workspace.projects.status(project)


@project_routes.patch(
    "/<project>/rules", Permission.MANAGE, Project, json=_RULE_CHANGE_FIELDS, operation_id="projects_change_rules"
)
def change_rules(project: str, **rules: Any) -> Any:
    """Change the rules that make an item gold, and recompute the state of every item."""
    return g.workspace.projects.change_rules(project, **rules)


@project_routes.patch(
    "/<project>/settings", Permission.MANAGE, Project, json=_SETTING_FIELDS, operation_id="projects_change_settings"
)
def change_settings(project: str, **changes: Any) -> Any:
    """Change some of a project's settings."""
    return g.workspace.projects.change_settings(project, **changes)


@project_routes.post(
    "/<project>/labels",
    Permission.MANAGE,
    Project,
    json={"name": make_string_field(required=True)},
    operation_id="projects_add_label",
)
def add_label(project: str, name: str) -> Any:
    """Append a label to the project's labels."""
    return g.workspace.projects.add_label(project, name)


@project_routes.patch(
    "/<project>/labels",
    Permission.MANAGE,
    Project,
    json={"old": make_string_field(required=True), "new": make_string_field(required=True)},
    operation_id="projects_rename_label",
)
def rename_label(project: str, old: str, new: str) -> Any:
    """Rename a label, in every annotation and decision too."""
    return g.workspace.projects.rename_label(project, old, new)


@project_routes.put(
    "/<project>/archived",
    Permission.MANAGE,
    Project,
    json={"archived": make_boolean_field(required=True)},
    operation_id="projects_archive",
)
def set_archived(project: str, archived: bool) -> Any:
    """Archive or unarchive a project."""
    return g.workspace.projects.archive(project, archived=archived)


@project_routes.get(
    "/<project>/log", Permission.MANAGE, Page[Event], query=make_pagination_fields(), operation_id="projects_log"
)
def list_events(project: str, **pagination: Any) -> Any:
    """List the project's audit log entries, newest first."""
    return g.workspace.projects.log(project, **pagination)


member_routes = RouteGroup("people", "A project's members.")

_NAME_FIELDS = {"name": make_string_field(required=True)}
_NEW_MEMBER_FIELDS = {
    **_NAME_FIELDS,
    "role": make_choice_field(Role),
    "different_person": make_boolean_field("They are not the imported annotator who has the same name."),
}
_MATCH_FIELDS = {
    "name": make_string_field("The imported annotator.", required=True),
    "member": make_string_field(
        "The member that they are. Empty if they are not the member of the same name.", required=True
    ),
}
_MEMBER_CHANGE_FIELDS = {
    "role": make_choice_field(Role),
    "active": make_boolean_field(),
    "cap": make_integer_field("The maximum number of annotations, or 0 for no limit."),
}


@member_routes.get("/people", Permission.MANAGE, Page[MemberSummary], operation_id="people_index")
def list_members(project: str) -> Any:
    """List the members, and the annotators known from imports."""
    return Page(g.workspace.people.list(project), None)


@member_routes.post(
    "/people", Permission.MANAGE, Invitation, status=201, json=_NEW_MEMBER_FIELDS, operation_id="people_add"
)
def add_member(project: str, **member: Any) -> Any:
    """Add a member. Adding an owner transfers that role."""
    return g.workspace.people.add(project, **member, base_url=settings.get_public_url() or request.url_root.rstrip("/"))


@member_routes.patch(
    "/people", Permission.MANAGE, json=_NAME_FIELDS | _MEMBER_CHANGE_FIELDS, operation_id="people_change"
)
def change_member(project: str, **changes: Any) -> None:
    """Change a member's role or cap, or deactivate them in this project. Their annotations are kept."""
    g.workspace.people.change(project, **changes)


@member_routes.post("/people/matches", Permission.MANAGE, json=_MATCH_FIELDS, operation_id="people_match_annotator")
def match_annotator(project: str, name: str, member: str) -> None:
    """Assign an imported annotator's annotations to a member, and recompute the items that both annotated."""
    g.workspace.imports.match(project, name, member)


policy_routes = RouteGroup("policy", "The rules that annotators apply.", "/projects/<project>/policy")

_CLAUSE_FIELDS = {
    "title": make_string_field(),
    "text": make_string_field("Markdown."),
    "examples": make_string_list_field(),
    "replaces": make_integer_field("The version that you edited. The change is refused if there is a newer one."),
}
_POLICY_FILE_FIELDS = {
    "file": make_file_field("Markdown or a table.", required=True),
    "retire_missing": make_boolean_field(),
    "dry_run": make_boolean_field(),
}


@policy_routes.get("", Permission.ENTER, PolicyDocument, operation_id="policy_show")
def get_policy(project: str) -> Any:
    """Read the instructions and the clauses in effect."""
    return g.workspace.policy.get(project)


@policy_routes.post("", Permission.DECIDE, PolicyImport, form=_POLICY_FILE_FIELDS, operation_id="policy_import_file")
def import_policy(project: str, file: FileStorage, **options: Any) -> Any:
    """Add and update clauses from a file. Importing the same file again changes nothing."""
    return g.workspace.policy.import_file(project, read_upload(file), **options)


@policy_routes.put(
    "/instructions",
    Permission.DECIDE,
    json={"text": make_string_field("Markdown.", required=True)},
    operation_id="policy_write_instructions",
)
def write_instructions(project: str, text: str) -> None:
    """Set the instructions that are shown above the clauses."""
    g.workspace.policy.write_instructions(project, text)


@policy_routes.get("/examples", Permission.ENTER, Page[WorkedExample], operation_id="policy_examples")
def list_worked_examples(project: str) -> Any:
    """List the worked examples that the owner has published."""
    return Page(g.workspace.policy.worked_examples(project), None)


@policy_routes.get("/clauses/<code>", Permission.ENTER, Page[ClauseVersion], operation_id="policy_versions")
def list_clause_versions(project: str, code: str) -> Any:
    """List a clause's versions, newest first."""
    return Page(g.workspace.policy.versions(project, code), None)


@policy_routes.put(
    "/clauses/<code>", Permission.DECIDE, Clause, json=_CLAUSE_FIELDS, operation_id="policy_write_clause"
)
def write_clause(project: str, code: str, **clause: Any) -> Any:
    """Add a clause, or a new version of one."""
    return g.workspace.policy.write(project, code, **clause)


@policy_routes.delete("/clauses/<code>", Permission.DECIDE, operation_id="policy_retire_clause")
def retire_clause(project: str, code: str) -> None:
    """Retire a clause. Existing citations of it are kept."""
    g.workspace.policy.retire(project, code)


account_routes = RouteGroup("account", "The user of the request's token.", "/me")


class CurrentUserResponse(TypedDict):
    name: str
    is_admin: bool


@account_routes.get("", Permission.SIGNED_IN, CurrentUserResponse, operation_id="account_show")
def get_account() -> CurrentUserResponse:
    """Read the name and admin status of the token's user."""
    return CurrentUserResponse(name=g.workspace.actor.name, is_admin=g.workspace.actor.is_admin)


@account_routes.get("/tokens", Permission.SIGNED_IN, Page[ApiToken], operation_id="account_tokens")
def list_tokens() -> Any:
    """List your tokens, without their secrets."""
    return Page(g.workspace.accounts.list_tokens(), None)


@account_routes.delete("/tokens/<int:id>", Permission.SIGNED_IN, operation_id="account_revoke_token")
def revoke_token(id: int) -> None:
    """Revoke one of your tokens."""
    g.workspace.accounts.revoke_token(id)
