"""Scan a corpus for a release's items. `scans.py` stores and reads the results."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from goldset.db.connection import Database
from goldset.domain.reporting import Progress, ignore_progress
from goldset.overlap.corpus import CorpusFile, find_files
from goldset.overlap.result import Contamination, CorpusMatch
from goldset.services.access import Actor, require_operator
from goldset.services.releases.versions import load_release_gold
from goldset.services.scans import save_scan
lazy from goldset.overlap.scan import scan_corpus

if TYPE_CHECKING:
    from goldset.datasets.gold_set import GoldSet


def scan_local_corpus(
    database: Database,
    actor: Actor,
    project: str,
    version: str,
    corpus: Sequence[str | PathLike[str]],
    *,
    encoding: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    keep: bool = True,
    with_holdout: bool = False,
    progress: Progress = ignore_progress,
) -> Contamination:
    """Scan local files, directories and globs for a release's items. With `keep`, store the result.

    A passage that matches a holdout item quotes its text, so it is returned only with `with_holdout`.
    """
    require_operator(actor)
    options = {"encoding": encoding, "workers": workers, "scheduler": scheduler, "progress": progress}
    paths = [fspath(path) for path in corpus]
    result = scan_files(database, actor, project, version, find_files(corpus), keep=keep, corpus=paths, **options)
    if with_holdout:
        return result
    holdout_ids = _get_holdout_ids(load_release_gold(database, actor, project, version))

    def redact_passages(matches: Sequence[CorpusMatch]) -> list[CorpusMatch]:
        return [replace(match, passage="") if match.id in holdout_ids else match for match in matches]

    return replace(result, contaminated=redact_passages(result.contaminated), review=redact_passages(result.review))


def scan_files(
    database: Database,
    actor: Actor,
    project: str,
    version: str,
    files: Sequence[CorpusFile],
    *,
    keep: bool,
    **options: Any,
) -> Contamination:
    """Scan `files` for a release's items, and store the result if `keep` is True. `options` go to `scan_corpus`."""
    gold = load_release_gold(database, actor, project, version)
    result = scan_corpus(gold, files, **options)
    if not keep:
        return result
    holdout_ids = _get_holdout_ids(gold)
    with database.write() as connection:
        return replace(result, scan=save_scan(connection, actor, project, version, result, holdout_ids))


def _get_holdout_ids(gold: GoldSet) -> set[str]:
    return set(gold.filter_items(gold.holdout).ids.to_pylist())
