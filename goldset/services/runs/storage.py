"""Stores a run's columns as compressed blocks, and loads them lazily."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sqlalchemy import Connection, insert, select, update

from goldset.datasets.gold_set import GoldSet
from goldset.db.bulk import iter_batches
from goldset.db.tables.releases import run_blocks, runs
from goldset.scoring.aligned_run import AlignedRun, RowIndices, RunColumns
from goldset.scoring.alignment import get_split_gold
from goldset.scoring.results import ScoreReport
from goldset.serialization import deserialize, serialize
from goldset.services import events
from goldset.services.access import Actor, Project
from goldset.services.event_codes import EventCode, make_event
from goldset.services.releases.repository import Release
from goldset.services.releases.storage import ConnectionFactory
from goldset.tabular.arrays import combine_chunks, to_arrow, to_numpy, to_string_array
from goldset.tabular.blocks import BLOCK_ROWS, deserialize_array, serialize_array

TEXT_COLUMNS = frozenset({"answer", "words", "error", "evidence", "unknown_codes", "query", "document"})


@dataclass(frozen=True)
class RunLayout:
    """The stored fields of a `RunColumns`, other than its name and its columns' values."""

    columns: frozenset[str]
    size: int
    threshold: float | None
    extra: int
    unranked: int
    notes: tuple[str, ...]
    clause_codes: tuple[str, ...] = ()
    clause_thresholds: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class SerializedRun:
    """One split of a run, scored and serialized in advance so that the write transaction is short."""

    aligned_run: AlignedRun
    overall: ScoreReport
    report: ScoreReport
    blocks: Sequence[tuple[str, int, bytes]]


def compute_run_digest(run_splits: Sequence[AlignedRun]) -> str:
    """Return a hash of the run's predictions, independent of its name and of the file's row order."""
    digest = hashlib.sha256()
    for aligned_run in run_splits:
        run = aligned_run.run
        digest.update(repr((aligned_run.holdout, run.threshold)).encode())
        if run.clause_codes:
            thresholds = sorted((code, float(value)) for code, value in run.clause_thresholds.items())
            digest.update(repr((run.clause_codes, thresholds)).encode())
        for name in sorted(run.columns - TEXT_COLUMNS):
            digest.update(name.encode() + run.read_numbers(name).tobytes())
        for name in sorted(run.columns & {"query", "document", "evidence"}):
            digest.update("\x00".join(run.get_texts(name, np.arange(run.row_count))).encode())
    return digest.hexdigest()


def iter_run_blocks(run: RunColumns) -> Iterator[tuple[str, int, bytes]]:
    """Yield the column name, the block number and the serialized data of each block of `run`."""
    for name in sorted(run.columns - TEXT_COLUMNS):
        yield name, 0, serialize_array(to_arrow(run.read_numbers(name)))
    for name in sorted(run.columns & TEXT_COLUMNS):
        for number, start in enumerate(range(0, run.row_count, BLOCK_ROWS)):
            yield (
                name,
                number,
                serialize_array(run.read_texts(name, np.arange(start, min(start + BLOCK_ROWS, run.row_count)))),
            )


def find_run_ids(connection: Connection, release_id: int, run_splits: Sequence[AlignedRun]) -> list[int | None]:
    """Return the id of the stored row for each of `run_splits`, or None where there is none.

    Two splits of one run share `digest`. A row that was stored alone can be paired later, and a paired row also serves
    a request for its split alone.
    """
    digest = compute_run_digest(run_splits)
    run_ids = []
    for aligned_run in run_splits:
        split_digest = digest if len(run_splits) == 1 else compute_run_digest([aligned_run])
        matches = runs.c.split_digest == digest if len(run_splits) == 1 else runs.c.digest.in_([digest, split_digest])
        query = select(runs.c.id).where(runs.c.release_id == release_id, runs.c.holdout == aligned_run.holdout, matches)
        preference = (runs.c.digest == digest).desc(), (runs.c.name == aligned_run.run.name).desc(), runs.c.id
        run_ids.append(connection.scalar(query.order_by(*preference).limit(1)))
    return run_ids


def save_run(
    connection: Connection, actor: Actor, project: Project, release: Release, splits: Sequence[SerializedRun]
) -> list[int]:
    """Store the splits that are not stored yet, and return the id of each. `project` must be loaded for writing."""
    run_splits = [split.aligned_run for split in splits]
    digest, stored_ids, run_ids = compute_run_digest(run_splits), find_run_ids(connection, release.id, run_splits), []
    for split, run_id in zip(splits, stored_ids, strict=True):
        run_ids.append(_insert_run(connection, actor, release, digest, split) if run_id is None else run_id)
    if len(splits) > 1:
        connection.execute(update(runs).where(runs.c.id.in_(run_ids)).values(digest=digest))
    if None in stored_ids:
        event = make_event(EventCode.RUN_ADDED, run_id=run_ids[stored_ids.index(None)], version=release.version)
        events.record_event(connection, actor, project, event)
    return run_ids


def _insert_run(connection: Connection, actor: Actor, release: Release, digest: str, split: SerializedRun) -> int:
    run = split.aligned_run.run
    row = {
        "release_id": release.id,
        "holdout": split.aligned_run.holdout,
        "digest": digest,
        "split_digest": compute_run_digest([split.aligned_run]),
        "name": run.name,
        "user_id": actor.user_id,
        "layout": serialize(
            RunLayout(
                run.columns,
                run.row_count,
                run.threshold,
                run.extra_count,
                run.unranked_count,
                run.notes,
                run.clause_codes,
                run.clause_thresholds,
            )
        ),
        "overall": serialize(split.overall),
        "report": serialize(replace(split.report, mistakes=(), gates=(), holdout=None)),
    }
    run_id: int = connection.execute(insert(runs).returning(runs.c.id), row).scalar_one()
    for batch in iter_batches(split.blocks, 64):
        rows = [{"run_id": run_id, "name": name, "number": number, "data": data} for name, number, data in batch]
        connection.execute(insert(run_blocks), rows)
    return run_id


def load_aligned_run(connection: Connection, connect: ConnectionFactory, gold: GoldSet, run_id: int) -> AlignedRun:
    """Return a stored run aligned with its split of `gold`, the entire release. `connect` reads columns lazily."""
    row = connection.execute(select(*runs.c["name", "holdout", "layout"]).where(runs.c.id == run_id)).one()
    layout: RunLayout = deserialize(row.layout, RunLayout)
    run = RunColumns(
        name=row.name,
        row_count=layout.size,
        columns=layout.columns,
        read_numbers=partial(_read_numbers, connect, run_id),
        read_texts=partial(_read_texts, connect, run_id),
        threshold=layout.threshold,
        extra_count=layout.extra,
        unranked_count=layout.unranked,
        notes=layout.notes,
        clause_codes=layout.clause_codes,
        clause_thresholds=layout.clause_thresholds,
    )
    return AlignedRun(get_split_gold(gold, row.holdout), run, row.holdout)


def _read_numbers(connect: ConnectionFactory, run_id: int, name: str) -> NDArray[Any]:
    return to_numpy(_read_blocks(connect, run_id, name, [0])[0])


def _read_texts(connect: ConnectionFactory, run_id: int, name: str, rows: RowIndices) -> pa.Array:
    block_numbers, block_indices = np.unique(rows // BLOCK_ROWS, return_inverse=True)
    blocks = _read_blocks(connect, run_id, name, block_numbers.tolist())
    if len(blocks) < len(block_numbers) or not blocks:  # erased with its release
        return to_string_array([""] * len(rows))
    return combine_chunks(pa.chunked_array(blocks)).take(to_arrow(block_indices * BLOCK_ROWS + rows % BLOCK_ROWS))


def _read_blocks(connect: ConnectionFactory, run_id: int, name: str, block_numbers: Sequence[int]) -> list[pa.Array]:
    query = select(run_blocks.c.data).where(run_blocks.c.run_id == run_id, run_blocks.c.name == name)
    with connect() as session:
        return [
            deserialize_array(data)
            for batch in iter_batches(block_numbers, 256)
            for data in session.scalars(query.where(run_blocks.c.number.in_(batch)).order_by(run_blocks.c.number))
        ]
