"""The migration from format 0001 leaves only versioned documents."""

from pathlib import Path

import pytest
from sqlalchemy import text

from goldset.i18n import Message
from goldset.scoring.results import ScoreReport
from goldset.serialization import decode_json, deserialize
from tests.stored.recording import find_mismatches

DOCUMENT_COLUMNS = (
    "runs.layout runs.overall runs.report jobs.outcome model_tasks.result model_tasks.settings "
    "endpoints.settings scans.counts scan_findings.detail"
)


@pytest.fixture
def restored(workspace):
    workspace.upkeep.restore(Path(__file__).parent / "0001-full" / "goldset.backup")
    return workspace


def test_migrated_documents_have_version_and_no_class_name(restored):
    with restored.database.read() as connection:
        for column in DOCUMENT_COLUMNS.split():
            query = text(f"SELECT {column} FROM {column.partition('.')[0]} WHERE {column} IS NOT NULL")
            documents = connection.scalars(query).all()
            assert {decode_json(document)["format_version"] for document in documents} == {1}, column
            assert not [document for document in documents if '"Estimate"' in document], column


def test_migrated_remote_scoring_result_deserializes(restored):
    results = {
        job.arguments["frozen"]: job.result
        for job in restored.jobs.list("shop").rows
        if job.result and "frozen" in job.arguments
    }

    report = deserialize(results[True], ScoreReport)

    assert isinstance(report.summary, Message)
    assert list(find_mismatches(results[False], report.to_dict())) == []
