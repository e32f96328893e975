"""Project creation, and changes to a project's labels, quorum and settings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, insert, select, update

from goldset.db.connection import lock_server
from goldset.db.tables.projects import projects
from goldset.domain import limits
from goldset.domain.enums import Role, State, TaskKind
from goldset.domain.field_requests import format_fields, parse_named_fields
from goldset.domain.fields import FieldSpec, serialize_field_specs
from goldset.domain.labels import LabelSet, get_default_positive, make_labels
from goldset.domain.permissions import Permission
from goldset.domain.project_settings import ProjectSettings
from goldset.domain.task_types import get_task_type
from goldset.domain.text import normalize_text, split_list, validate_slug
from goldset.errors import ConflictError, InvalidInputError
from goldset.i18n import msg
from goldset.services.access import Actor, Project, load_project, require_admin
from goldset.services.event_codes import EventCode, EventData, make_event
from goldset.services.events import record_event
from goldset.services.item_state import compute_item_states, get_item_id_range, recompute_item_states
from goldset.services.member_rows import insert_member
lazy from goldset.scoring.gates import validate_acceptance_gates

# The values that differ from the defaults of `ProjectSettings`, which apply to migrated projects.
_NEW_PROJECT_SETTINGS = {"needs_same_clauses": True}


@dataclass(frozen=True)
class RuleChangePreview:
    """The number of items in each state, before and after a change."""

    before: Mapping[State, int]
    after: Mapping[State, int]
    moved: int


def create_project(
    connection: Connection,
    actor: Actor,
    name: str,
    *,
    kind: str = TaskKind.REVIEW,
    labels: Sequence[str] | None = None,
    positive: Sequence[str] | None = None,
    quorum: int = 2,
    fields: str | Sequence[str] | None = None,
) -> Project:
    """Create a project that the actor owns. In a review, `positive` defaults to `NG` if that is a label.

    `fields` lists the items' named fields, each as `NAME` or `NAME:TYPE`. An omitted type is inferred on import.
    """
    require_admin(actor)
    name, task_kind = validate_slug(name, field="name"), TaskKind.parse(kind, field="kind")
    row = {
        "kind": task_kind,
        "labels": _serialize_labels(make_labels(task_kind, labels, positive)),
        "quorum": _validate_quorum(quorum),
    }
    row["is_positive_explicit"] = positive is not None
    entries = split_list(fields) if isinstance(fields, str) else fields or ()
    row["fields"] = _serialize_named_fields(parse_named_fields(entries, task_kind))
    lock_server(connection)
    if connection.scalar(select(projects.c.id).where(projects.c.name_key == normalize_text(name))):
        raise ConflictError(msg("There is already a project named {name!r}.", name=name), field="name")
    connection.execute(
        insert(projects).values(name=name, name_key=normalize_text(name), settings=_NEW_PROJECT_SETTINGS, **row)
    )
    project = load_project(connection, actor, name, Permission.MANAGE)
    if actor.user_id is not None:
        insert_member(connection, project, user_id=actor.user_id, role=Role.OWNER)
    record_event(connection, actor, project, make_event(EventCode.PROJECT_CREATED))
    return get_project(connection, actor, name)


def get_project(connection: Connection, actor: Actor, project: str) -> Project:
    """Return the project's kind, labels, rules and settings."""
    return load_project(connection, actor, project, Permission.ENTER)


def preview_rules(
    connection: Connection,
    actor: Actor,
    project: str,
    *,
    quorum: int | None = None,
    positive: Sequence[str] | None = None,
    needs_same_clauses: bool | None = None,
) -> RuleChangePreview:
    """Return the item counts by state that `change_rules` would produce, without storing anything."""
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    updated_project = _apply_rules(loaded_project, quorum, positive, needs_same_clauses)
    transition_counts = Counter[tuple[State, State]]()
    for recomputed, item_ids in compute_item_states(connection, updated_project, get_item_id_range(updated_project)):
        transition_counts[recomputed.stored_state.state, recomputed.new_state.state] += len(item_ids)
    return RuleChangePreview(
        before={state: sum(count for (old, _), count in transition_counts.items() if old == state) for state in State},
        after={state: sum(count for (_, new), count in transition_counts.items() if new == state) for state in State},
        moved=sum(count for (old, new), count in transition_counts.items() if old != new),
    )


def change_rules(
    connection: Connection,
    actor: Actor,
    project: str,
    *,
    quorum: int | None = None,
    positive: Sequence[str] | None = None,
    needs_same_clauses: bool | None = None,
) -> Project:
    """Change the rules that make an item gold, and recompute every item's state. No annotation is deleted.

    They are the `quorum`, the `positive` labels, and whether positive annotations must cite the same clauses.
    """
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    updated_project = _apply_rules(loaded_project, quorum, positive, needs_same_clauses)
    if updated_project.quorum != loaded_project.quorum:
        event = make_event(EventCode.PROJECT_QUORUM_CHANGED, old=loaded_project.quorum, new=updated_project.quorum)
        _update_project(connection, actor, loaded_project, event, quorum=updated_project.quorum)
    if (updated_project.labels, updated_project.needs_positive_choice) != (
        loaded_project.labels,
        loaded_project.needs_positive_choice,
    ):
        event = make_event(
            EventCode.PROJECT_POSITIVE_LABELS_CHANGED, labels=", ".join(updated_project.labels.positive) or "-"
        )
        _update_project(
            connection,
            actor,
            loaded_project,
            event,
            labels=_serialize_labels(updated_project.labels),
            is_positive_explicit=True,
        )
    _store_settings(connection, actor, loaded_project, updated_project.settings)
    _recompute_if_rules_changed(connection, loaded_project, updated_project)
    return updated_project


def rename_label(connection: Connection, actor: Actor, project: str, old: str, new: str) -> Project:
    """Rename the label `old` to `new` in every annotation and decision. Existing releases keep the old name."""
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    label_code, names = loaded_project.labels.get_code(old, field="old"), list(loaded_project.labels.names)
    names[label_code] = new
    labels = make_labels(
        loaded_project.kind, names, [names[positive_code] for positive_code in loaded_project.labels.positive_codes]
    )
    _check_scale_unchanged(loaded_project, labels, field="new")
    if labels != loaded_project.labels:
        event = make_event(
            EventCode.LABEL_RENAMED, old=loaded_project.labels.names[label_code], new=labels.names[label_code]
        )
        _update_project(connection, actor, loaded_project, event, labels=_serialize_labels(labels))
    return _apply_default_positive(connection, actor, loaded_project, labels)


def add_label(connection: Connection, actor: Actor, project: str, name: str) -> Project:
    """Append the label `name` to the project's labels."""
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    labels = make_labels(loaded_project.kind, [*loaded_project.labels.names, name], loaded_project.labels.positive)
    _check_scale_unchanged(loaded_project, labels, field="name")
    _update_project(
        connection,
        actor,
        loaded_project,
        make_event(EventCode.LABEL_ADDED, name=labels.names[-1]),
        labels=_serialize_labels(labels),
    )
    return _apply_default_positive(connection, actor, loaded_project, labels)


def change_settings(connection: Connection, actor: Actor, /, project: str, **changes: Any) -> Project:
    """Update the `ProjectSettings` fields that are named in `changes`."""
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    settings = loaded_project.settings.apply_changes(changes)
    if settings.acceptance_gates != loaded_project.settings.acceptance_gates:
        validate_acceptance_gates(settings.acceptance_gates, loaded_project.labels.names)
    updated_project = replace(loaded_project, settings=settings)
    _store_settings(connection, actor, loaded_project, settings)
    _recompute_if_rules_changed(connection, loaded_project, updated_project)
    return updated_project


def set_named_fields(connection: Connection, actor: Actor, project: Project, fields: Sequence[FieldSpec]) -> None:
    """Store the project's named `fields`. The caller must have checked that its items can be read with them."""
    if tuple(fields) != project.named_fields:
        names = format_fields(get_task_type(project.kind).resolve_fields(tuple(fields)))
        event = make_event(EventCode.PROJECT_FIELDS_CHANGED, names=names)
        _update_project(connection, actor, project, event, fields=_serialize_named_fields(fields))


def archive_project(connection: Connection, actor: Actor, project: str, *, archived: bool = True) -> Project:
    """Archive the project, or with `archived=False` restore it.

    Archiving blocks annotation, imports, decisions and releases. Reading, exporting and scoring still work.
    """
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    if archived != loaded_project.archived:
        event = make_event(EventCode.PROJECT_ARCHIVED) if archived else make_event(EventCode.PROJECT_UNARCHIVED)
        _update_project(connection, actor, loaded_project, event, archived=archived)
    return replace(loaded_project, archived=archived)


def _apply_default_positive(connection: Connection, actor: Actor, project: Project, new_labels: LabelSet) -> Project:
    """Make `NG` positive if `new_labels` introduces it and the user has not chosen the positive labels."""
    positive = get_default_positive(new_labels.names)
    if project.needs_positive_choice and positive and not get_default_positive(project.labels.names):
        return change_rules(connection, actor, project.name, positive=positive)
    return replace(project, labels=new_labels)


def _check_scale_unchanged(project: Project, new_labels: LabelSet, *, field: str) -> None:
    """Raise `InvalidInputError` if `new_labels` would change the numeric values of an ordered scale.

    Labels have their numeric values only while all are numbers, so one renamed label could regrade every item.
    """
    if not get_task_type(project.kind).is_ordered:
        return
    shifts = {
        new_value - old_value for old_value, new_value in zip(project.labels.values, new_labels.values, strict=False)
    }
    # Rating errors are invariant to a shift of the scale. Relevance grades are not, because 0 means irrelevant.
    is_scale_preserved = shifts == {0} or (len(shifts) == 1 and get_task_type(project.kind).is_regression)
    adds_text_label = (
        len(new_labels.names) > len(project.labels.names) and project.labels.is_numeric and not new_labels.is_numeric
    )
    if adds_text_label or not is_scale_preserved:
        raise InvalidInputError(
            msg(
                "The labels {labels} would change the scale of existing annotations. Edit the "
                "label's description instead.",
                labels=", ".join(new_labels.names),
            ),
            field=field,
        )


def _store_settings(connection: Connection, actor: Actor, project: Project, settings: ProjectSettings) -> None:
    """Store `settings` and log their changed names, if they differ from those of `project`."""
    if changed_names := [name for name, value in vars(settings).items() if value != getattr(project.settings, name)]:
        event = make_event(EventCode.PROJECT_SETTINGS_CHANGED, names=", ".join(changed_names))
        _update_project(connection, actor, project, event, settings=vars(settings))


def _recompute_if_rules_changed(connection: Connection, old_project: Project, new_project: Project) -> None:
    old_rules, new_rules = (
        (project.quorum, project.labels, project.settings.needs_same_clauses) for project in (old_project, new_project)
    )
    if new_rules != old_rules:
        recompute_item_states(connection, new_project, get_item_id_range(new_project))


def _apply_rules(
    project: Project, quorum: int | None, positive: Sequence[str] | None, needs_same_clauses: bool | None
) -> Project:
    """Return a copy of `project` with the validated rules. None keeps a value."""
    if needs_same_clauses is not None:
        project = replace(project, settings=replace(project.settings, needs_same_clauses=needs_same_clauses))
    if positive is not None:
        labels = make_labels(project.kind, project.labels.names, positive)
        project = replace(project, labels=labels, needs_positive_choice=False)
    return project if quorum is None else replace(project, quorum=_validate_quorum(quorum))


def _validate_quorum(quorum: int) -> int:
    if not 1 <= quorum <= limits.QUORUM:
        raise InvalidInputError(
            msg("quorum must be between 1 and {limit}; got {value}.", limit=limits.QUORUM, value=quorum), field="quorum"
        )
    return quorum


def _serialize_labels(labels: LabelSet) -> dict[str, Sequence[str]]:
    return {"names": labels.names, "positive": labels.positive}


def _serialize_named_fields(fields: Sequence[FieldSpec]) -> Any:
    """Return the value of `projects.fields`: None for a preset. Unlike a manifest, it marks provisional types."""
    entries = zip(fields, serialize_field_specs(fields), strict=True)
    return [entry | ({"is_provisional": True} if field.is_provisional else {}) for field, entry in entries] or None


def _update_project(connection: Connection, actor: Actor, project: Project, event: EventData, **values: Any) -> None:
    """Set columns of the project's row, and log the change."""
    connection.execute(update(projects).where(projects.c.id == project.id).values(**values))
    record_event(connection, actor, project, event)
