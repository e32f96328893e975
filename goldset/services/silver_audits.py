"""Audits of silver batches by acceptance sampling: the sampling plan, the verdict, and promotion or full review."""

import random
import secrets
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, and_, func, insert, select, update

from goldset.db.bulk import insert_rows
from goldset.db.connection import AnyRow
from goldset.db.tables.items import audit_items, audits, item_states, silver_batches
from goldset.domain.enums import GoldSource, HoldReason, LabeledEnum, State
from goldset.domain.item_state import is_consistent_with_category
from goldset.domain.permissions import Permission
from goldset.errors import ConflictError, InvalidInputError, NotFoundError
from goldset.i18n import msg, nmsg
from goldset.services.access import Actor, Project, load_project
from goldset.services.decisions import Decision, store_decisions
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.item_state import set_hold_reason, update_item_states
from goldset.stats.acceptance import (
    compute_defect_bound,
    compute_defect_count,
    compute_max_error_count,
    compute_pass_probability,
    compute_sample_size,
)
from goldset.stats.estimate import Statistic
from goldset.stats.intervals import estimate_proportion


class AuditOutcome(LabeledEnum):
    PASSED = "passed", msg("Passed")
    FAILED = "failed", msg("Failed")
    STOPPED = "stopped", msg("Stopped")


@dataclass(frozen=True)
class SilverAudit:
    """An audit's plan and progress. The fields from `verdict` on are None until every sampled item is settled."""

    started_at: datetime
    limit: float
    pool: int
    sample: int
    allowed_errors: int
    seed: int
    settled: int
    disputed: int
    verdict: AuditOutcome | None
    errors: int | None
    error_rate: Statistic | None  # in the sample
    bound: float | None  # the upper 95% confidence bound on the population's error rate
    promoted: int | None

    def __bool__(self) -> bool:
        return self.verdict is AuditOutcome.PASSED


@dataclass(frozen=True)
class SilverBatch:
    """A batch of model-made items or labels, and its audit."""

    id: int
    model: str
    source: str
    created_at: datetime
    size: int
    silver: int  # not yet gold, excluded or given to annotators
    labelled: int  # the audit population: the silver items that have the model's label
    audit: SilverAudit | None
    summary: str


_IS_SETTLED = item_states.c.state.in_([State.GOLD.value, State.EXCLUDED.value])


def build_silver_filter(project: Project, batch_id: int) -> ColumnElement[bool]:
    """Return a condition for the batch's items that are still held as silver."""
    conditions = item_states.c.hold_reason == HoldReason.SILVER.value, item_states.c.state == State.OPEN.value
    return and_(
        item_states.c.batch_id == batch_id, project.build_visible_items_filter(item_states.c.item_id + 0), *conditions
    )


def build_population_filter(project: Project, batch_id: int) -> ColumnElement[bool]:
    """Return a condition for an audit's population: silver items that have the model's label and no annotation."""
    return and_(
        build_silver_filter(project, batch_id), item_states.c.silver_label.is_not(None), ~item_states.c.is_started
    )


def list_batches(connection: Connection, actor: Actor, project: str, batch: int | None) -> list[SilverBatch]:
    """Return the project's silver batches, newest first, or only the one whose id is `batch`."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    rows = (
        load_batch_rows(connection, loaded_project)
        if batch is None
        else [find_batch(connection, loaded_project, batch)]
    )
    return [describe_batch(connection, loaded_project, row) for row in rows]


def load_batch_rows(connection: Connection, project: Project) -> list[AnyRow]:
    """Return a row for each non-empty batch, joined with its audit, newest first."""
    query = select(silver_batches, audits.c.id.label("audit_id"), audits.c.created_at.label("started_at"))
    query = query.add_columns(
        *audits.c[
            "error_limit",
            "population_size",
            "sample_size",
            "max_error_count",
            "seed",
            "verdict",
            "error_count",
            "promoted_count",
        ]
    )
    query = query.outerjoin(audits).where(silver_batches.c.project_id == project.id, silver_batches.c.size > 0)
    return list(connection.execute(query.order_by(silver_batches.c.id.desc())))


def find_batch(connection: Connection, project: Project, batch_id: int | None) -> AnyRow:
    """Return the row of `batch_id` or, if that is None, of the only batch that still has silver items."""
    rows = load_batch_rows(connection, project)
    if batch_id is None:
        matches = [row for row in rows if _count_items(connection, build_silver_filter(project, row.id))] or rows
        if len(matches) > 1:
            batch_ids = ", ".join(str(row.id) for row in matches)
            raise InvalidInputError(msg("Choose one of these batches: {numbers}.", numbers=batch_ids), field="batch")
    else:
        matches = [row for row in rows if row.id == batch_id]
    if not rows and batch_id is None:
        raise NotFoundError(msg("{project} has no silver batch.", project=project.name), field="batch")
    if not matches:
        raise NotFoundError(
            msg("{project} has no silver batch {batch}.", project=project.name, batch=batch_id), field="batch"
        )
    return matches[0]


def count_sample(connection: Connection, audit_id: int) -> tuple[int, int, int]:
    """Count the sampled items that are settled, that are disputed, and that were settled against the model's label."""
    is_error = _IS_SETTLED & item_states.c.gold.is_distinct_from(item_states.c.silver_label)
    count_disputed = func.count().filter(item_states.c.state == State.DISPUTED.value)
    query = select(func.count().filter(_IS_SETTLED), count_disputed, func.count().filter(is_error))
    query = query.join_from(audit_items, item_states, item_states.c.item_id == audit_items.c.item_id)
    settled, disputed, errors = connection.execute(query.where(audit_items.c.audit_id == audit_id)).one()
    return settled, disputed, errors


def describe_batch(connection: Connection, project: Project, row: AnyRow) -> SilverBatch:
    silver_count, population_size = (
        _count_items(connection, build_filter(project, row.id))
        for build_filter in (build_silver_filter, build_population_filter)
    )
    audit = _build_audit(connection, row) if row.audit_id else None
    summary = _summarize_unaudited(silver_count, population_size) if audit is None else _summarize_audit(audit)
    return SilverBatch(
        row.id, row.model, row.source, row.created_at, row.size, silver_count, population_size, audit, summary
    )


def _build_audit(connection: Connection, row: AnyRow) -> SilverAudit:
    settled, disputed, _ = count_sample(connection, row.audit_id)
    error_rate = bound = None
    if row.error_count is not None:
        error_rate = estimate_proportion(row.error_count, row.sample_size)
        bound = compute_defect_bound(row.error_count, row.sample_size, row.population_size) / row.population_size
    return SilverAudit(
        started_at=row.started_at,
        limit=row.error_limit,
        pool=row.population_size,
        sample=row.sample_size,
        allowed_errors=row.max_error_count,
        seed=row.seed,
        settled=settled,
        disputed=disputed,
        verdict=row.verdict and AuditOutcome(row.verdict),
        errors=row.error_count,
        error_rate=error_rate,
        bound=bound,
        promoted=row.promoted_count,
    )


def _summarize_unaudited(silver_count: int, population_size: int) -> str:
    if population_size:
        return nmsg("{n:,} item waits for an audit.", "{n:,} items wait for an audit.", population_size)
    if silver_count:
        return msg("These items have no label from the model, so annotators have to label them all.")
    return msg("No item of this batch is silver any more.")


def _summarize_audit(audit: SilverAudit) -> str:
    if audit.verdict is None:
        return msg(
            "{settled:,} of the sample's {sample:,} items are settled. There is no verdict until all are.",
            settled=audit.settled,
            sample=audit.sample,
        )
    if audit.verdict is AuditOutcome.STOPPED:
        return msg("The audit was stopped before its sample was done, so it cannot pass.")
    values = {"errors": audit.errors, "sample": audit.sample, "bound": audit.bound, "limit": audit.limit}
    if audit.verdict is AuditOutcome.PASSED:
        return msg(
            "Passed, with {errors:,} of {sample:,} wrong. The batch's error rate is at most {bound:.2%}, "
            "under the limit of {limit:.1%}.",
            **values,
        )
    return msg(
        "Failed, with {errors:,} of {sample:,} wrong. The batch's error rate could be {bound:.2%}, "
        "and the limit is {limit:.1%}.",
        **values,
    )


def _count_items(connection: Connection, condition: ColumnElement[bool]) -> int:
    return connection.execute(select(func.count()).where(condition)).scalar_one()


DEFAULT_ERROR_LIMIT = 0.05
_DEFAULT_ALLOWED_ERRORS, _MAX_OFFERED_ERRORS, _MAX_SEED = 3, 5, 2**53


@dataclass(frozen=True)
class SamplingPlan:
    """A sample size and its allowed errors. With a larger sample, a good batch is less likely to fail by chance."""

    limit: float
    sample: int
    allowed_errors: int
    pass_chances: tuple[tuple[float, float], ...]  # a true error rate, and its probability of passing
    usual: bool


def list_sampling_plans(
    connection: Connection, actor: Actor, project: str, batch: int | None = None, *, limit: float = DEFAULT_ERROR_LIMIT
) -> list[SamplingPlan]:
    """Return the plans, allowing 0 to 5 errors, that would show the batch's error rate to be below `limit`."""
    loaded_project = load_project(connection, actor, project, Permission.REVIEW)
    row = find_batch(connection, loaded_project, batch)
    return _build_sampling_plans(describe_batch(connection, loaded_project, row).labelled, limit)


def start_audit(
    connection: Connection,
    actor: Actor,
    project: str,
    batch: int | None = None,
    *,
    limit: float = DEFAULT_ERROR_LIMIT,
    errors: int | None = None,
    sample: int | None = None,
    seed: int | None = None,
) -> SilverBatch:
    """Draw the audit sample and put it at the front of the assignment queue.

    Give `errors`, the number of errors to allow, or `sample`, the sample size. Each determines the other.
    """
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    row = find_batch(connection, loaded_project, batch)
    if row.audit_id is not None:
        raise ConflictError(
            msg("Batch {batch} already has an audit. Resampling would invalidate the error bound.", batch=row.id)
        )
    population = sorted(
        connection.scalars(select(item_states.c.item_id).where(build_population_filter(loaded_project, row.id)))
    )
    if not population:
        raise ConflictError(describe_batch(connection, loaded_project, row).summary)
    if seed is not None and not 0 <= seed <= _MAX_SEED:
        raise InvalidInputError(
            msg("The seed must be an integer from 0 to {maximum}; got {seed}.", maximum=_MAX_SEED, seed=seed),
            field="seed",
        )
    sample_size, max_error_count = _choose_sample_size(len(population), limit, errors, sample)
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    values = {
        "error_limit": limit,
        "population_size": len(population),
        "sample_size": sample_size,
        "max_error_count": max_error_count,
        "seed": seed,
    }
    audit_id = connection.execute(insert(audits).returning(audits.c.id), {"batch_id": row.id, **values}).scalar_one()
    sampled_ids = random.Random(seed).sample(population, sample_size)
    insert_rows(connection, audit_items, ("audit_id", "item_id"), [(audit_id, item_id) for item_id in sampled_ids])
    set_hold_reason(connection, loaded_project, sampled_ids, None)
    event = make_event(
        EventCode.AUDIT_STARTED, batch=row.id, sample_size=sample_size, limit=limit, max_error_count=max_error_count
    )
    record_event(connection, actor, loaded_project, event)
    return describe_batch(connection, loaded_project, find_batch(connection, loaded_project, row.id))


def _build_sampling_plans(population_size: int, limit: float) -> list[SamplingPlan]:
    _validate_limit(limit)
    sizes = {
        error_count: size
        for error_count in range(_MAX_OFFERED_ERRORS + 1)
        if (size := compute_sample_size(error_count, population_size, limit))
    }
    # Sampling most of a batch saves little work, so the default for a small batch allows fewer errors.
    default_error_count = max(
        (
            error_count
            for error_count, size in sizes.items()
            if error_count <= _DEFAULT_ALLOWED_ERRORS and size <= population_size * 0.6
        ),
        default=0,
    )
    # These example rates are rounded up to a count of items.
    rates = sorted({compute_defect_count(population_size, limit * factor) / population_size for factor in (0.2, 0.4)})
    return [
        SamplingPlan(
            limit,
            size,
            error_count,
            tuple((rate, compute_pass_probability(error_count, size, population_size, rate)) for rate in rates),
            error_count == default_error_count,
        )
        for error_count, size in sizes.items()
    ]


def _choose_sample_size(population_size: int, limit: float, errors: int | None, sample: int | None) -> tuple[int, int]:
    """Return the sample size and the maximum error count, given at most one of them."""
    _validate_limit(limit)
    if errors is not None and sample is not None:
        raise InvalidInputError(
            msg("Give either the allowed error count or the sample size: each determines the other."), field="sample"
        )
    if sample is not None:
        max_error_count = (
            compute_max_error_count(sample, population_size, limit) if 0 < sample <= population_size else None
        )
        if max_error_count is None:
            min_size = compute_sample_size(0, population_size, limit)
            raise InvalidInputError(
                msg(
                    "For this error limit, the sample size must be from {minimum:,} to {maximum:,}; got {sample:,}.",
                    minimum=min_size,
                    maximum=population_size,
                    sample=sample,
                ),
                field="sample",
            )
        return sample, max_error_count
    if errors is None:
        errors = next(plan.allowed_errors for plan in _build_sampling_plans(population_size, limit) if plan.usual)
    size = compute_sample_size(errors, population_size, limit) if 0 <= errors < population_size else None
    if size is None:
        raise InvalidInputError(
            msg(
                "For this error limit, the allowed error count must be from 0 to {maximum:,}; got {errors:,}.",
                maximum=compute_max_error_count(population_size, population_size, limit),
                errors=errors,
            ),
            field="errors",
        )
    return size, errors


def _validate_limit(limit: float) -> None:
    if not 0.001 <= limit <= 0.5:
        raise InvalidInputError(
            msg("The error limit must be from 0.1% to 50%; got {percent:g}%.", percent=limit * 100), field="limit"
        )


def record_verdicts(connection: Connection, actor: Actor, project: str) -> None:
    """Store the verdict of each audit whose sample is settled. Call it before showing one, to make it final."""
    _record_verdicts(connection, actor, load_project(connection, actor, project, Permission.REVIEW))


def promote_batch(connection: Connection, actor: Actor, project: str, batch: int | None = None) -> SilverBatch:
    """Make the rest of a passed batch gold. An item whose label does not fit its category is sent to annotators."""
    loaded_project, row = _load_project_and_batch(connection, actor, project, batch)
    if row.verdict != AuditOutcome.PASSED:
        raise ConflictError(msg("Batch {batch} cannot be promoted, because it has not passed an audit.", batch=row.id))
    settled, _, errors = count_sample(connection, row.audit_id)
    if row.promoted_count is None and (errors > row.max_error_count or settled < row.sample_size):
        raise ConflictError(
            msg(
                "The sample of batch {batch} has changed since the verdict. Settle it again, or review all items.",
                batch=row.id,
            )
        )
    if row.promoted_count is None:
        accepted_count = _accept_model_labels(connection, actor, loaded_project, row)
        _update_audit(connection, row, promoted_count=accepted_count)
        event = make_event(EventCode.BATCH_PROMOTED, batch=row.id, item_count=accepted_count)
        record_event(connection, actor, loaded_project, event)
        _release_silver_items(connection, loaded_project, row)
    return describe_batch(connection, loaded_project, find_batch(connection, loaded_project, row.id))


def review_batch(connection: Connection, actor: Actor, project: str, batch: int | None = None) -> SilverBatch:
    """Send the batch's remaining silver items to annotators. An unfinished audit is recorded as stopped."""
    loaded_project, row = _load_project_and_batch(connection, actor, project, batch)
    if row.audit_id is not None and row.verdict is None:
        _update_audit(connection, row, verdict=AuditOutcome.STOPPED)
    if count := _release_silver_items(connection, loaded_project, row):
        event = make_event(EventCode.BATCH_SENT_TO_REVIEW, batch=row.id, item_count=count)
        record_event(connection, actor, loaded_project, event)
    return describe_batch(connection, loaded_project, find_batch(connection, loaded_project, row.id))


def _load_project_and_batch(
    connection: Connection, actor: Actor, project: str, batch_id: int | None
) -> tuple[Project, AnyRow]:
    loaded_project = load_project(connection, actor, project, Permission.DECIDE)
    _record_verdicts(connection, actor, loaded_project)
    return loaded_project, find_batch(connection, loaded_project, batch_id)


def _record_verdicts(connection: Connection, actor: Actor, project: Project) -> None:
    for row in load_batch_rows(connection, project):
        if row.audit_id is None or row.verdict is not None:
            continue
        settled, _, errors = count_sample(connection, row.audit_id)
        if settled == row.sample_size:
            verdict = AuditOutcome.PASSED if errors <= row.max_error_count else AuditOutcome.FAILED
            _update_audit(connection, row, verdict=verdict, error_count=errors)
            event = make_event(EventCode.AUDIT_FINISHED, batch=row.id, passed=verdict is AuditOutcome.PASSED)
            record_event(connection, actor, project, event)


def _accept_model_labels(connection: Connection, actor: Actor, project: Project, row: AnyRow) -> int:
    rationale = (
        f"Labelled by {row.model}, and accepted by a sample of {row.sample_size:,} with {row.error_count:,} wrong."
    )
    decisions = [Decision(name, rationale) for name in project.labels.names]
    query = select(*item_states.c["item_id", "silver_label", "category"]).where(
        build_population_filter(project, row.id)
    )
    accepted = {
        item_id: decisions[label]
        for item_id, label, category in connection.execute(query)
        if is_consistent_with_category(label, category, project.labels.positive_codes)
    }
    store_decisions(connection, actor, project, accepted, GoldSource.SAMPLED)
    update_item_states(connection, accepted, hold_reason=None)
    return len(accepted)


def _release_silver_items(connection: Connection, project: Project, row: AnyRow) -> int:
    item_ids = connection.scalars(select(item_states.c.item_id).where(build_silver_filter(project, row.id))).all()
    set_hold_reason(connection, project, item_ids, None)
    return len(item_ids)


def _update_audit(connection: Connection, row: AnyRow, **values: object) -> None:
    connection.execute(update(audits).where(audits.c.id == row.audit_id).values(**values))
