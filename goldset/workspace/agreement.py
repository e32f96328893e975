"""The `agreement` namespace."""

from goldset.workspace.namespace import Namespace
lazy from goldset.interrater.report import AgreementReport, QualityReport
lazy from goldset.services.agreement import measure_project_agreement
lazy from goldset.services.quality import assess_annotators


class AgreementNamespace(Namespace):
    """Inter-annotator agreement and annotator quality."""

    def measure(self, project: str, *, level: str | None = None, category: str | None = None) -> AgreementReport:
        """Measure agreement among the project's annotators, on all items or on one `category`.

        `level` is `nominal`, `ordinal` or `interval`. The default depends on the project's kind.
        """
        with self.database.read() as connection:
            return measure_project_agreement(connection, self.actor, project, level, category)

    def quality(self, project: str, *, quick: bool = False) -> QualityReport:
        """Return each annotator's quality metrics, and the clauses that cause disputes.

        With `quick`, a large project is sampled.
        """
        with self.database.read() as connection:
            return assess_annotators(connection, self.actor, project, quick=quick)
