"""Storage of LLM tasks and endpoints.

A task's replies are saved as they arrive, so that it can be resumed. Only an admin can add an endpoint.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Unpack

from sqlalchemy import Connection, and_, delete, func, insert, select, update

from goldset.db.connection import AnyRow, lock_server
from goldset.db.tables.accounts import users
from goldset.db.tables.jobs import endpoints, jobs, model_replies, model_tasks
from goldset.domain.enums import JobState, LabeledEnum
from goldset.domain.permissions import Permission
from goldset.domain.replies import Reply, ReplyStatus
from goldset.domain.text import make_lookup_key, normalize_text, validate_name
from goldset.errors import ConflictError, NotFoundError
from goldset.i18n import msg
from goldset.predictors.calls import LlmCall
from goldset.predictors.endpoint import Endpoint, EndpointOptions
from goldset.serialization import decode_outcome, deserialize, encode_outcome, get_field_values, serialize
from goldset.services.access import Actor, Project, load_project, require_admin
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.paging import Page, clip_id, read_page

JOB_KIND = "judges.work"


class LlmTaskKind(LabeledEnum):
    RUN = "run", msg("Judging a release")
    DRAFT = "draft", msg("Drafting items")
    LABEL = "label", msg("Pre-labelling")

    @property
    def permission(self) -> Permission:
        """The required permission. Generation uses counts that include the holdout, and may send gold items."""
        return Permission.SCORE if self is LlmTaskKind.RUN else Permission.DECIDE


@dataclass(frozen=True)
class LlmTask:
    """A judge run, item generation or pre-labelling that can be resumed."""

    id: int
    kind: LlmTaskKind
    endpoint: str | None
    settings: Endpoint = field(repr=False)
    options: Mapping[str, Any] = field(repr=False)
    plan: Mapping[str, Any] = field(repr=False)
    fingerprint: str
    job: int | None  # the id of the job that is running the task
    is_mine: bool  # True if the actor enqueued that job
    result: Any = field(repr=False)
    by: str | None
    created_at: datetime

    @property
    def is_finished(self) -> bool:
        return self.result is not None and self.result["finished"]


_ACTIVE_JOB_CONDITION = and_(
    jobs.c.id == model_tasks.c.job_id, jobs.c.kind == JOB_KIND, jobs.c.state.in_([JobState.WAITING, JobState.RUNNING])
)
_TASK_QUERY = (
    select(model_tasks, users.c.name.label("by"), jobs.c.id.label("job"), jobs.c.user_id.label("job_user_id"))
    .outerjoin(users, users.c.id == model_tasks.c.user_id)
    .outerjoin(jobs, _ACTIVE_JOB_CONDITION)
)


def create_task(
    connection: Connection,
    actor: Actor,
    project: str,
    kind: LlmTaskKind,
    endpoint_name: str | None,
    endpoint: Endpoint,
    options: Mapping[str, Any],
    plan: Mapping[str, Any],
    fingerprint: str,
) -> int:
    """Insert a task and return its id.

    If `endpoint_name` is None, as from the CLI, an identical unfinished task is resumed instead.
    """
    loaded_project = load_project(connection, actor, project, kind.permission)
    row: dict[str, Any] = {
        "project_id": loaded_project.id,
        "user_id": actor.user_id,
        "kind": kind.value,
        "endpoint": endpoint_name,
    }
    row |= {"fingerprint": fingerprint, "options": dict(options)}
    if endpoint_name is None:
        conditions = (model_tasks.c[column] == value for column, value in row.items())
        for task_id, result in connection.execute(select(*model_tasks.c["id", "result"]).where(*conditions)).all():
            if result is None or not decode_outcome(result)["finished"]:
                return int(task_id)
    event = make_event(EventCode.LLM_TASK_STARTED, task=kind, model=endpoint.model, host=endpoint.host)
    record_event(connection, actor, loaded_project, event)
    statement = (
        insert(model_tasks).values(**row, plan=dict(plan), settings=serialize(endpoint)).returning(model_tasks.c.id)
    )
    return int(connection.execute(statement).scalar_one())


def get_task(connection: Connection, actor: Actor, project: str, id: int) -> LlmTask:
    """Return an LLM task, with its result if it has one."""
    loaded_project = load_project(connection, actor, project, Permission.SCORE)
    row = connection.execute(
        _TASK_QUERY.where(*_build_visible_tasks_filter(loaded_project), model_tasks.c.id == clip_id(id))
    ).first()
    if row is None:
        raise NotFoundError(msg("There is no task with the id {id}.", id=clip_id(id)))
    return _to_task(actor, row)


def list_tasks(connection: Connection, actor: Actor, project: str, *, after: int | None = None) -> Page[LlmTask]:
    """Return a page of the project's LLM tasks, newest first."""
    query = _TASK_QUERY.where(*_build_visible_tasks_filter(load_project(connection, actor, project, Permission.SCORE)))

    def build_tasks(rows: Sequence[AnyRow]) -> list[LlmTask]:
        return [_to_task(actor, row) for row in rows]

    return read_page(connection, query, model_tasks.c.id, build_tasks, after=after, newest_first=True)


def claim_task(connection: Connection, actor: Actor, project: str, task_id: int, job_id: int | None) -> LlmTask:
    """Assign the task to `job_id`. Only one job may hold a task, since each would pay for every call."""
    task = get_task(connection, actor, project, task_id)
    load_project(connection, actor, project, task.kind.permission)
    if task.job not in (None, job_id):
        raise ConflictError(msg("Task {id} is already running in another job.", id=task.id))
    connection.execute(update(model_tasks).where(model_tasks.c.id == task.id).values(job_id=job_id))
    return task


def store_result(connection: Connection, task: LlmTask, result: Mapping[str, Any]) -> None:
    """Store the task's result.

    A judge run retains its replies as its raw record. Other tasks' replies are deleted once they have been imported.
    """
    connection.execute(update(model_tasks).where(model_tasks.c.id == task.id).values(result=encode_outcome(result)))
    if task.kind is not LlmTaskKind.RUN and result["finished"]:
        connection.execute(delete(model_replies).where(model_replies.c.task_id == task.id))


def load_replies(connection: Connection, task: LlmTask) -> dict[str, Reply]:
    """Return the task's saved replies by call key."""
    columns = model_replies.c["key", "status", "raw", "latency_ms", "input_tokens", "output_tokens"]
    rows = connection.execute(select(*columns).where(model_replies.c.task_id == task.id))
    return {key: Reply(ReplyStatus(status), *rest) for key, status, *rest in rows}


def count_replies(connection: Connection, task: LlmTask, job_id: int | None) -> int:
    """Return the number of calls that `job_id` made before it was interrupted, which count towards `max_calls`."""
    query = select(func.count()).where(model_replies.c.task_id == task.id, model_replies.c.job_id == job_id)
    return 0 if job_id is None else connection.execute(query).scalar_one()


def save_reply(connection: Connection, task: LlmTask, job_id: int | None, call: LlmCall, reply: Reply) -> None:
    connection.execute(delete(model_replies).where(model_replies.c.task_id == task.id, model_replies.c.key == call.key))
    row = {**get_field_values(reply), "status": reply.status.value, "job_id": job_id}
    connection.execute(insert(model_replies), {"task_id": task.id, "key": call.key, "item": call.item_id, **row})


def _build_visible_tasks_filter(project: Project) -> list[Any]:
    kinds = [kind.value for kind in LlmTaskKind if project.has_permission(kind.permission)]
    return [model_tasks.c.project_id == project.id, model_tasks.c.kind.in_(kinds)]


def _to_task(actor: Actor, row: AnyRow) -> LlmTask:
    return LlmTask(
        id=row.id,
        kind=LlmTaskKind(row.kind),
        endpoint=row.endpoint,
        settings=deserialize(row.settings, Endpoint),
        options=row.options,
        plan=row.plan,
        fingerprint=row.fingerprint,
        job=row.job,
        is_mine=row.job is not None and row.job_user_id == actor.user_id,
        result=None if row.result is None else decode_outcome(row.result),
        by=row.by,
        created_at=row.created_at,
    )


@dataclass(frozen=True)
class NamedEndpoint:
    """An LLM endpoint that is registered under a name."""

    name: str
    endpoint: Endpoint


@dataclass(frozen=True)
class EndpointChoice:
    """The details of an endpoint that project members can see."""

    name: str
    model: str
    host: str


def add_endpoint(
    connection: Connection, actor: Actor, /, name: str, **settings: Unpack[EndpointOptions]
) -> NamedEndpoint:
    """Register an LLM endpoint that project members can select. Only an admin can.

    `settings` are `base_url`, `model`, and the other endpoint options of `goldset.judge_run`.
    """
    require_admin(actor)
    name, endpoint = validate_name(name, field="name"), Endpoint(**settings)
    endpoint.check_key_destination()
    lock_server(connection)
    if connection.scalar(select(endpoints.c.id).where(endpoints.c.name_key == normalize_text(name))):
        raise ConflictError(msg("There is already an endpoint named {name!r}.", name=name), field="name")
    connection.execute(
        insert(endpoints), {"name": name, "name_key": normalize_text(name), "settings": serialize(endpoint)}
    )
    record_event(connection, actor, None, make_event(EventCode.ENDPOINT_ADDED, name=name, host=endpoint.host))
    return NamedEndpoint(name, endpoint)


def remove_endpoint(connection: Connection, actor: Actor, name: str) -> None:
    """Remove a registered endpoint. Only an admin can."""
    require_admin(actor)
    named_endpoint = find_endpoint(connection, name)
    connection.execute(delete(endpoints).where(endpoints.c.name_key == normalize_text(named_endpoint.name)))
    record_event(connection, actor, None, make_event(EventCode.ENDPOINT_REMOVED, name=named_endpoint.name))


def list_endpoints(connection: Connection, actor: Actor) -> list[NamedEndpoint]:
    """Return the registered endpoints with their settings. Only an admin can."""
    require_admin(actor)
    return _load_endpoints(connection)


def list_endpoint_choices(connection: Connection, actor: Actor, project: str) -> list[EndpointChoice]:
    """Return the name, model and host of each endpoint that the project's members can select."""
    load_project(connection, actor, project, Permission.SCORE)
    return [
        EndpointChoice(entry.name, entry.endpoint.model, entry.endpoint.host) for entry in _load_endpoints(connection)
    ]


def find_endpoint(connection: Connection, name: str) -> NamedEndpoint:
    row = connection.execute(select(endpoints).where(endpoints.c.name_key == make_lookup_key(name))).first()
    if row is None:
        raise NotFoundError(msg("There is no endpoint named {name!r}.", name=name[:100]), field="endpoint")
    return NamedEndpoint(row.name, deserialize(row.settings, Endpoint))


def _load_endpoints(connection: Connection) -> list[NamedEndpoint]:
    entries = [
        NamedEndpoint(row.name, deserialize(row.settings, Endpoint)) for row in connection.execute(select(endpoints))
    ]
    return sorted(entries, key=lambda entry: normalize_text(entry.name))
