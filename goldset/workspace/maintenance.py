"""The `upkeep` namespace, `goldset.restore` and `goldset.check`."""

from contextlib import closing
from pathlib import Path
from typing import IO

from goldset import settings
from goldset.db.connection import Database
from goldset.domain.arguments import validate_arguments
from goldset.domain.reporting import Progress, ignore_progress
from goldset.services.access import require_admin, require_operator
from goldset.services.maintenance import backups, purge
from goldset.services.maintenance.integrity import IntegrityReport, check_database
from goldset.services.maintenance.restore import RestoreResult, restore_backup
from goldset.workspace.namespace import Namespace, with_database


class MaintenanceNamespace(Namespace):
    """Backups, integrity checks and erasure. Only an admin can use these."""

    preview_item_erasure = with_database(purge.preview_item_purge)
    preview_person_erasure = with_database(purge.preview_person_purge)
    erase_item = with_database(purge.purge_item)
    erase_person = with_database(purge.purge_person)
    erase_traces = with_database(purge.purge_traces)

    def backup(
        self, path: settings.DatabaseLocation, *, force: bool = False, progress: Progress = ignore_progress
    ) -> backups.BackupResult:
        """Write the whole database to one file, without blocking other users. `force` overwrites an existing backup."""
        require_operator(self.actor)
        return backups.create_backup(self.database, self.actor, str(path), force, progress)

    def backup_to(self, file: IO[bytes], *, progress: Progress = ignore_progress) -> str:
        """Write a backup to an open binary file, and return a suggested file name."""
        require_admin(self.actor)
        backups.stream_backup(self.database, self.actor, file, progress)
        return backups.make_backup_name()

    def restore(
        self,
        path: settings.DatabaseLocation,
        *,
        force: bool = False,
        allow_damage: bool = False,
        safety_directory: settings.DatabaseLocation | None = None,
        progress: Progress = ignore_progress,
    ) -> RestoreResult:
        """Restore a backup into this database. Use `goldset.restore` if the database cannot be opened."""
        require_operator(self.actor)
        return restore(
            path,
            self.database.location,
            force=force,
            allow_damage=allow_damage,
            safety_directory=safety_directory,
            progress=progress,
        )

    def check(self, *, progress: Progress = ignore_progress) -> IntegrityReport:
        """Verify the database, every derived state, every image and every release."""
        require_admin(self.actor)
        return check_database(self.database, progress)


@validate_arguments
def restore(
    path: settings.DatabaseLocation,
    db: settings.DatabaseLocation | None = None,
    *,
    force: bool = False,
    dry_run: bool = False,
    allow_damage: bool = False,
    safety_directory: settings.DatabaseLocation | None = None,
    progress: Progress = ignore_progress,
) -> RestoreResult:
    """Verify a backup and restore it into the database `db`, atomically.

    Existing data is replaced only with `force`. That fails while a server is running, and first writes a safety copy to
    `safety_directory`: by default the SQLite file's directory or, for PostgreSQL, the backup's.
    """
    return restore_backup(
        settings.get_database_location(db),
        Path(path),
        force=force,
        dry_run=dry_run,
        allow_damage=allow_damage,
        safety_directory=None if safety_directory is None else Path(safety_directory),
        progress=progress,
    )


@validate_arguments
def check(db: settings.DatabaseLocation | None = None, *, progress: Progress = ignore_progress) -> IntegrityReport:
    """Verify a database as `workspace.upkeep.check` does, even if it is too damaged to open."""
    with closing(Database(settings.get_database_location(db), create=False)) as database:
        return check_database(database, progress)
