"""The `scans` and `duplicates` namespaces."""

from goldset.jobs.upload_scans import scan_uploads
from goldset.services import duplicates, release_scans, scans
from goldset.workspace.namespace import Namespace, with_database, with_read_transaction, with_write_transaction


class ScansNamespace(Namespace):
    """Contamination scans of releases."""

    run = with_database(release_scans.scan_local_corpus)
    run_on_uploads = with_database(scan_uploads)
    list = with_read_transaction(scans.list_scans)
    get = with_read_transaction(scans.get_scan)
    findings = with_read_transaction(scans.list_findings)
    contaminated = with_read_transaction(scans.get_contaminated_ids)
    discard = with_write_transaction(scans.discard_scan)


class DuplicatesNamespace(Namespace):
    """Exact and near duplicates among a project's items. No method merges or deletes an item."""

    find = with_database(duplicates.find_project_duplicates)
    latest = with_read_transaction(duplicates.get_latest_search)
    list = with_read_transaction(duplicates.list_pairs)
    mark = with_write_transaction(duplicates.mark_intended)
