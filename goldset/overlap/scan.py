"""Scans a corpus for a gold set's items and canary: shards the texts, runs the search, and merges the hits."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, islice

from goldset.datasets.gold_set import GoldSet
from goldset.domain.reporting import Progress, ignore_progress
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.overlap.constants import CONTAMINATED_OVERLAP, MAX_LISTED_FILES, unescape_unicode
from goldset.overlap.containment import Hit, is_long_enough
from goldset.overlap.corpus import CorpusFile
from goldset.overlap.executors import open_executor
from goldset.overlap.normalization import normalize_texts
from goldset.overlap.result import Contamination, CorpusMatch, FileLocation, UnreadableFile
from goldset.overlap.short_matches import select_copied_texts
from goldset.overlap.text_selection import TextSelector
from goldset.overlap.work_units import Shard, plan_work_units
from goldset.tabular.sources import check_encoding

# The corpus is read once for each shard, whose index stays well within a worker's 500 MB.
MAX_SHARD_CHARACTERS = 3_000_000
_MAX_SHARD_TEXTS = 100_000
_ITEMS_PER_BATCH = 1000

_CANARY_ID = None

TextKey = tuple[str | None, str]  # an item's id, and the name of one of its fields


@dataclass
class _ShardPlan:
    shards: list[tuple[Shard, list[TextKey]]] = field(default_factory=list)
    too_short: list[str] = field(default_factory=list)
    no_text: list[str] = field(default_factory=list)


def scan_corpus(
    gold: GoldSet,
    files: Sequence[CorpusFile],
    *,
    corpus: Sequence[str],
    encoding: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> Contamination:
    """Scan `files` for the items and canary of `gold`. `corpus` holds the names under which the files are reported."""
    check_encoding(encoding)
    plan = _plan_shards(gold)
    corpus_bytes = sum(file.size for file in files)
    scanned_bytes, total_bytes = 0, corpus_bytes * len(plan.shards)

    def report_bytes(byte_count: int) -> None:
        nonlocal scanned_bytes
        scanned_bytes += byte_count
        progress(msg("Scanning"), min(scanned_bytes, total_bytes), total_bytes)

    hits: dict[str | None, list[tuple[int, str, Hit]]] = defaultdict(list)
    matches: dict[str, tuple[int, Hit]] = {}  # by text, so that duplicate items count once
    errors = {file_index: file.error for file_index, file in enumerate(files) if file.error}
    with open_executor(workers, scheduler, total_bytes) as (execute, worker_count):
        units = list(plan_work_units(files, worker_count, encoding))
        for shard, keys in plan.shards:
            for result in execute(shard, units, report_bytes):
                errors |= result.errors
                for text_index, file_index, hit in result.hits:
                    item_id, part = keys[text_index]
                    if hit.overlap is not None:
                        hits[item_id] = _select_reported_hits([*hits[item_id], (file_index, part, hit)])
                    if item_id is not _CANARY_ID and (hit.overlap is None or hit.overlap >= CONTAMINATED_OVERLAP):
                        previous_match = matches.get(shard.texts[text_index], (file_index, hit))
                        matches[shard.texts[text_index]] = min(previous_match, (file_index, hit), key=_get_match_rank)
    for (item_id, part), file_index, hit in _classify_short_matches(plan.shards, matches):
        hits[item_id] = _select_reported_hits([*hits[item_id], (file_index, part, hit)])
    canary = [FileLocation(files[file_index].name, hit.line) for file_index, _, hit in hits.pop(_CANARY_ID, [])]
    item_matches = [_build_match(str(item_id), item_hits, files) for item_id, item_hits in hits.items()]
    item_matches.sort(key=lambda match: (-(match.overlap or 0), match.id))
    contaminated_ids = {match.id for match in item_matches if (match.overlap or 0) >= CONTAMINATED_OVERLAP}
    return Contamination(
        gold=gold.name,
        hash=gold.hash,
        corpus=corpus,
        items=len(gold),
        files=len(files),
        bytes=corpus_bytes,
        contaminated=[match for match in item_matches if match.id in contaminated_ids],
        review=[match for match in item_matches if match.id not in contaminated_ids],
        too_short=[item_id for item_id in plan.too_short if item_id not in contaminated_ids],
        no_text=plan.no_text,
        unreadable=[UnreadableFile(files[file_index].name, errors[file_index]) for file_index in sorted(errors)],
        canary=canary,
    )


def _get_match_rank(match: tuple[int, Hit]) -> tuple[bool, int, int]:
    file_index, hit = match
    return hit.is_embedded, file_index, hit.line


def _classify_short_matches(
    shards: Sequence[tuple[Shard, Sequence[TextKey]]], matches: Mapping[str, tuple[int, Hit]]
) -> Iterator[tuple[TextKey, int, Hit]]:
    """Yield each copied short text with an overlap of 1, and each other matched line or value with None, for review."""
    text_count = len({text for shard, _ in shards for text in shard.texts[shard.exact_count :]})
    copied_texts = select_copied_texts(matches, text_count)
    for shard, keys in shards:
        for text, key in zip(shard.texts, keys, strict=True):
            if text not in matches or matches[text][1].overlap is not None:
                continue
            file_index, hit = matches[text]
            if text in copied_texts:
                yield key, file_index, replace(hit, overlap=1.0)
            elif not hit.is_embedded:
                yield key, file_index, hit


def _plan_shards(gold: GoldSet) -> _ShardPlan:
    plan = _ShardPlan()
    texts: list[str] = [gold.canary] if gold.canary else []
    keys: list[TextKey] = [(_CANARY_ID, "text")] if gold.canary else []
    exact_count, size = len(texts), 0
    for key, text in _iter_target_texts(gold, plan):
        if texts and (size + len(text) > MAX_SHARD_CHARACTERS or len(texts) >= _MAX_SHARD_TEXTS):
            plan.shards.append((Shard(tuple(texts), exact_count), keys))
            texts, keys, exact_count, size = [], [], 0, 0
        texts.append(text)
        keys.append(key)
        size += len(text)
    if not texts:
        raise InvalidInputError(
            msg("{name} has no text to look for. Name its column with {text}.", name=gold.name, text=param("text")),
            field="text",
        )
    plan.shards.append((Shard(tuple(texts), exact_count), keys))
    return plan


def _iter_target_texts(gold: GoldSet, plan: _ShardPlan) -> Iterator[tuple[TextKey, str]]:
    """Yield the texts to search for, and record in `plan` the items that have too little text.

    A short part, such as the answer "Yes", is a target only if the item has no long part.
    """
    selector = TextSelector(gold.named_fields, lambda: (content for _, content in gold.iter_contents()))
    for batch in batched(gold.iter_contents(), _ITEMS_PER_BATCH, strict=False):
        parts_by_item = [
            [(name, unescape_unicode(text)) for name, text in selector.select_texts(content)] for _, content in batch
        ]
        normalized = normalize_texts([text for parts in parts_by_item for _, text in parts] or [""])
        # 0 is an empty text, 1 a short one and 2 a long one.
        length_classes = iter(((normalized.lengths > 0).astype(int) + is_long_enough(normalized)).tolist())
        for (item_id, _), parts in zip(batch, parts_by_item, strict=True):
            part_classes = list(islice(length_classes, len(parts)))
            if not (max_class := max(part_classes, default=0)):
                plan.no_text.append(item_id)
                continue
            if max_class == 1:
                plan.too_short.append(item_id)
            for (name, text), length_class in zip(parts, part_classes, strict=True):
                if length_class == max_class:
                    yield (item_id, name), text


def _select_reported_hits(hits: list[tuple[int, str, Hit]]) -> list[tuple[int, str, Hit]]:
    """Return the best hit, then the best hit in each of the first `MAX_LISTED_FILES` files with a contaminated copy."""
    hits.sort(key=lambda entry: (-(entry[2].overlap or 0), entry[0], entry[2].line, entry[1]))
    by_file = {entry[0]: entry for entry in reversed(hits) if (entry[2].overlap or 0) >= CONTAMINATED_OVERLAP}
    return [
        hits[0],
        *(by_file[file_index] for file_index in sorted(by_file)[:MAX_LISTED_FILES] if file_index != hits[0][0]),
    ]


def _build_match(item_id: str, hits: Sequence[tuple[int, str, Hit]], files: Sequence[CorpusFile]) -> CorpusMatch:
    (file_index, part, best), *others = hits
    also = tuple(FileLocation(files[file_index].name, hit.line) for file_index, _, hit in others)
    return CorpusMatch(item_id, files[file_index].name, best.line, best.overlap, best.passage, part, also)
