"""The `policy` namespace."""

from goldset.domain import policy as domain
from goldset.domain.permissions import Permission
from goldset.services.access import load_project
from goldset.services.policy import clauses, gold_links
from goldset.workspace.namespace import Namespace, with_read_transaction, with_write_transaction
lazy from goldset.importers.policy import read_policy
lazy from goldset.tabular.reader import Source


class PolicyNamespace(Namespace):
    """A project's clauses and worked examples, and the gold items that cite a changed clause."""

    get = with_read_transaction(clauses.get_policy)
    retired = with_read_transaction(clauses.list_retired_clauses)
    versions = with_read_transaction(clauses.list_clause_versions)
    write = with_write_transaction(clauses.write_clause)
    retire = with_write_transaction(clauses.retire_clause)
    write_instructions = with_write_transaction(clauses.write_instructions)
    count_affected = with_read_transaction(gold_links.count_affected_items)
    affected = with_read_transaction(gold_links.list_affected_items)
    reopen_affected = with_write_transaction(gold_links.reopen_affected_items)
    keep_affected = with_write_transaction(gold_links.acknowledge_clause_change)
    publish = with_write_transaction(gold_links.publish_example)
    unpublish = with_write_transaction(gold_links.unpublish_example)
    example_of = with_read_transaction(gold_links.list_example_clause_codes)
    worked_examples = with_read_transaction(gold_links.list_worked_examples)

    def import_file(
        self,
        project: str,
        source: Source,
        *,
        retire_missing: bool = False,
        dry_run: bool = False,
        encoding: str | None = None,
        replaces: int | None = None,
    ) -> clauses.PolicyImport:
        """Add and update clauses from Markdown or a table. Importing the same file again changes nothing.

        If `replaces` is a policy version and a later version exists, the import fails with a conflict.
        """
        policy = self._read_policy_file(project, source, encoding)
        with self.database.write() as connection:
            return clauses.import_policy(
                connection,
                self.actor,
                project,
                policy,
                retire_missing=retire_missing,
                dry_run=dry_run,
                replaces=replaces,
            )

    def preview_file(self, project: str, source: Source, *, retire_missing: bool = False) -> clauses.PolicyPreview:
        """Return what `import_file` would change, with each clause's text before and after."""
        policy = self._read_policy_file(project, source)
        with self.database.read() as connection:
            return clauses.preview_import(connection, self.actor, project, policy, retire_missing=retire_missing)

    def _read_policy_file(self, project: str, source: Source, encoding: str | None = None) -> domain.PolicyDocument:
        with self.database.read() as connection:
            labels = load_project(connection, self.actor, project, Permission.DECIDE).labels
        return read_policy(source, labels.names, encoding=encoding)
