"""Store each event as a code and parameters, in place of its kind and its English message template."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

BATCH_SIZE = 5000
CODES_BY_TEMPLATE = {
    "Made this person an admin.": "account.admin_granted",
    "Ended this person's time as an admin.": "account.admin_revoked",
    "Reactivated this account.": "account.reactivated",
    "Deactivated this account.": "account.deactivated",
    "Became the first admin.": "account.first_admin_created",
    "Set their password.": "account.password_set",
    "Made a link that sets this person's password.": "account.password_link_created",
    "Joined by single sign-on.": "account.sso_linked",
    "Erased a person's identity.": "account.erased",
    "Made an API token.": "token.created",
    "Revoked an API token.": "token.revoked",
    "Made a backup.": "backup.created",
    "Downloaded a backup.": "backup.downloaded",
    "Restored the backup of {time}.": "backup.restored",
    "Added the endpoint {name}, at {host}.": "endpoint.added",
    "Removed the endpoint {name}.": "endpoint.removed",
    "Made the project.": "project.created",
    "Archived the project.": "project.archived",
    "Brought the project back.": "project.unarchived",
    "Changed the quorum from {old} to {new}.": "project.quorum_changed",
    "Changed settings: {names}": "project.settings_changed",
    "Made these labels the positive ones: {labels}": "project.positive_labels_changed",
    "Erased an item's content in {project}.": "project.item_erased",
    "Added the label {name}.": "label.added",
    "Renamed the label {old} to {new}.": "label.renamed",
    "Added this person.": "member.added",
    "Gave this person the role {role}.": "member.role_changed",
    "Reactivated this person.": "member.reactivated",
    "Deactivated this person.": "member.deactivated",
    "Capped this person at {cap:,} items.": "member.cap_set",
    "Lifted this person's cap.": "member.cap_removed",
    "Matched an imported annotator to this person.": "annotator.matched",
    "Declared an imported annotator and the member of the same name to be different people.": (
        "annotator.declared_different"
    ),
    "Imported {file}. Items added: {added:,}. Items updated: {updated:,}. Votes: {votes:,}. Gold labels: {gold:,}.": (
        "import.finished"
    ),
    "An import changed the item.": "item.updated",
    "Decided the item.": "item.decided",
    "Undid the decision.": "item.decision_undone",
    "Reopened the item.": "item.reopened",
    "Reopened the item, because an import changed it.": "item.reopened_by_import",
    "Reopened the item because the clause {code} changed.": "item.reopened_by_clause",
    "Asked for one more vote.": "item.annotation_requested",
    "Changed the category from {old} to {new}.": "item.category_changed",
    "Erased the item's content.": "item.erased",
    "Decided {n:,} item.": "items.resolved",
    "Added the tag {tag}.": "tag.added",
    "Removed the tag {tag}.": "tag.removed",
    "An import changed the item's tags.": "tags.imported",
    "Marked a pair of duplicates as intended.": "duplicate.allowed",
    "A pair is no longer marked as intended.": "duplicate.disallowed",
    "Added the clause {code}.": "clause.added",
    "Changed the clause {code}.": "clause.changed",
    "Retired the clause {code}.": "clause.retired",
    "Kept the gold that rests on {code}.": "clause.acknowledged",
    "Changed the policy's instructions.": "instructions.changed",
    "Published the item as a worked example of {code}.": "example.published",
    "Stopped showing the item as a worked example of {code}.": "example.unpublished",
    "Began the audit of batch {batch}: a sample of {size:,}, a limit of {limit:.1%}, and errors allowed: {allowed}.": (
        "audit.started"
    ),
    "The audit of batch {batch} ended: {verdict}.": "audit.finished",
    "Promoted batch {batch}. Accepted by sample: {n:,}.": "batch.promoted",
    "Sent batch {batch} to full review. Items: {n:,}.": "batch.sent_to_review",
    "{task}: began sending to {model}, at {host}.": "llm_task.started",
    "Released {name} with {n:,} item.": "release.created",
    "Withdrew {name}, which held an erased item.": "release.withdrawn",
    "Removed an erased item from the releases.": "releases.scrubbed",
    "Scored run {id} against {version}.": "run.added",
    "Removed run {id} from {version}.": "run.removed",
    "Published the holdout metrics of run {id}.": "run.published",
    "Unpublished the holdout metrics of run {id}.": "run.unpublished",
    "Used run {n:,} of {most:,} on the holdout of {name}.": "holdout.submitted",
    "Passed holdout run {id}.": "holdout.passed",
    "Failed holdout run {id}.": "holdout.failed",
    "Scanned a corpus for {name}.": "scan.created",
    "Discarded a scan of {name}.": "scan.discarded",
    "{what} ({format}).": "export.created",
    "{what} ({format}), with the holdout's answers.": "export.created",
}
# The template placeholders whose parameter has another name.
PARAMETER_NAMES = {
    "import.finished": {"votes": "annotations"},
    "items.resolved": {"n": "item_count"},
    "audit.started": {"size": "sample_size", "allowed": "max_error_count"},
    "audit.finished": {"verdict": "passed"},
    "batch.promoted": {"n": "item_count"},
    "batch.sent_to_review": {"n": "item_count"},
    "release.created": {"n": "item_count"},
    "export.created": {"what": "content"},
    "run.added": {"id": "run_id"},
    "run.removed": {"id": "run_id"},
    "run.published": {"id": "run_id"},
    "run.unpublished": {"id": "run_id"},
    "holdout.submitted": {"n": "used_count", "most": "quota"},
    "holdout.passed": {"id": "run_id"},
    "holdout.failed": {"id": "run_id"},
}
# The stored value for each template that was nested in another.
VALUES_BY_TEMPLATE = {
    "Violation": "violation",
    "Safe": "safe",
    "Trap": "trap",
    "Edge case": "edge",
    "No category": None,
    "Annotator": "annotator",
    "Engineer": "engineer",
    "Gold owner": "owner",
    "Judging a release": "run",
    "Drafting items": "draft",
    "Pre-labelling": "label",
    "Passed": True,
    "Failed": False,
    "Exported {name}": "release",
    "Exported the inputs of {name}": "inputs",
    "Exported the inputs of {name}, including the holdout": "inputs",
    "Exported the annotations of {name}": "annotations",
}


def upgrade() -> None:
    """Convert each distinct message once, because a bulk action logs the same one for every item."""
    connection = op.get_bind()
    connection.exec_driver_sql("CREATE TEMPORARY TABLE event_conversions (message TEXT, code TEXT, parameters TEXT)")
    insert = sa.text("INSERT INTO event_conversions VALUES (:message, :code, :parameters)")
    for messages in connection.scalars(sa.text("SELECT DISTINCT message FROM events")).partitions(BATCH_SIZE):
        connection.execute(insert, [build_conversion(message) for message in messages])
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("CREATE INDEX ix_event_conversions_message ON event_conversions (message)")
    else:
        connection.exec_driver_sql("ANALYZE event_conversions")  # autovacuum never analyzes a temporary table
    for statement in (
        "UPDATE events SET kind = c.code, message = c.parameters "
        "FROM event_conversions c WHERE c.message = events.message",
        "DROP TABLE event_conversions",
        "ALTER TABLE events RENAME COLUMN kind TO code",
        "ALTER TABLE events RENAME COLUMN message TO parameters",
    ):
        connection.exec_driver_sql(statement)


def build_conversion(message: str) -> dict[str, str]:
    try:
        code, parameters = convert_message(json.loads(message))
    except ValueError, LookupError, TypeError, AttributeError:
        # A corrupt row must not keep the database from opening. It keeps its text, for `goldset check` to report.
        return {"message": message, "code": "unreadable", "parameters": message}
    text = json.dumps(parameters, ensure_ascii=False, separators=(",", ":"))
    return {"message": message, "code": code, "parameters": text}


def convert_message(message: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the code and parameters for a `{"template", "values"}` object."""
    code = CODES_BY_TEMPLATE[message["template"]]
    new_names = PARAMETER_NAMES.get(code, {})
    parameters = {
        new_names.get(name, name): VALUES_BY_TEMPLATE[value["template"]] if isinstance(value, dict) else value
        for name, value in message["values"].items()
    }
    if code == "export.created":
        what = message["values"]["what"]
        parameters["name"] = what["values"]["name"]
        parameters["with_holdout"] = "holdout" in message["template"] + what["template"]
    return code, parameters
