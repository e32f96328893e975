"""Contamination scans of files in the job file store."""

from collections.abc import Sequence
from pathlib import Path

from goldset.db.connection import Database
from goldset.domain.reporting import Progress, ignore_progress
from goldset.jobs.files import get_file, iter_chunks
from goldset.overlap.corpus import CorpusFile
from goldset.overlap.result import Contamination
from goldset.services.access import Actor
from goldset.services.maintenance.copies import create_recorded_scratch_directory
from goldset.services.release_scans import scan_files


def scan_uploads(
    database: Database,
    actor: Actor,
    project: str,
    version: str,
    files: Sequence[str],
    *,
    progress: Progress = ignore_progress,
) -> Contamination:
    """Scan uploads for a release's items, and store the result. `files` are `StoredFile` ids."""
    with create_recorded_scratch_directory(database) as directory:
        corpus_files = []
        for index, file_id in enumerate(files):
            with database.read() as connection:
                stored_file = get_file(connection, actor, project, file_id)
            path = Path(directory, str(index))
            with path.open("wb") as output:
                output.writelines(iter_chunks(database, stored_file))
            corpus_files.append(CorpusFile(stored_file.name, str(path), stored_file.size, is_size_limited=True))
        names = [file.name for file in corpus_files]
        return scan_files(database, actor, project, version, corpus_files, keep=True, corpus=names, progress=progress)
