"""Preview, start and resume LLM tasks. Modules that need numpy or the LLM client are imported on first use."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from goldset.db.connection import Database
from goldset.domain.arguments import validate_options
from goldset.domain.replies import Reply
from goldset.domain.reporting import Progress, ignore_progress
from goldset.domain.text import reject_file_name
from goldset.errors import ConflictError, InvalidInputError, NotFoundError
from goldset.i18n import msg
from goldset.predictors.calls import LlmCall, compute_digest
from goldset.predictors.endpoint import Endpoint, EndpointOptions
from goldset.serialization import encode_json_line
from goldset.services.access import Actor, require_operator
from goldset.services.llm_tasks import repository
from goldset.services.llm_tasks.repository import LlmTaskKind
from goldset.services.releases.versions import load_release_gold
lazy from goldset.judging.audit import audit_verdicts, select_labeled_items
lazy from goldset.judging.requests import create_request_builder
lazy from goldset.judging.runner import ModelRunner, iter_run_records
lazy from goldset.judging.verdict_files import read_verdicts
lazy from goldset.services.llm_tasks.handlers import LlmTaskContext, create_handler
lazy from goldset.tabular.reader import read_table
lazy from goldset.tabular.sources import read_text_argument

if TYPE_CHECKING:
    from goldset.judging.report import JudgeAudit
    from goldset.judging.runner import CallPreview
    from goldset.services.llm_tasks.handlers import GenerationResult
    from goldset.tabular.reader import Source


def generate_silver_batch(
    database: Database,
    actor: Actor,
    /,
    project: str,
    *,
    label: bool = False,
    count: int | None = None,
    categories: Sequence[str] = (),
    clauses: Sequence[str] = (),
    languages: Sequence[str] = (),
    use_gold: bool = False,
    rubric: str | PathLike[str] | None = None,
    dry_run: bool = False,
    max_calls: int | None = None,
    progress: Progress = ignore_progress,
    **endpoint: Unpack[EndpointOptions],
) -> GenerationResult | CallPreview:
    """Generate items for the project's gaps or, with `label`, pre-label its items, and store a silver batch.

    `endpoint` is `base_url`, `model` and the other endpoint options of `goldset.judge_run`. `rubric` is a file's path
    or the text itself. If a call fails, no batch is stored and `failures` gives the reasons. After a failure or a
    crash, call it again with the same arguments to resume.
    """
    targets = {"categories": list(categories), "clauses": list(clauses), "languages": list(languages)}
    if label and (use_gold or any(targets.values())):
        raise InvalidInputError(
            msg("Categories, clauses, languages and gold examples apply only to drafting, not to pre-labelling."),
            field="label",
        )
    require_operator(actor)  # before `rubric` is read from the disk
    options: dict[str, Any] = {"count": count, "rubric": read_text_argument(rubric)}
    if not label:
        options |= {**targets, "use_gold": use_gold}
    kind, settings = LlmTaskKind.LABEL if label else LlmTaskKind.DRAFT, Endpoint(**endpoint)
    if dry_run:
        return preview_task(database, actor, project, kind, settings, options, max_calls=max_calls)
    task_id = start_task(database, actor, project, kind, settings, options, max_calls=max_calls)
    result = run_task(database, actor, project, task_id, settings, max_calls=max_calls, progress=progress)
    outcome: GenerationResult = result["outcome"]
    return outcome


def preview_task(
    database: Database,
    actor: Actor,
    project: str,
    kind: LlmTaskKind,
    endpoint: str | Endpoint,
    options: Mapping[str, Any],
    *,
    max_calls: int | None = None,
) -> CallPreview:
    """Return the prompt and the number of calls that a task would send to the named `endpoint`."""
    context = LlmTaskContext(database, actor, project, kind)
    return _plan_task(context, _resolve_endpoint(context, endpoint), options, max_calls)[0]


def start_task(
    database: Database,
    actor: Actor,
    project: str,
    kind: LlmTaskKind,
    endpoint: str | Endpoint,
    options: Mapping[str, Any],
    *,
    max_calls: int | None = None,
) -> int:
    """Validate and store a task without sending any call, and return its id for `work`."""
    context = LlmTaskContext(database, actor, project, kind)
    settings = _resolve_endpoint(context, endpoint)
    settings.read_api_key()  # a missing key fails now, before the task is stored
    preview, plan = _plan_task(context, settings, options, max_calls)
    endpoint_name = endpoint if isinstance(endpoint, str) else None
    with database.write() as connection:
        return repository.create_task(
            connection, actor, project, kind, endpoint_name, settings, options, plan, _compute_fingerprint(preview)
        )


def run_task(
    database: Database,
    actor: Actor,
    project: str,
    id: int,
    endpoint: Endpoint | None = None,
    *,
    max_calls: int | None = None,
    job: int | None = None,
    progress: Progress = ignore_progress,
) -> Mapping[str, Any]:
    """Send the task's calls that have no reply yet, then store and return its result."""
    with database.write() as connection:
        task = repository.claim_task(connection, actor, project, id, job)
        previous_call_count = repository.count_replies(connection, task, job)
    if task.is_finished:
        return dict(task.result)

    def store_reply(call: LlmCall, reply: Reply) -> None:
        with database.write() as connection:
            repository.save_reply(connection, task, job, call, reply)

    context = LlmTaskContext(database, actor, project, task.kind)
    settings = _resolve_endpoint(context, endpoint or task.endpoint or task.settings)
    with database.read() as connection:
        runner = ModelRunner(settings, repository.load_replies(connection, task), store_reply, max_calls)
    runner.call_count = previous_call_count
    handler = create_handler(context, task.options, task.plan)
    if _compute_fingerprint(handler.preview_calls(runner)) != task.fingerprint:
        raise ConflictError(
            msg("The prompt or the endpoint's model has changed since this task started. Start a new task.")
        )
    result = handler.execute_task(runner, progress)
    with database.write() as connection:
        repository.store_result(connection, task, result)
    return result


def iter_run_file(database: Database, actor: Actor, project: str, id: int) -> Iterator[bytes]:
    """Yield a judge run's JSON lines, with every raw reply, as `goldset judge run` writes them."""
    with database.read() as connection:
        task = repository.get_task(connection, actor, project, id)
        if task.kind is not LlmTaskKind.RUN:
            raise NotFoundError(msg("Task {id} is not a judge run, so it has no run file.", id=id))
        replies = repository.load_replies(connection, task)
    options = dict(task.options)
    gold = load_release_gold(database, actor, project, options.pop("version"))
    builder = create_request_builder(gold, with_clauses="with_clauses" in task.plan, **options)
    return map(encode_json_line, iter_run_records(builder, task.settings, replies))


class VerdictAuditOptions(TypedDict, total=False):
    """The options of `goldset.judge_audit` that apply to a stored release."""

    model: str | None
    swapped_names: str | None


def audit_release_verdicts(
    database: Database,
    actor: Actor,
    /,
    project: str,
    version: str,
    verdicts: Source,
    **options: Unpack[VerdictAuditOptions],
) -> JudgeAudit:
    """Audit saved verdicts against a release's public split. `options` are `model` and `swapped_names`."""
    gold = select_labeled_items(load_release_gold(database, actor, project, version), include_holdout=False)
    options = validate_options(VerdictAuditOptions, options)
    aligned_verdicts = read_verdicts(read_table(verdicts), gold, model=options.get("model"))
    return audit_verdicts(gold, aligned_verdicts, swapped_names=options.get("swapped_names"))


def _plan_task(
    context: LlmTaskContext, endpoint: Endpoint, options: Mapping[str, Any], max_calls: int | None
) -> tuple[CallPreview, Mapping[str, Any]]:
    """Return a new task's preview, and the plan to store with it."""
    reject_file_name(options.get("rubric"), field="rubric")
    handler = create_handler(context, options, None)
    return handler.preview_calls(ModelRunner(endpoint, {}, max_calls=max_calls)), handler.plan


def _resolve_endpoint(context: LlmTaskContext, endpoint: str | Endpoint) -> Endpoint:
    """Return the settings of `endpoint`. Users other than the operator can only name a registered one."""
    with context.open_read_transaction() as (connection, project):
        settings = repository.find_endpoint(connection, endpoint).endpoint if isinstance(endpoint, str) else endpoint
    if context.kind is not LlmTaskKind.RUN:
        project.require_not_archived()
    if isinstance(endpoint, str):
        settings.check_key_destination()
    else:
        require_operator(context.actor)
    return settings


def _compute_fingerprint(preview: CallPreview) -> str:
    """Return a hash of the model and the prompt, which must not change while a task is unfinished."""
    return compute_digest(preview.model, preview.prompt_hash)
