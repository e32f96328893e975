"""Reads, writes and imports the policy.

Each change adds a version of the clause and increments the policy's version.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, insert, select, update

from goldset.db.connection import AnyRow
from goldset.db.tables.accounts import users
from goldset.db.tables.projects import clauses, instructions, projects
from goldset.domain import limits
from goldset.domain.permissions import Permission
from goldset.domain.policy import Clause, PolicyDocument, validate_clause, validate_markdown
from goldset.domain.text import normalize_text, reject_file_name
from goldset.errors import ConflictError, InvalidInputError, NotFoundError
from goldset.i18n import msg
from goldset.overlap.text_diff import DiffSegments, diff_texts
from goldset.services.access import Actor, Project, load_project
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.policy.quotations import check_holdout_not_quoted
from goldset.services.revisions import check_clause_version


@dataclass(frozen=True)
class ClauseVersion:
    """One version in a clause's history."""

    clause: Clause
    since: int  # the policy version that introduced it
    retired: bool
    at: datetime
    by: str | None


@dataclass(frozen=True)
class PolicyImport:
    """The result of a policy import. Each tuple lists clause codes."""

    added: tuple[str, ...]
    changed: tuple[str, ...]
    unchanged: tuple[str, ...]
    retired: tuple[str, ...]
    kept: tuple[str, ...]  # still in effect, although the file omits them
    instructions_changed: bool

    @property
    def changes(self) -> bool:
        return bool(self.added or self.changed or self.retired or self.instructions_changed)

    @property
    def summary(self) -> str:
        counts = {name: len(getattr(self, name)) for name in ("added", "changed", "unchanged", "retired")}
        return msg("Clauses: {added} added, {changed} changed, {unchanged} unchanged, {retired} retired.", **counts)


def get_policy(connection: Connection, actor: Actor, project: str) -> PolicyDocument:
    """Return the instructions and the clauses in effect."""
    return read_policy(connection, load_project(connection, actor, project, Permission.ENTER))


def list_retired_clauses(connection: Connection, actor: Actor, project: str) -> list[Clause]:
    """Return the last version of each retired clause."""
    loaded_project = load_project(connection, actor, project, Permission.ENTER)
    return [_to_clause(row) for row in _read_current_rows(connection, loaded_project).values() if row.retired]


def list_clause_versions(connection: Connection, actor: Actor, project: str, code: str) -> list[ClauseVersion]:
    """Return every version of the clause `code`, newest first."""
    loaded_project = load_project(connection, actor, project, Permission.ENTER)
    rows = connection.execute(
        select(clauses, users.c.name)
        .outerjoin(users)
        .where(
            clauses.c.project_id == loaded_project.id,
            clauses.c.code == require_clause(connection, loaded_project, code).code,
        )
        .order_by(clauses.c.version.desc())
    )
    return [ClauseVersion(_to_clause(row), row.policy_version, row.retired, row.created_at, row.name) for row in rows]


def write_clause(
    connection: Connection,
    actor: Actor,
    project: str,
    code: str,
    *,
    title: str | None = None,
    text: str | None = None,
    examples: Sequence[str] | None = None,
    replaces: int | None = None,
) -> Clause:
    """Add a clause, or a new version of one. A field that is None keeps its value.

    `replaces` is the version that was edited, or 0 for a new clause. If a later one exists, a conflict is raised.
    """
    loaded_project = _load_project_for_editing(connection, actor, project)
    current_rows = _read_current_rows(connection, loaded_project)
    reject_file_name(text, field="text")
    last_row = current_rows.get(normalize_text(code))
    old_clause = Clause(code, "", "") if last_row is None else _to_clause(last_row)
    fields: dict[str, Any] = {"title": title, "text": text, "examples": examples}
    clause = validate_clause(
        replace(old_clause, **{name: value for name, value in fields.items() if value is not None})
    )
    if last_row is not None and _is_unchanged(last_row, clause):
        return _to_clause(last_row)
    if last_row is not None and replaces == 0:
        raise ConflictError(
            msg("There is already a clause {code}. Edit it, or choose another code.", code=last_row.code)
        )
    if last_row is not None:
        check_clause_version(last_row, replaces)
    _check_clause_count(len(current_rows) + (last_row is None))
    check_holdout_not_quoted(connection, loaded_project, _list_documents(clause))
    position = len(current_rows) if last_row is None else last_row.position
    return _insert_clause_version(
        connection, actor, increment_policy_version(connection, loaded_project), clause, last_row, position
    )


def retire_clause(connection: Connection, actor: Actor, project: str, code: str, *, version: int | None = None) -> None:
    """Retire a clause. Existing citations are kept, and writing the clause again reactivates it.

    If `version` is given and is not the clause's newest version, a conflict is raised.
    """
    loaded_project = _load_project_for_editing(connection, actor, project)
    last_row = require_clause(connection, loaded_project, code)
    if not last_row.retired:
        check_clause_version(last_row, version)
        _insert_clause_version(
            connection,
            actor,
            increment_policy_version(connection, loaded_project),
            _to_clause(last_row),
            last_row,
            last_row.position,
            retired=True,
        )


def write_instructions(connection: Connection, actor: Actor, project: str, text: str) -> None:
    """Set the instructions that are shown above the clauses."""
    loaded_project = _load_project_for_editing(connection, actor, project)
    text = validate_markdown(text, field="text")
    reject_file_name(text, field="text")
    if text != _read_instructions(connection, loaded_project):
        check_holdout_not_quoted(connection, loaded_project, [("text", text)])
        _store_instructions(connection, actor, increment_policy_version(connection, loaded_project), text)


def import_policy(
    connection: Connection,
    actor: Actor,
    project: str,
    policy: PolicyDocument,
    *,
    retire_missing: bool,
    dry_run: bool,
    replaces: int | None = None,
) -> PolicyImport:
    """Import the validated clauses of `policy`, in its order, as one new version of the project's policy.

    If `replaces` is given and is not the policy's current version, a conflict is raised.
    """
    loaded_project = _load_project_for_editing(connection, actor, project)
    if replaces not in (None, loaded_project.policy_version):
        raise ConflictError(
            msg("The policy has changed since you checked this file, so nothing was stored. Check it again.")
        )
    current_rows = _read_current_rows(connection, loaded_project)
    new_clauses = {normalize_text(clause.code): clause for clause in policy.clauses}
    _check_clause_count(len(new_clauses.keys() | current_rows.keys()))
    unchanged_keys = {
        key for key in new_clauses.keys() & current_rows.keys() if _is_unchanged(current_rows[key], new_clauses[key])
    }
    missing_codes = tuple(row.code for key, row in current_rows.items() if key not in new_clauses and not row.retired)
    outcome = PolicyImport(
        added=tuple(clause.code for key, clause in new_clauses.items() if key not in current_rows),
        changed=tuple(
            current_rows[key].code for key in new_clauses if key in current_rows and key not in unchanged_keys
        ),
        unchanged=tuple(current_rows[key].code for key in new_clauses if key in unchanged_keys),
        retired=missing_codes if retire_missing else (),
        kept=() if retire_missing else missing_codes,
        instructions_changed=policy.instructions not in ("", _read_instructions(connection, loaded_project)),
    )
    documents = [
        document for key in new_clauses if key not in unchanged_keys for document in _list_documents(new_clauses[key])
    ]
    if outcome.instructions_changed:
        documents.append(("text", policy.instructions))
    check_holdout_not_quoted(connection, loaded_project, documents)
    if dry_run:
        return outcome
    if outcome.changes:
        loaded_project = increment_policy_version(connection, loaded_project)
    if outcome.instructions_changed:
        _store_instructions(connection, actor, loaded_project, policy.instructions)
    # A file with only some of the clauses does not define their order relative to the others.
    for position, key in enumerate(
        {**current_rows, **new_clauses} if outcome.kept else {**new_clauses, **current_rows}
    ):
        last_row = current_rows.get(key)
        if key in new_clauses and key not in unchanged_keys:
            _insert_clause_version(connection, actor, loaded_project, new_clauses[key], last_row, position)
        elif last_row is not None and last_row.code in outcome.retired:
            _insert_clause_version(
                connection, actor, loaded_project, _to_clause(last_row), last_row, position, retired=True
            )
        elif last_row is not None and last_row.position != position:
            connection.execute(update(clauses).where(clauses.c.id == last_row.id).values(position=position))
    return outcome


def read_policy(connection: Connection, project: Project) -> PolicyDocument:
    """Return the instructions and the clauses in effect, without checking a permission."""
    in_effect = tuple(_to_clause(row) for row in _read_current_rows(connection, project).values() if not row.retired)
    return PolicyDocument(_read_instructions(connection, project), in_effect, project.policy_version)


def require_clause(connection: Connection, project: Project, code: str) -> AnyRow:
    """Return the row of a clause's newest version, retired or not. Raise an error if there is no such clause."""
    row = _read_current_rows(connection, project).get(normalize_text(code))
    if row is None:
        raise NotFoundError(msg("The policy has no clause {code!r}.", code=code[:100]), field="code")
    return row


def increment_policy_version(connection: Connection, project: Project) -> Project:
    """Increment the policy's version, and return `project` with the new one."""
    version = project.policy_version + 1
    connection.execute(update(projects).where(projects.c.id == project.id).values(policy_version=version))
    return replace(project, policy_version=version)


def _load_project_for_editing(connection: Connection, actor: Actor, project_name: str) -> Project:
    return load_project(connection, actor, project_name, Permission.DECIDE)


def _read_current_rows(connection: Connection, project: Project) -> dict[str, AnyRow]:
    """Return the newest row of each clause by normalized code, in display order."""
    query = select(clauses).where(clauses.c.project_id == project.id, clauses.c.current)
    return {
        normalize_text(row.code): row for row in connection.execute(query.order_by(clauses.c.position, clauses.c.id))
    }


def _read_instructions(connection: Connection, project: Project) -> str:
    query = select(instructions.c.text).where(instructions.c.project_id == project.id)
    return connection.scalar(query.order_by(instructions.c.policy_version.desc()).limit(1)) or ""


def _to_clause(row: AnyRow) -> Clause:
    return Clause(row.code, row.title, row.text, tuple(row.examples), row.version)


def _is_unchanged(row: AnyRow, clause: Clause) -> bool:
    return not row.retired and clause.has_same_content(_to_clause(row))


def _check_clause_count(count: int) -> None:
    if count > limits.CLAUSES:
        raise InvalidInputError(
            msg("A policy must have at most {limit:,} clauses; got {count:,}.", count=count, limit=limits.CLAUSES)
        )


def _list_documents(clause: Clause) -> list[tuple[str, str]]:
    """Return the field name and text of each part of `clause`."""
    return [("title", clause.title), ("text", clause.text), *(("examples", example) for example in clause.examples)]


def _insert_clause_version(
    connection: Connection,
    actor: Actor,
    project: Project,
    clause: Clause,
    last_row: AnyRow | None,
    position: int,
    retired: bool = False,
) -> Clause:
    """Insert `clause` as the version after `last_row`, or as a new clause if that is None, and log the change."""
    event = make_event(EventCode.CLAUSE_ADDED, code=clause.code)
    if last_row is not None:
        clause = replace(clause, code=last_row.code, version=last_row.version + 1)
        connection.execute(update(clauses).where(clauses.c.id == last_row.id).values(current=False))
        event = make_event(EventCode.CLAUSE_CHANGED, code=last_row.code)
    row = {"project_id": project.id, "policy_version": project.policy_version, "user_id": actor.user_id}
    connection.execute(insert(clauses), {**vars(clause), **row, "position": position, "retired": retired})
    record_event(
        connection,
        actor,
        project,
        make_event(EventCode.CLAUSE_RETIRED, code=clause.code) if retired else event,
    )
    return clause


def _store_instructions(connection: Connection, actor: Actor, project: Project, text: str) -> None:
    connection.execute(
        insert(instructions), {"project_id": project.id, "policy_version": project.policy_version, "text": text}
    )
    record_event(connection, actor, project, make_event(EventCode.INSTRUCTIONS_CHANGED))


@dataclass(frozen=True)
class ClauseDiff:
    code: str
    before: DiffSegments
    after: DiffSegments
    was_retired: bool


@dataclass(frozen=True)
class PolicyPreview:
    """The changes that importing a policy file would make."""

    outcome: PolicyImport
    version: int  # the policy version that the file was compared with
    added: tuple[Clause, ...]
    changed: tuple[ClauseDiff, ...]
    retired: tuple[Clause, ...]
    instructions: tuple[DiffSegments, DiffSegments] | None


def preview_import(
    connection: Connection, actor: Actor, project: str, policy: PolicyDocument, *, retire_missing: bool
) -> PolicyPreview:
    """Return what importing `policy` would change, clause by clause."""
    outcome = import_policy(connection, actor, project, policy, retire_missing=retire_missing, dry_run=True)
    current_policy, retired = get_policy(connection, actor, project), list_retired_clauses(connection, actor, project)
    old_clauses = {clause.code: clause for clause in (*current_policy.clauses, *retired)}
    new_clauses = {normalize_text(clause.code): clause for clause in policy.clauses}
    retired_codes = {clause.code for clause in retired}
    return PolicyPreview(
        outcome,
        current_policy.version,
        added=tuple(new_clauses[normalize_text(code)] for code in outcome.added),
        changed=tuple(
            ClauseDiff(
                code,
                *diff_texts(_format_clause(old_clauses[code]), _format_clause(new_clauses[normalize_text(code)])),
                code in retired_codes,
            )
            for code in outcome.changed
        ),
        retired=tuple(old_clauses[code] for code in outcome.retired),
        instructions=diff_texts(current_policy.instructions, policy.instructions)
        if outcome.instructions_changed
        else None,
    )


def _format_clause(clause: Clause) -> str:
    return "\n".join(filter(None, (clause.title, clause.text, *(f"- {example}" for example in clause.examples))))
