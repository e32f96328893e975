"""The event codes that the log stores, and the message for each.

A log row holds a code and its parameters, so a message can be reworded or translated without changing stored data.
Renaming a code or a parameter needs a migration.
"""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple, Self

from goldset.domain.enums import Category, Role
from goldset.i18n import msg, nmsg

_LLM_TASK_NAMES = {"run": msg("Judging a release"), "draft": msg("Drafting items"), "label": msg("Pre-labelling")}


def _format_category(category: str | None) -> str:
    return Category(category).caption if category else msg("No category")


def _format_export(content: str, name: str, format: str, with_holdout: bool) -> str:
    if content == "inputs" and with_holdout:
        what = msg("Exported the inputs of {name}, including the holdout", name=name)
    elif content == "inputs":
        what = msg("Exported the inputs of {name}", name=name)
    elif content == "annotations":
        what = msg("Exported the annotations of {name}", name=name)
    else:
        what = msg("Exported {name}", name=name)
    if with_holdout and content != "inputs":
        return msg("{what} ({format}), with the holdout's answers.", what=what, format=format)
    return msg("{what} ({format}).", what=what, format=format)


class EventCode(StrEnum):
    """Each member is the stored code, the log's public `kind`, and a function from parameters to the message."""

    kind: str
    format_message: Callable[..., str]

    def __new__(cls, code: str, kind: str = "", format_message: Callable[..., str] = str) -> Self:
        member = str.__new__(cls, code)
        member._value_, member.kind, member.format_message = code, kind, format_message
        return member

    ACCOUNT_ADMIN_GRANTED = "account.admin_granted", "account", lambda: msg("Made this person an admin.")
    ACCOUNT_ADMIN_REVOKED = "account.admin_revoked", "account", lambda: msg("Ended this person's time as an admin.")
    ACCOUNT_REACTIVATED = "account.reactivated", "account", lambda: msg("Reactivated this account.")
    ACCOUNT_DEACTIVATED = "account.deactivated", "account", lambda: msg("Deactivated this account.")
    ACCOUNT_FIRST_ADMIN_CREATED = "account.first_admin_created", "account", lambda: msg("Became the first admin.")
    ACCOUNT_PASSWORD_SET = "account.password_set", "account", lambda: msg("Set their password.")
    ACCOUNT_PASSWORD_LINK_CREATED = (
        "account.password_link_created",
        "account",
        lambda: msg("Made a link that sets this person's password."),
    )
    ACCOUNT_SSO_LINKED = "account.sso_linked", "account", lambda: msg("Joined by single sign-on.")
    ACCOUNT_ERASED = "account.erased", "erased", lambda: msg("Erased a person's identity.")
    TOKEN_CREATED = "token.created", "account", lambda: msg("Made an API token.")
    TOKEN_REVOKED = "token.revoked", "account", lambda: msg("Revoked an API token.")
    BACKUP_CREATED = "backup.created", "backup", lambda: msg("Made a backup.")
    BACKUP_DOWNLOADED = "backup.downloaded", "backup", lambda: msg("Downloaded a backup.")
    BACKUP_RESTORED = "backup.restored", "restored", lambda time: msg("Restored the backup of {time}.", time=time)
    ENDPOINT_ADDED = (
        "endpoint.added",
        "endpoint",
        lambda name, host: msg("Added the endpoint {name}, at {host}.", name=name, host=host),
    )
    ENDPOINT_REMOVED = "endpoint.removed", "endpoint", lambda name: msg("Removed the endpoint {name}.", name=name)
    PROJECT_CREATED = "project.created", "project", lambda: msg("Made the project.")
    PROJECT_ARCHIVED = "project.archived", "project", lambda: msg("Archived the project.")
    PROJECT_UNARCHIVED = "project.unarchived", "project", lambda: msg("Brought the project back.")
    PROJECT_QUORUM_CHANGED = (
        "project.quorum_changed",
        "project",
        lambda old, new: msg("Changed the quorum from {old} to {new}.", old=old, new=new),
    )
    PROJECT_FIELDS_CHANGED = (
        "project.fields_changed",
        "project",
        lambda names: msg("Set the fields: {names}", names=names),
    )
    PROJECT_SETTINGS_CHANGED = (
        "project.settings_changed",
        "project",
        lambda names: msg("Changed settings: {names}", names=names),
    )
    PROJECT_POSITIVE_LABELS_CHANGED = (
        "project.positive_labels_changed",
        "project",
        lambda labels: msg("Made these labels the positive ones: {labels}", labels=labels),
    )
    PROJECT_ITEM_ERASED = (
        "project.item_erased",
        "erased",
        lambda project: msg("Erased an item's content in {project}.", project=project),
    )
    LABEL_ADDED = "label.added", "project", lambda name: msg("Added the label {name}.", name=name)
    LABEL_RENAMED = (
        "label.renamed",
        "project",
        lambda old, new: msg("Renamed the label {old} to {new}.", old=old, new=new),
    )
    MEMBER_ADDED = "member.added", "member", lambda: msg("Added this person.")
    MEMBER_ROLE_CHANGED = (
        "member.role_changed",
        "member",
        lambda role: msg("Gave this person the role {role}.", role=Role(role).caption),
    )
    MEMBER_REACTIVATED = "member.reactivated", "member", lambda: msg("Reactivated this person.")
    MEMBER_DEACTIVATED = "member.deactivated", "member", lambda: msg("Deactivated this person.")
    MEMBER_CAP_SET = "member.cap_set", "member", lambda cap: msg("Capped this person at {cap:,} items.", cap=cap)
    MEMBER_CAP_REMOVED = "member.cap_removed", "member", lambda: msg("Lifted this person's cap.")
    ANNOTATOR_MATCHED = "annotator.matched", "matched", lambda: msg("Matched an imported annotator to this person.")
    ANNOTATOR_DECLARED_DIFFERENT = (
        "annotator.declared_different",
        "matched",
        lambda: msg("Declared an imported annotator and the member of the same name to be different people."),
    )
    IMPORT_FINISHED = (
        "import.finished",
        "imported",
        lambda file, added, updated, annotations, gold: msg(
            "Imported {file}. Items added: {added:,}. Items updated: {updated:,}. Votes: {votes:,}. "
            "Gold labels: {gold:,}.",
            file=file,
            added=added,
            updated=updated,
            votes=annotations,
            gold=gold,
        ),
    )
    ITEM_UPDATED = "item.updated", "updated", lambda: msg("An import changed the item.")
    ITEM_DECIDED = "item.decided", "decided", lambda: msg("Decided the item.")
    ITEM_DECISION_UNDONE = "item.decision_undone", "decided", lambda: msg("Undid the decision.")
    ITEM_REOPENED = "item.reopened", "reopened", lambda: msg("Reopened the item.")
    ITEM_REOPENED_BY_IMPORT = (
        "item.reopened_by_import",
        "reopened",
        lambda: msg("Reopened the item, because an import changed it."),
    )
    ITEM_REOPENED_BY_CLAUSE = (
        "item.reopened_by_clause",
        "reopened",
        lambda code: msg("Reopened the item because the clause {code} changed.", code=code),
    )
    ITEM_ANNOTATION_REQUESTED = "item.annotation_requested", "one_more", lambda: msg("Asked for one more vote.")
    ITEM_CATEGORY_CHANGED = (
        "item.category_changed",
        "recategorised",
        lambda old, new: msg(
            "Changed the category from {old} to {new}.", old=_format_category(old), new=_format_category(new)
        ),
    )
    ITEM_ERASED = "item.erased", "erased", lambda: msg("Erased the item's content.")
    ITEMS_RESOLVED = (
        "items.resolved",
        "resolved",
        lambda item_count: nmsg("Decided {n:,} item.", "Decided {n:,} items.", item_count),
    )
    TAG_ADDED = "tag.added", "tagged", lambda tag: msg("Added the tag {tag}.", tag=tag)
    TAG_REMOVED = "tag.removed", "tagged", lambda tag: msg("Removed the tag {tag}.", tag=tag)
    TAGS_IMPORTED = "tags.imported", "tagged", lambda: msg("An import changed the item's tags.")
    DUPLICATE_ALLOWED = "duplicate.allowed", "duplicates", lambda: msg("Marked a pair of duplicates as intended.")
    DUPLICATE_DISALLOWED = "duplicate.disallowed", "duplicates", lambda: msg("A pair is no longer marked as intended.")
    CLAUSE_ADDED = "clause.added", "policy", lambda code: msg("Added the clause {code}.", code=code)
    CLAUSE_CHANGED = "clause.changed", "policy", lambda code: msg("Changed the clause {code}.", code=code)
    CLAUSE_RETIRED = "clause.retired", "policy", lambda code: msg("Retired the clause {code}.", code=code)
    CLAUSE_ACKNOWLEDGED = (
        "clause.acknowledged",
        "policy",
        lambda code: msg("Kept the gold that rests on {code}.", code=code),
    )
    INSTRUCTIONS_CHANGED = "instructions.changed", "policy", lambda: msg("Changed the policy's instructions.")
    EXAMPLE_PUBLISHED = (
        "example.published",
        "example",
        lambda code: msg("Published the item as a worked example of {code}.", code=code),
    )
    EXAMPLE_UNPUBLISHED = (
        "example.unpublished",
        "example",
        lambda code: msg("Stopped showing the item as a worked example of {code}.", code=code),
    )
    AUDIT_STARTED = (
        "audit.started",
        "audit",
        lambda batch, sample_size, limit, max_error_count: msg(
            "Began the audit of batch {batch}: a sample of {size:,}, a limit of {limit:.1%}, and "
            "errors allowed: {allowed}.",
            batch=batch,
            size=sample_size,
            limit=limit,
            allowed=max_error_count,
        ),
    )
    AUDIT_FINISHED = (
        "audit.finished",
        "audit",
        lambda batch, passed: msg(
            "The audit of batch {batch} ended: {verdict}.",
            batch=batch,
            verdict=msg("Passed") if passed else msg("Failed"),
        ),
    )
    BATCH_PROMOTED = (
        "batch.promoted",
        "audit",
        lambda batch, item_count: msg("Promoted batch {batch}. Accepted by sample: {n:,}.", batch=batch, n=item_count),
    )
    BATCH_SENT_TO_REVIEW = (
        "batch.sent_to_review",
        "audit",
        lambda batch, item_count: msg("Sent batch {batch} to full review. Items: {n:,}.", batch=batch, n=item_count),
    )
    LLM_TASK_STARTED = (
        "llm_task.started",
        "model",
        lambda task, model, host: msg(
            "{task}: began sending to {model}, at {host}.", task=_LLM_TASK_NAMES[task], model=model, host=host
        ),
    )
    RELEASE_CREATED = (
        "release.created",
        "released",
        lambda name, item_count: nmsg(
            "Released {name} with {n:,} item.", "Released {name} with {n:,} items.", item_count, name=name
        ),
    )
    RELEASE_WITHDRAWN = (
        "release.withdrawn",
        "withdrawn",
        lambda name: msg("Withdrew {name}, which held an erased item.", name=name),
    )
    RELEASES_SCRUBBED = "releases.scrubbed", "scrubbed", lambda: msg("Removed an erased item from the releases.")
    RUN_ADDED = (
        "run.added",
        "run.added",
        lambda run_id, version: msg("Scored run {id} against {version}.", id=run_id, version=version),
    )
    RUN_REMOVED = (
        "run.removed",
        "run.removed",
        lambda run_id, version: msg("Removed run {id} from {version}.", id=run_id, version=version),
    )
    RUN_PUBLISHED = (
        "run.published",
        "run.published",
        lambda run_id: msg("Published the holdout metrics of run {id}.", id=run_id),
    )
    RUN_UNPUBLISHED = (
        "run.unpublished",
        "run.published",
        lambda run_id: msg("Unpublished the holdout metrics of run {id}.", id=run_id),
    )
    HOLDOUT_SUBMITTED = (
        "holdout.submitted",
        "run.holdout",
        lambda used_count, quota, name: msg(
            "Used run {n:,} of {most:,} on the holdout of {name}.", n=used_count, most=quota, name=name
        ),
    )
    HOLDOUT_PASSED = "holdout.passed", "run.decided", lambda run_id: msg("Passed holdout run {id}.", id=run_id)
    HOLDOUT_FAILED = "holdout.failed", "run.decided", lambda run_id: msg("Failed holdout run {id}.", id=run_id)
    SCAN_CREATED = "scan.created", "scanned", lambda name: msg("Scanned a corpus for {name}.", name=name)
    SCAN_DISCARDED = "scan.discarded", "scanned", lambda name: msg("Discarded a scan of {name}.", name=name)
    EXPORT_CREATED = "export.created", "exported", _format_export
    # A row that was already corrupt when the log was converted to codes.
    UNREADABLE = "unreadable", "unreadable", lambda **_: msg("This log entry cannot be read.")


DECISION_EVENT_CODES = (EventCode.ITEM_DECIDED, EventCode.ITEM_DECISION_UNDONE)
TAG_EVENT_CODES = (EventCode.TAG_ADDED, EventCode.TAG_REMOVED, EventCode.TAGS_IMPORTED)


class EventData(NamedTuple):
    """What a log row stores. The parameters must not name a user or quote an item, as either may be erased."""

    code: EventCode
    parameters: Mapping[str, Any]


def make_event(code: EventCode, /, **parameters: str | float | None) -> EventData:
    """Return the data for `record_event`. Raises `TypeError` if `parameters` are not those of the code's message."""
    code.format_message(**parameters)
    return EventData(code, parameters)


def format_event(code: str, parameters: Mapping[str, Any]) -> str:
    """Return the translatable message of a log row."""
    return EventCode(code).format_message(**parameters)
