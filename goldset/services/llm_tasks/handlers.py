"""A handler for each kind of LLM task, which previews its calls and executes it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from sqlalchemy import Connection

from goldset.db.connection import Database
from goldset.domain.arguments import check_range
from goldset.domain.enums import Category, Split
from goldset.domain.replies import ReplyStatus
from goldset.domain.reporting import Progress
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.judging.audit import audit_verdicts, select_labeled_items
from goldset.judging.generation import GenerationSpec, ItemGenerator, remove_duplicate_items
from goldset.judging.requests import RequestBuilder, check_rubric, create_request_builder, select_split
from goldset.judging.runner import (
    CallFailure,
    CallPreview,
    ModelRunner,
    RunSummaryBuilder,
    group_failures,
    preview_calls,
    run_pending_calls,
)
from goldset.judging.verdict_files import read_verdicts
from goldset.predictors.calls import compute_digest
from goldset.predictors.endpoint import Endpoint
from goldset.serialization import encode_json, encode_json_line, get_field_values
from goldset.services.access import Actor, Project, load_project
from goldset.services.imports.entrypoints import import_items
from goldset.services.items.images import get_image
from goldset.services.llm_tasks import inputs
from goldset.services.llm_tasks.inputs import plan_generation
from goldset.services.llm_tasks.repository import LlmTaskKind
from goldset.services.planning import DRAFTED_FOR
from goldset.services.releases.repository import load_release
from goldset.services.releases.versions import load_release_gold
from goldset.services.runs.holdout import require_quota
from goldset.services.runs.scoring import add_run
from goldset.tabular.reader import read_table
from goldset.tabular.sources import Upload

_MAX_ITEM_COUNT = 1_000_000_000


@dataclass(frozen=True)
class GenerationResult:
    """The result of generating or pre-labelling items. `added` is the number of items in the silver batch.

    The counts from `refused` to `pending` are of calls when generating, and of items when pre-labelling.
    """

    model: str
    batch: int | None
    added: int
    categories: Mapping[str, int]
    duplicates: int
    refused: int
    cut_off: int
    unreadable: int
    errors: int
    pending: int
    cost: float | None
    failures: tuple[CallFailure, ...]  # if there are any, no batch was stored


class LlmTaskHandler(Protocol):
    """One kind of LLM task. `plan` is stored with the task, so that a resumed task sends the same calls."""

    @property
    def plan(self) -> Mapping[str, Any]: ...
    def preview_calls(self, runner: ModelRunner) -> CallPreview: ...
    def execute_task(self, runner: ModelRunner, progress: Progress) -> dict[str, Any]: ...


def create_handler(
    context: LlmTaskContext, options: Mapping[str, Any], plan: Mapping[str, Any] | None
) -> LlmTaskHandler:
    """Return the handler for the task's kind. If `plan` is None, the handler derives one from `options`."""
    handler_classes: dict[LlmTaskKind, Callable[..., LlmTaskHandler]] = {
        LlmTaskKind.RUN: JudgeRunHandler,
        LlmTaskKind.DRAFT: GenerationHandler,
        LlmTaskKind.LABEL: PrelabelingHandler,
    }
    return handler_classes[context.kind](context, plan, **options)


@dataclass(frozen=True)
class LlmTaskContext:
    """The database, actor and project that a task of `kind` runs with."""

    database: Database
    actor: Actor
    project: str
    kind: LlmTaskKind

    @contextmanager
    def open_read_transaction(self) -> Iterator[tuple[Connection, Project]]:
        with self.database.read() as connection:
            yield connection, load_project(connection, self.actor, self.project, self.kind.permission)

    def load_image(self, digest: str) -> bytes:
        with self.database.read() as connection:
            return get_image(connection, self.actor, self.project, digest).data

    def import_silver_batch(
        self, rows: list[dict[str, Any]], endpoint: Endpoint, progress: Progress
    ) -> tuple[int | None, int]:
        """Import `rows` as a silver batch, and return its id and item count."""
        if not rows:
            return None, 0
        file = Upload("generated.json", encode_json(rows))
        imported = import_items(
            self.database, self.actor, self.project, file, silver=True, model=endpoint.model, progress=progress
        )
        return imported.batch, imported.silver


class JudgeRunHandler:
    """Runs a judge on a release, audits its verdicts, and stores the run."""

    def __init__(
        self,
        context: LlmTaskContext,
        plan: Mapping[str, Any] | None,
        *,
        version: str,
        split: str = Split.PUBLIC,
        rubric: str | None = None,
        repeats: int = 1,
    ) -> None:
        self.context, self.version = context, version
        # A task that was stored without this key keeps its prompt, and thus its billed replies.
        self.plan = {"with_clauses": True} if plan is None else plan
        # Engineers can read the audit, so it uses their view of the release, whoever started the run.
        self.gold = load_release_gold(context.database, context.actor, context.project, version, public=True)
        self.builder = create_request_builder(
            self.gold, split=split, rubric=rubric, repeats=repeats, with_clauses="with_clauses" in self.plan
        )
        self.split = Split.parse(split, field="split")
        if plan is None and self.split.includes_holdout:  # a new task: check the quota before any call is billed
            with context.open_read_transaction() as (connection, project):
                if load_release(connection, project, version).withheld:
                    require_quota(connection, project)

    def preview_calls(self, runner: ModelRunner) -> CallPreview:
        return _preview_from_first_item(self.builder, len(select_split(self.gold, self.split)), runner)

    def execute_task(self, runner: ModelRunner, progress: Progress) -> dict[str, Any]:
        run_pending_calls(self.builder, runner, preview_calls(self.builder, runner), progress)
        summary_builder = RunSummaryBuilder(self.builder, runner.endpoint)
        file = Upload(
            f"{runner.endpoint.model}.jsonl",
            b"".join(map(encode_json_line, summary_builder.iter_records(runner.replies))),
        )
        summary = summary_builder.build_summary()
        result = {"finished": summary.is_finished, "outcome": summary, "run": None, "audit": None, "problem": None}
        if not summary.is_finished:
            return result
        progress(msg("Scoring the run"), 0, None)
        try:
            if self.split.includes_public:
                public_gold = select_labeled_items(self.gold, include_holdout=False)
                result["audit"] = get_field_values(
                    audit_verdicts(public_gold, read_verdicts(read_table(file), public_gold))
                )
            result |= self._store_run(file)
        except InvalidInputError as error:
            result["problem"] = error.message
        return result

    def _store_run(self, file: Upload) -> dict[str, Any]:
        """Score and store the run.

        The replies are already billed, so the public split is scored even if the holdout quota ran out meanwhile.
        """
        context = self.context
        score_file = partial(add_run, context.database, context.actor, context.project, self.version, file)
        try:
            return {"run": score_file(split=self.split).id}
        except InvalidInputError as error:
            if self.split is not Split.ALL:
                raise
            problem = msg("Only the open items were scored. {reason}", reason=error.message)
            return {"run": score_file(split=Split.PUBLIC).id, "problem": problem}


class PrelabelingHandler:
    """Labels the items that nobody has started, and stores the labels as a silver batch."""

    def __init__(
        self,
        context: LlmTaskContext,
        plan: Mapping[str, Any] | None,
        *,
        count: int | None = None,
        rubric: str | None = None,
        repeats: int = 1,
    ) -> None:
        check_range(count, 1, _MAX_ITEM_COUNT, "count")
        with context.open_read_transaction() as (connection, project):
            prompt_context = inputs.load_prompt_context(connection, project, rubric)
            plan = plan or dict(
                zip(("items", "last"), inputs.count_unstarted_items(connection, project, count), strict=True)
            )
        if not plan["items"]:
            raise InvalidInputError(msg("No item is waiting for its first label."))
        self.context, self.plan = context, plan
        self.builder = RequestBuilder(prompt_context, partial(self._load_items, 1), context.load_image, repeats)

    def preview_calls(self, runner: ModelRunner) -> CallPreview:
        return _preview_from_first_item(self.builder, self.plan["items"], runner)

    def execute_task(self, runner: ModelRunner, progress: Progress) -> dict[str, Any]:
        items = self._load_items()
        builder = replace(self.builder, iter_items=lambda: items)
        run_pending_calls(builder, runner, preview_calls(builder, runner), progress)
        # Reload the items, since annotators may have started some during the calls.
        summary_builder = RunSummaryBuilder(replace(builder, iter_items=self._load_items), runner.endpoint)
        records = summary_builder.iter_records(runner.replies)
        rows = [
            {"id": record["id"], "label": record["prediction"]}
            for record in records
            if record["prediction"] is not None
        ]
        failures = group_failures(summary_builder.failed_calls)
        batch, added_count = (
            (None, 0) if failures else self.context.import_silver_batch(rows, runner.endpoint, progress)
        )
        return _build_generation_result(runner, batch, added_count, {}, 0, summary_builder.item_status_counts, failures)

    def _load_items(self, limit: int | None = None) -> list[Any]:
        with self.context.open_read_transaction() as (connection, project):
            return list(inputs.iter_unstarted_items(connection, project, self.plan["last"], limit))


class GenerationHandler:
    """Generates new items, and stores them as a silver batch."""

    def __init__(
        self,
        context: LlmTaskContext,
        plan: Mapping[str, Any] | None,
        *,
        rubric: str | None = None,
        use_gold: bool = False,
        **targets: Any,
    ) -> None:
        check_rubric(rubric)
        with context.open_read_transaction() as (connection, project):
            if plan is None:
                targets = {"count": None, "categories": (), "clauses": (), "languages": ()} | targets
                planned_specs = plan_generation(connection, project, use_gold=use_gold, **targets)
                plan = {"orders": list(map(list, planned_specs)), "first": project.item_count + 1}
            prompt_context = inputs.load_prompt_context(connection, project, rubric)
            examples = inputs.load_gold_examples(connection, project) if use_gold else []
        if not prompt_context.format_rules():
            raise InvalidInputError(
                msg("Drafting requires a policy or a rubric. Write the project's policy, or provide a rubric."),
                field="rubric",
            )
        self.context, self.plan = context, plan
        specs = [GenerationSpec(Category(category), *rest) for category, *rest in plan["orders"]]
        self.generator = ItemGenerator(prompt_context, specs, examples, plan["first"])

    def preview_calls(self, runner: ModelRunner) -> CallPreview:
        prompts, requests, endpoint = self.generator.prompts, self.generator.requests, runner.endpoint
        saved_count = sum(runner.has_reply(request.call) for request in requests)
        return CallPreview(
            model=endpoint.model,
            prompt_hash=compute_digest(*(prompt.compute_hash(endpoint) for prompt in prompts.values())),
            prompt=prompts[requests[0].spec.category].instructions,
            example=requests[0].call.data,
            items=sum(request.spec.item_count for request in requests),
            calls=runner.limit_call_count(len(requests) - saved_count),
            calls_saved=saved_count,
        )

    def execute_task(self, runner: ModelRunner, progress: Progress) -> dict[str, Any]:
        preview, stage = self.preview_calls(runner), msg("Asking {model}", model=runner.endpoint.model)
        initial_call_count = runner.call_count
        for category, prompt in self.generator.prompts.items():
            calls = [request.call for request in self.generator.requests if request.spec.category is category]
            if not calls:
                continue
            runner.send_calls(
                prompt,
                calls,
                self.context.load_image,
                lambda done: progress(stage, runner.call_count - initial_call_count, preview.calls),
            )
        items, statuses = self.generator.parse_replies(runner.replies)
        if statuses[ReplyStatus.ERROR]:
            failures = group_failures(("", reply.raw) for reply in runner.replies.values() if not reply.is_paid)
            return _build_generation_result(runner, None, 0, {}, 0, statuses, failures)
        with self.context.open_read_transaction() as (connection, project):
            unique_items = remove_duplicate_items(items, inputs.iter_text_only_contents(connection, project), progress)
        content_key = "fields" if self.generator.context.named_fields else "text"
        rows = [
            {"id": item.id, content_key: self.generator.serialize_content(item.content)}
            | {"category": item.category.value, "label": item.label}
            | {"language": item.spec.language or "", "group": item.group or "", DRAFTED_FOR: item.spec.clause or ""}
            for item in unique_items
        ]
        batch, added_count = self.context.import_silver_batch(rows, runner.endpoint, progress)
        categories = Counter(item.category.value for item in unique_items)
        return _build_generation_result(
            runner, batch, added_count, dict(categories), len(items) - len(unique_items), statuses
        )


def _preview_from_first_item(builder: RequestBuilder, item_count: int, runner: ModelRunner) -> CallPreview:
    """Extrapolate a preview from the first item, since every item needs the same number of calls."""
    first_items = [next(iter(builder.iter_items()))] if item_count else []
    item_preview = preview_calls(
        replace(builder, iter_items=lambda: first_items), replace(runner, replies={}, max_calls=None)
    )
    saved_count = sum(reply.is_paid for reply in runner.replies.values())
    return replace(
        item_preview,
        items=item_count,
        calls=runner.limit_call_count(max(0, item_count * item_preview.calls - saved_count)),
        calls_saved=saved_count,
    )


def _build_generation_result(
    runner: ModelRunner,
    batch: int | None,
    added_count: int,
    categories: dict[str, int],
    duplicate_count: int,
    status_counts: Counter[ReplyStatus],
    failures: tuple[CallFailure, ...] = (),
) -> dict[str, Any]:
    replies = runner.replies.values()
    tokens = sum(reply.input_tokens or 0 for reply in replies), sum(reply.output_tokens or 0 for reply in replies)
    result = GenerationResult(
        model=runner.endpoint.model,
        batch=batch,
        added=added_count,
        categories=categories,
        duplicates=duplicate_count,
        refused=status_counts[ReplyStatus.REFUSED],
        cut_off=status_counts[ReplyStatus.CUT_OFF],
        unreadable=status_counts[ReplyStatus.UNREADABLE],
        errors=status_counts[ReplyStatus.ERROR],
        pending=status_counts[ReplyStatus.PENDING],
        cost=runner.endpoint.compute_cost(*tokens) if any(tokens) else None,
        failures=failures,
    )
    return {"finished": not failures, "outcome": result}
