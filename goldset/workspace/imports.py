"""The `imports` namespace."""

from goldset.services.imports import entrypoints
from goldset.services.imports.annotators import list_annotators, match_annotator
from goldset.workspace.namespace import Namespace, with_database, with_read_transaction, with_write_transaction


class ImportsNamespace(Namespace):
    """Imports of items, annotations, gold labels and decisions. Keywords match the options of `goldset import`."""

    add = with_database(entrypoints.import_items)
    create = with_database(entrypoints.import_new_project)
    preview = with_database(entrypoints.preview_items)
    resolve = with_database(entrypoints.import_decisions)
    preview_resolve = with_database(entrypoints.preview_decisions)
    annotators = with_read_transaction(list_annotators)
    match = with_write_transaction(match_annotator)
