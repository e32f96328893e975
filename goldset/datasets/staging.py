"""Atomic output through staging directories.

A stage is a hidden working directory named `.goldset-*.partial`. One that a killed process leaves is removed later.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import filelock

from goldset.errors import ConflictError, GoldsetError, UnavailableError
from goldset.i18n import msg, param
lazy from goldset.datasets.manifest import MANIFEST_FILE, open_bundle, parse_manifest

_PREFIX, _SUFFIX = ".goldset-", ".partial"
STAGE_PATTERN = f"{_PREFIX}*{_SUFFIX}"
# The operating system releases this lock when the stage's process ends, however it ends.
_LOCK_NAME = "lock"
_MAX_IDLE_SECONDS = 3600


@contextmanager
def create_stage(directory: Path, tag: str = "") -> Iterator[Path]:
    """Create a private stage in `directory`, with `tag` in its name, after removing the abandoned ones there."""
    remove_abandoned_stages(directory)
    with (
        tempfile.TemporaryDirectory(dir=directory, prefix=f"{_PREFIX}{tag}", suffix=_SUFFIX) as stage,
        filelock.FileLock(Path(stage, _LOCK_NAME)),
    ):
        yield Path(stage)


def has_tag(stage: Path, tag: str) -> bool:
    return stage.name.startswith(f"{_PREFIX}{tag}")


def remove_abandoned_stages(directory: Path) -> None:
    """Remove the stages in `directory` whose process has ended, ignoring those that cannot be removed."""
    for stage in directory.glob(STAGE_PATTERN):
        with suppress(OSError):
            # Without a lock file, only its age shows that a stage is abandoned.
            if _is_idle(stage) or ((stage / _LOCK_NAME).exists() and not is_empty(stage) and not is_locked(stage)):
                remove_stage(stage)


def remove_stage(stage: Path) -> None:
    """Remove `stage`, which another process may be removing too."""
    while stage.exists():
        with suppress(FileNotFoundError):
            shutil.rmtree(stage)


def is_empty(stage: Path) -> bool:
    """Return True if `stage` holds no data. Its process may then be about to lock it."""
    return all(path.name == _LOCK_NAME for path in stage.iterdir())


def is_locked(stage: Path) -> bool:
    """Return True if the process that created `stage` is still using it."""
    if not (stage / _LOCK_NAME).exists():
        return False
    try:
        with filelock.FileLock(stage / _LOCK_NAME, timeout=0):
            return False
    except filelock.Timeout:
        return True


def _is_idle(stage: Path) -> bool:
    modified_at = max(path.lstat().st_mtime for path in [stage, *stage.rglob("*")])
    return modified_at < time.time() - _MAX_IDLE_SECONDS and not is_locked(stage)


@contextmanager
def stage_output(path: Path, *, is_directory: bool, force: bool, tag: str = "") -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds. An existing `path` requires `force`."""
    target = path.resolve()
    try:
        _check_replaceable(target, is_directory=is_directory, force=force)
        target.parent.mkdir(parents=True, exist_ok=True)
        with create_stage(target.parent, tag) as stage:
            yield (staged_path := Path(stage, "new"))
            for file in filter(Path.is_file, [staged_path, *staged_path.rglob("*")]):
                with file.open("r+b") as stream:
                    os.fsync(stream.fileno())
            _check_replaceable(target, is_directory=is_directory, force=force)
            if target.is_dir():
                _replace_directory(target, staged_path, Path(stage, "old"))
            else:
                staged_path.replace(target)
    except OSError as error:
        raise UnavailableError(msg("Cannot write {path}: {cause}.", path=str(path), cause=error.strerror)) from error


def _replace_directory(target: Path, source: Path, backup: Path) -> None:
    target.rename(backup)
    try:
        source.rename(target)
    except BaseException:
        backup.rename(target)
        raise


def _check_replaceable(target: Path, *, is_directory: bool, force: bool) -> None:
    if target == Path.cwd():
        raise ConflictError(
            msg("The export path must not be the current directory; got {path}.", path=str(target)), field="path"
        )
    if not target.exists() or (is_directory and target.is_dir() and not any(target.iterdir())):
        return
    if not force:
        raise ConflictError(
            msg(
                "{path} exists. Choose another name, or replace it with {force}.",
                path=str(target),
                force=param("force"),
            )
        )
    if not (_contains_only_export(target) if is_directory else target.is_file()):
        raise ConflictError(
            msg(
                "{path} holds something other than an export, so not even {force} replaces it.",
                path=str(target),
                force=param("force"),
            )
        )


def _contains_only_export(target: Path) -> bool:
    try:
        bundle = open_bundle(target) if target.is_dir() else None
        listed_files = parse_manifest(bundle.read_member(MANIFEST_FILE), bundle.name).get("files") if bundle else None
    except GoldsetError:
        return False
    return bundle is not None and isinstance(listed_files, dict) and set(bundle.files) <= {MANIFEST_FILE, *listed_files}
