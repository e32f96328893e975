"""The `releases` namespace."""

from goldset.services.releases import exports, repository, versions
from goldset.workspace.namespace import Namespace, with_database, with_read_transaction


class ReleasesNamespace(Namespace):
    """Immutable, named versions of a project's gold items."""

    list = with_read_transaction(repository.list_releases)
    get = with_read_transaction(repository.get_release)
    readiness = with_read_transaction(repository.get_readiness)
    create = with_database(versions.create_release)
    check = with_database(versions.check_release_request)
    gold = with_database(versions.load_release_gold)
    items = with_database(versions.list_release_items)
    diff = with_database(versions.diff_releases)
    compare = with_database(versions.compare_releases)
    changed_items = with_database(versions.list_changed_items)
    export = with_database(exports.export_release)
    export_annotations = with_database(exports.export_annotations)
