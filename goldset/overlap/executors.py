"""Runs a scan's work units in this process, in a process pool, or on a Dask cluster."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager
from functools import partial
from typing import Any

lazy import distributed
lazy import loky

from goldset.errors import InvalidInputError, UnavailableError, require_extra
from goldset.i18n import msg
from goldset.overlap.work_units import (
    ReportBytes,
    ScanWorkUnit,
    Shard,
    WorkUnitResult,
    build_targets,
    run_work_unit,
)

Executor = Callable[[Shard, Sequence[ScanWorkUnit], ReportBytes], Iterator[WorkUnitResult]]

_POLL_SECONDS = 0.1
_DASK_TIMEOUT_SECONDS = 60
# A smaller scan finishes in less time than worker processes take to start.
_MIN_MULTIPROCESS_BYTES = 16_000_000
_progress_queue: Any = None  # in a worker process, the queue for its progress


@contextmanager
def open_executor(workers: int | None, scheduler: str | None, total_bytes: int) -> Iterator[tuple[Executor, int]]:
    """Yield a function that runs work units, and its parallelism. `total_bytes` decides whether to start processes."""
    if workers is not None and workers < 1:
        raise InvalidInputError(
            msg("The worker count must be at least 1; got {workers}.", workers=workers), field="workers"
        )
    if scheduler is not None:
        with _connect_dask(scheduler) as client:
            yield partial(_run_on_dask, client), max(sum(client.nthreads().values()), 1)
    elif workers == 1 or (workers is None and total_bytes < _MIN_MULTIPROCESS_BYTES):
        try:
            yield _run_in_process, 1
        finally:
            build_targets.cache_clear()
    else:
        # Unlike multiprocessing, loky does not run the caller's script again in each worker.
        workers = workers or loky.cpu_count()
        progress_queue = loky.backend.get_context().SimpleQueue()
        pool = loky.ProcessPoolExecutor(workers, initializer=_set_progress_queue, initargs=(progress_queue,))
        try:
            yield partial(_run_in_pool, pool, progress_queue), workers
        except loky.BrokenProcessPool as error:
            raise UnavailableError(
                msg("A worker was stopped, perhaps for lack of memory. Try fewer workers.")
            ) from error
        finally:
            pool.shutdown(kill_workers=True)


def _run_in_process(shard: Shard, units: Sequence[ScanWorkUnit], report_bytes: ReportBytes) -> Iterator[WorkUnitResult]:
    return (run_work_unit(shard, unit, report_bytes) for unit in units)


def _set_progress_queue(progress_queue: Any) -> None:
    global _progress_queue
    _progress_queue = progress_queue


def _run_with_progress(shard: Shard, unit: ScanWorkUnit) -> WorkUnitResult:
    unreported_bytes = 0

    def report_bytes(size: int) -> None:
        nonlocal unreported_bytes
        unreported_bytes += size
        if unreported_bytes > 1_000_000:
            _progress_queue.put(unreported_bytes)
            unreported_bytes = 0

    return run_work_unit(shard, unit, report_bytes)


def _run_in_pool(
    pool: Any, progress_queue: Any, shard: Shard, units: Sequence[ScanWorkUnit], report_bytes: ReportBytes
) -> Iterator[WorkUnitResult]:
    pending = {pool.submit(_run_with_progress, shard, unit) for unit in units}
    while pending:
        finished, pending = wait(pending, _POLL_SECONDS)
        report_bytes(0)
        while not progress_queue.empty():
            report_bytes(progress_queue.get())
        yield from (future.result() for future in finished)


def _connect_dask(scheduler: str) -> Any:
    with require_extra("dask"):
        from distributed import Client

    try:
        return Client(scheduler, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        message = msg("No Dask scheduler answers at {address}.", address=scheduler)
        raise UnavailableError(message, field="scheduler") from error


def _run_on_dask(
    client: Any, shard: Shard, units: Sequence[ScanWorkUnit], report_bytes: ReportBytes
) -> Iterator[WorkUnitResult]:
    # Submit the shard as a task, which the scheduler can rerun. Scattered data would be lost with its worker.
    shard_future = client.submit(partial(Shard, shard.texts, shard.exact_count), pure=False)
    futures = client.map(run_work_unit, [shard_future] * len(units), units, pure=False)
    pending, seconds_without_workers = dict(zip(futures, units, strict=True)), 0.0
    try:
        while pending:
            time.sleep(_POLL_SECONDS)
            seconds_without_workers = 0 if client.nthreads() else seconds_without_workers + _POLL_SECONDS
            if seconds_without_workers > _DASK_TIMEOUT_SECONDS:
                raise UnavailableError(msg("The Dask scheduler has no workers."), field="scheduler")
            for future in [future for future in pending if future.done()]:
                yield future.result(_DASK_TIMEOUT_SECONDS)
                report_bytes(pending.pop(future).size)
            report_bytes(0)
    except (OSError, CancelledError, ImportError, distributed.KilledWorker) as error:
        message = msg("The scan failed on Dask. Each worker needs this version of goldset. ({error})", error=str(error))
        raise UnavailableError(message, field="scheduler") from error
