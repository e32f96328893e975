"""The work units of a contamination scan, which give the same result in any process or on a Dask worker."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from goldset.errors import InvalidInputError
from goldset.overlap.containment import ContainmentSearch, Hit, SearchTargets
from goldset.overlap.corpus import CorpusFile, read_chunks

ReportBytes = Callable[[int], None]

# A large file is striped across workers, this many chunks at a time.
_CHUNKS_PER_STRIPE = 32
_MAX_PARTITIONS = 16  # each worker reads the entire file, so more would gain little
_MIN_UNIT_BYTES = 4_000_000
_MAX_UNIT_BYTES = 256_000_000
_FILE_OVERHEAD_BYTES = 20_000


@dataclass(frozen=True)
class Shard:
    """As many target texts as fit in one worker's memory. The first `exact_count` match only in full."""

    texts: tuple[str, ...]
    exact_count: int = 0


@dataclass(frozen=True)
class ScanWorkUnit:
    """Files for one worker to scan, or one of `partition_count` interleaved partitions of a large file."""

    files: Sequence[tuple[int, CorpusFile]]  # each with its index in the corpus
    encoding: str | None
    partition_index: int = 0
    partition_count: int = 1

    @property
    def size(self) -> int:
        return sum(file.size for _, file in self.files) // self.partition_count


@dataclass(frozen=True)
class WorkUnitResult:
    hits: list[tuple[int, int, Hit]] = field(default_factory=list)  # with the text index and file index
    errors: dict[int, str] = field(default_factory=dict)


def plan_work_units(files: Sequence[CorpusFile], worker_count: int, encoding: str | None) -> Iterator[ScanWorkUnit]:
    """Yield work units that group small files, and partition any file large enough to leave other workers idle."""
    bytes_per_worker = sum(file.size + _FILE_OVERHEAD_BYTES for file in files) // worker_count
    target_size = min(max(bytes_per_worker // 4, _MIN_UNIT_BYTES), _MAX_UNIT_BYTES)
    group: list[tuple[int, CorpusFile]] = []
    size = 0
    for file_index, file in enumerate(files):
        if file.error:
            continue
        if worker_count > 1 and file.size > max(bytes_per_worker // 2, 2 * _MIN_UNIT_BYTES):
            partition_count = min(worker_count, file.size // target_size, _MAX_PARTITIONS)
            yield from (
                ScanWorkUnit([(file_index, file)], encoding, partition_index, partition_count)
                for partition_index in range(partition_count)
            )
            continue
        group.append((file_index, file))
        size += file.size + _FILE_OVERHEAD_BYTES
        if size >= target_size:
            yield ScanWorkUnit(group, encoding)
            group, size = [], 0
    if group:
        yield ScanWorkUnit(group, encoding)


def run_work_unit(shard: Shard, unit: ScanWorkUnit, report_bytes: ReportBytes = lambda size: None) -> WorkUnitResult:
    """Search the files of `unit` for the texts of `shard`, calling `report_bytes` with each increment of progress."""
    targets = build_targets(shard)
    search, result = ContainmentSearch(targets, include_embedded=True), WorkUnitResult()
    for file_index, file in unit.files:
        try:
            _scan_file(search, file, unit, targets.window_size, report_bytes)
        except InvalidInputError as error:
            result.errors[file_index] = error.message
        result.hits.extend((text_index, file_index, hit) for text_index, hit in search.finish_file().items())
    return result


@lru_cache(maxsize=1)
def build_targets(shard: Shard) -> SearchTargets:
    """Return the search indexes of `shard`, cached for the worker's next unit."""
    build_targets.cache_clear()  # free the previous shard's indexes before building these
    return SearchTargets(shard.texts, exact_count=shard.exact_count)


def _scan_file(
    search: ContainmentSearch,
    file: CorpusFile,
    unit: ScanWorkUnit,
    window_size: int,
    report_bytes: ReportBytes,
) -> None:
    reported_bytes = stop_code_count = 0
    for chunk_index, chunk in enumerate(read_chunks(file, unit.encoding)):
        is_in_partition = chunk_index // _CHUNKS_PER_STRIPE % unit.partition_count == unit.partition_index
        # A copy can span two stripes, so a worker reads past the end of its own.
        if is_in_partition or search.code_count < stop_code_count:
            search.add_text(chunk.get_text(), chunk.line)
            stop_code_count = search.code_count + 2 * window_size if is_in_partition else stop_code_count
        else:
            search.skip_chunk()
        report_bytes(chunk.position // unit.partition_count - reported_bytes)
        reported_bytes = chunk.position // unit.partition_count
