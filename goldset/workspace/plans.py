"""The `plans` and `audits` namespaces."""

from collections.abc import Sequence

from goldset.services import planning, silver_audits
from goldset.services.imports.candidates import import_candidates
from goldset.workspace.namespace import Namespace, with_database, with_read_transaction, with_write_transaction


class PlansNamespace(Namespace):
    """Progress towards a project's target. `projects.change_settings` sets `target_size`, `mix` and `own_mix`."""

    get = with_read_transaction(planning.get_plan)
    pick = with_database(import_candidates)


class AuditsNamespace(Namespace):
    """Silver batches and their audits. If `batch` is omitted, the only batch that still has silver items is used."""

    terms = with_read_transaction(silver_audits.list_sampling_plans)
    start = with_write_transaction(silver_audits.start_audit)
    promote = with_write_transaction(silver_audits.promote_batch)
    review_all = with_write_transaction(silver_audits.review_batch)

    def list(self, project: str, batch: int | None = None) -> Sequence[silver_audits.SilverBatch]:
        """Return the silver batches, newest first, or only `batch`.

        An audit whose sample is fully labelled is decided.
        """
        with self.database.write() as connection:
            silver_audits.record_verdicts(connection, self.actor, project)
        with self.database.read() as connection:
            return silver_audits.list_batches(connection, self.actor, project, batch)
