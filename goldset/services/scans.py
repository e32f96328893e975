"""Stored contamination scans of a project's releases."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import Connection, delete, insert, select

from goldset.db.bulk import insert_rows, iter_batches
from goldset.db.connection import AnyRow, AnySelect
from goldset.db.tables.accounts import users
from goldset.db.tables.releases import releases, scan_findings, scans
from goldset.domain.permissions import Permission
from goldset.domain.text import UNSTORABLE_PATTERN
from goldset.errors import NotFoundError
from goldset.i18n import msg
from goldset.overlap.result import Contamination, CorpusMatch, FileLocation, ScanCounts, ScanFindingKind, UnreadableFile
from goldset.serialization import deserialize, encode_json, serialize
from goldset.services.access import Actor, Project, load_project
from goldset.services.event_codes import EventCode, make_event
from goldset.services.events import record_event
from goldset.services.paging import Page, clip_id, read_page
from goldset.services.releases.repository import Release, load_release

_DETAIL_TYPES = {ScanFindingKind.UNREADABLE: UnreadableFile, ScanFindingKind.CANARY: FileLocation}


@dataclass(frozen=True)
class StoredScan:
    """A contamination scan that is stored with a release."""

    id: int
    version: str
    corpus: Sequence[str]
    counts: ScanCounts
    created_at: datetime
    created_by: str | None  # None for the command line
    # True if locations are hidden from this actor: a file name such as "violations.csv" can reveal a holdout label.
    withheld: bool


def save_scan(
    connection: Connection, actor: Actor, project: str, version: str, result: Contamination, holdout_ids: Set[str]
) -> int:
    """Store `result` with the release, and return the scan's id. `holdout_ids` marks the findings to redact."""
    loaded_project = load_project(connection, actor, project, Permission.SCORE)
    release = load_release(connection, loaded_project, version)
    release.require_not_withdrawn()
    corpus = [UNSTORABLE_PATTERN.sub("?", name) for name in result.corpus]
    row = {"release_id": release.id, "corpus": corpus, "counts": serialize(result.counts), "user_id": actor.user_id}
    scan_id: int = connection.execute(insert(scans).returning(scans.c.id), row).scalar_one()
    for batch in iter_batches(_serialize_findings(result)):
        rows = [
            (scan_id, kind, position, item_id, item_id in holdout_ids, detail)
            for kind, position, item_id, detail in batch
        ]
        insert_rows(connection, scan_findings, scan_findings.c.keys(), rows)
    record_event(connection, actor, loaded_project, make_event(EventCode.SCAN_CREATED, name=release.name))
    return scan_id


def list_scans(
    connection: Connection, actor: Actor, project: str, version: str | None = None, *, after: int | None = None
) -> Page[StoredScan]:
    """Return a page of the project's scans, or of one release's, newest first."""
    loaded_project = load_project(connection, actor, project, Permission.SCORE)
    query = _select_scans(loaded_project)
    if version is not None:
        query = query.where(scans.c.release_id == load_release(connection, loaded_project, version).id)
    return read_page(
        connection,
        query,
        scans.c.id,
        lambda rows: [_build_scan(actor, loaded_project, row) for row in rows],
        after=after,
        newest_first=True,
    )


def get_scan(connection: Connection, actor: Actor, project: str, id: int) -> StoredScan:
    """Return the summary of the stored scan `id`."""
    return _load_scan(connection, actor, load_project(connection, actor, project, Permission.SCORE), id)


def list_findings(
    connection: Connection, actor: Actor, project: str, id: int, kind: str, *, after: int | None = None
) -> Page[CorpusMatch | FileLocation | UnreadableFile | str]:
    """Return a page of a scan's findings of one `kind`, such as `contaminated` or `too_short`."""
    scan, finding_kind = get_scan(connection, actor, project, id), ScanFindingKind.parse(kind, field="kind")
    query = select(scan_findings).where(scan_findings.c.scan_id == scan.id, scan_findings.c.kind == finding_kind.value)
    after = None if after is None else min(after, 2**31 - 1)
    return read_page(
        connection,
        query,
        scan_findings.c.position,
        lambda rows: [_deserialize_finding(scan, row) for row in rows],
        after=after,
    )


def get_contaminated_ids(connection: Connection, actor: Actor, project: str, version: str) -> frozenset[str] | None:
    """Return the ids that any stored scan of the release found contaminated, or None if it was never scanned."""
    loaded_project = load_project(connection, actor, project, Permission.SCORE)
    return load_contaminated_ids(connection, load_release(connection, loaded_project, version))


def load_contaminated_ids(connection: Connection, release: Release) -> frozenset[str] | None:
    """Return the result of `get_contaminated_ids` for a release that is already authorized."""
    scan_ids = select(scans.c.id).where(scans.c.release_id == release.id)
    if connection.scalar(scan_ids.limit(1)) is None:
        return None
    conditions = scan_findings.c.scan_id.in_(scan_ids), scan_findings.c.kind == ScanFindingKind.CONTAMINATED.value
    return frozenset(connection.scalars(select(scan_findings.c.external_id).where(*conditions)))


def discard_scan(connection: Connection, actor: Actor, project: str, id: int) -> None:
    """Delete a scan, so that its items no longer count as contaminated."""
    loaded_project = load_project(connection, actor, project, Permission.MANAGE)
    scan = _load_scan(connection, actor, loaded_project, id)
    connection.execute(delete(scan_findings).where(scan_findings.c.scan_id == scan.id))
    connection.execute(delete(scans).where(scans.c.id == scan.id))
    record_event(
        connection,
        actor,
        loaded_project,
        make_event(EventCode.SCAN_DISCARDED, name=f"{loaded_project.name}@{scan.version}"),
    )


def _select_scans(project: Project) -> AnySelect:
    return (
        select(scans, releases.c.version, releases.c.public_manifest.is_not(None).label("sealed"), users.c.name)
        .join(releases, releases.c.id == scans.c.release_id)
        .outerjoin(users, users.c.id == scans.c.user_id)
        .where(releases.c.project_id == project.id, releases.c.withdrawn_at.is_(None))
    )


def _load_scan(connection: Connection, actor: Actor, project: Project, scan_id: int) -> StoredScan:
    if row := connection.execute(_select_scans(project).where(scans.c.id == clip_id(scan_id))).first():
        return _build_scan(actor, project, row)
    raise NotFoundError(msg("{project} has no scan {scan}.", project=project.name, scan=scan_id))


def _build_scan(actor: Actor, project: Project, row: AnyRow) -> StoredScan:
    is_withheld = bool(row.sealed) and row.user_id != actor.user_id and not project.has_permission(Permission.REVIEW)
    return StoredScan(
        row.id,
        row.version,
        () if is_withheld else row.corpus,
        deserialize(row.counts, ScanCounts),
        row.created_at,
        row.name,
        is_withheld,
    )


def _serialize_findings(result: Contamination) -> Iterator[tuple[str, int, str | None, str | None]]:
    for kind in ScanFindingKind:
        for position, finding in enumerate(getattr(result, kind)):
            item_id = finding if isinstance(finding, str) else getattr(finding, "id", None)
            yield (
                kind.value,
                position,
                item_id,
                None if isinstance(finding, str) else encode_json(serialize(finding)).decode(),
            )


def _deserialize_finding(scan: StoredScan, row: AnyRow) -> CorpusMatch | FileLocation | UnreadableFile | str:
    if row.detail is None:
        return str(row.external_id)
    finding: CorpusMatch | FileLocation | UnreadableFile = deserialize(
        row.detail, _DETAIL_TYPES.get(row.kind, CorpusMatch)
    )
    if isinstance(finding, CorpusMatch) and scan.withheld and row.holdout:
        return replace(finding, file="", line=0, passage="", also=())
    return finding
