"""Containment matching of target texts in a stream of corpus text.

A text's overlap is the largest proportion of its distinct n-grams that occur in one window, twice its length, of one
document. A text too short for n-grams matches only as a complete line or value, or between delimiters.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from goldset.overlap.constants import CONTAMINATED_OVERLAP, DOCUMENT_MARK, FIELD_MARK, MAX_LISTED_FILES, REVIEW_OVERLAP
from goldset.overlap.normalization import (
    ALL_MARKS,
    Codes,
    Indices,
    NormalizedChunk,
    NormalizedTexts,
    expand_spans,
    is_cjk,
    normalize_texts,
)

Hashes = NDArray[np.uint64]

_HASH_BASE = 0x9E3779B97F4A7C15
# An n-gram that occurs in more texts than this is indexed only for the texts that could be missed without it.
_MAX_RARE_FREQUENCY = 3


def choose_ngram_sizes(texts: NormalizedTexts) -> Indices:
    """Return each text's n-gram size: 5 if it is at least 30% Han, kana or Hangul, otherwise 10."""
    cjk_counts = np.diff(np.searchsorted(np.flatnonzero(is_cjk(texts.codes)), texts.bounds))
    return np.where(10 * cjk_counts >= 3 * texts.lengths, 5, 10)


def is_long_enough(texts: NormalizedTexts) -> NDArray[np.bool_]:
    """Return a mask of the texts of at least three times their n-gram size. Shorter ones match by chance."""
    return texts.lengths >= 3 * choose_ngram_sizes(texts)


def hash_ngrams(codes: Codes) -> Iterator[tuple[int, Hashes]]:
    """Yield the size and the polynomial hashes of all 5-grams, then of all 10-grams, each built from shorter hashes."""
    unigrams = codes * np.uint64(_HASH_BASE)
    bigrams = _concat_hashes(unigrams, 1, unigrams, 1)
    five_grams = _concat_hashes(_concat_hashes(bigrams, 2, bigrams, 2), 4, unigrams, 1)
    yield 5, five_grams
    yield 10, _concat_hashes(five_grams, 5, five_grams, 5)


def _concat_hashes(left: Hashes, left_size: int, right: Hashes, right_size: int) -> Hashes:
    right = right[left_size:]
    joined = left[: len(right)] * np.uint64(pow(_HASH_BASE, right_size, 2**64))
    joined += right
    return joined


class NgramSet:
    """The distinct n-grams of one size in each text, sorted by hash, with each one's first position."""

    def __init__(self, texts: NormalizedTexts, selected_texts: Indices, size: int, hashes: Hashes) -> None:
        counts = texts.lengths[selected_texts] - size + 1
        positions = expand_spans(texts.bounds[selected_texts], counts).astype(np.int32)
        order = np.argsort(hashes[positions], kind="stable")
        positions, text_indices = positions[order], np.repeat(selected_texts.astype(np.int32), counts)[order]
        del order
        hashes = hashes[positions]
        is_new_hash = np.concatenate([[True], hashes[1:] != hashes[:-1]])
        is_distinct = is_new_hash | np.concatenate([[True], text_indices[1:] != text_indices[:-1]])
        self.size = size
        self.hashes, self.text_indices, self.positions = (
            hashes[is_distinct],
            text_indices[is_distinct],
            positions[is_distinct],
        )
        run_lengths = np.diff(np.flatnonzero(is_new_hash[is_distinct]), append=len(self.hashes)).astype(np.int32)
        self.frequencies = np.repeat(run_lengths, run_lengths)
        self.counts = np.bincount(self.text_indices, minlength=len(texts.lengths))
        self.starts = np.cumsum(self.counts) - self.counts
        self.rarest_first = np.argsort(self.text_indices.astype(np.int64) << 32 | self.frequencies).astype(np.int32)

    def get_entries(self, text_index: int) -> NDArray[np.int32]:
        """Return the sorted indices of one text's n-grams."""
        return np.sort(self.rarest_first[self.starts[text_index] : self.starts[text_index] + self.counts[text_index]])


class NgramIndex:
    """An index of enough of each text's n-grams that any window with `required_counts` of them has an indexed one."""

    def __init__(self, ngrams: NgramSet, required_counts: Indices) -> None:
        is_indexed = (ngrams.frequencies <= _MAX_RARE_FREQUENCY) & (required_counts <= ngrams.counts)[
            ngrams.text_indices
        ]
        is_indexed[
            ngrams.rarest_first[
                expand_spans(ngrams.starts, np.clip(ngrams.counts - required_counts + 1, 0, ngrams.counts))
            ]
        ] = True
        self.hashes, self.text_indices = ngrams.hashes[is_indexed], ngrams.text_indices[is_indexed]
        self.unindexed_counts = ngrams.counts - np.bincount(self.text_indices, minlength=len(required_counts))
        bits = max(len(self.hashes), 1024).bit_length()
        self._filter_shift, self._bucket_shift = np.uint64(64 - min(bits + 5, 27)), np.uint64(64 - bits)
        # One bit per slot, because scan speed depends on this filter fitting in the CPU cache.
        self._filter = np.zeros(1 << (61 - int(self._filter_shift)), dtype=np.uint8)
        slots = self.hashes >> self._filter_shift
        np.bitwise_or.at(self._filter, slots >> 3, np.uint8(1) << (slots.astype(np.uint8) & 7))
        sizes = np.bincount((self.hashes >> self._bucket_shift).view(np.int64) + 1, minlength=(1 << bits) + 1)
        self._buckets = np.cumsum(sizes, dtype=np.int32)

    def find_matches(self, hashes: Hashes, max_entries: int) -> tuple[Indices, NDArray[np.int32]] | None:
        """Return each position whose hash is indexed, paired with each text that has that n-gram.

        Returns None if the lookup would read more than `max_entries` entries.
        """
        slots = (hashes >> self._filter_shift).view(np.int64)
        bits = slots.astype(np.uint8) & 7
        slots >>= 3
        positions = np.flatnonzero(((self._filter.take(slots, mode="wrap") >> bits) & 1).view(bool))
        buckets = (hashes.take(positions) >> self._bucket_shift).view(np.int64)
        starts = self._buckets.take(buckets).astype(np.int64)
        sizes = self._buckets.take(buckets + 1) - starts
        if sizes.sum() > max_entries:
            return None
        entries, positions = expand_spans(starts, sizes), np.repeat(positions, sizes)
        matches = np.flatnonzero(self.hashes.take(entries) == hashes.take(positions))
        return positions.take(matches), self.text_indices.take(entries.take(matches))


_SHORT_FILTER_BITS = 22


class ShortTextMatcher:
    """Finds exact occurrences of the texts that are too short for n-gram matching."""

    def __init__(self, texts: NormalizedTexts, selected_texts: Indices) -> None:
        starts, ends = texts.bounds[selected_texts], texts.bounds[selected_texts + 1]
        self._max_length = int((ends - starts).max(initial=0))
        self._filter = np.zeros(1 << _SHORT_FILTER_BITS, dtype=bool)
        self._filter[_hash_spans(texts.codes, starts, ends)] = True
        self._texts: dict[bytes, list[int]] = defaultdict(list)
        for text_index, start, end in zip(selected_texts.tolist(), starts.tolist(), ends.tolist(), strict=True):
            self._texts[texts.codes[start:end].tobytes()].append(text_index)

    def find_values(self, chunk: NormalizedChunk) -> Iterator[tuple[int, int, int]]:
        """Yield each text that equals a line or value of `chunk`, with the start and end of its first occurrence."""
        if self._texts:
            boundaries = map(chunk.find_boundaries, (ALL_MARKS, FIELD_MARK + DOCUMENT_MARK))
            yield from self._match_spans(chunk, ((indexes[:-1], indexes[1:]) for indexes in boundaries))

    def find_embedded(self, chunk: NormalizedChunk) -> Iterator[tuple[int, int, int]]:
        """Yield each text that lies between two delimiters, with the start and end of its first occurrence."""
        if self._texts:
            yield from self._match_spans(chunk, self._generate_delimited_spans(chunk))

    def _generate_delimited_spans(self, chunk: NormalizedChunk) -> Iterator[tuple[Indices, Indices]]:
        """Yield candidate spans. A text can contain delimiters, so a span can cross any within a document."""
        delimiters = chunk.find_delimiters()
        documents = np.append(chunk.document_starts, len(chunk.codes) + 1)
        document_ends = documents[np.searchsorted(documents, delimiters, side="right")]
        max_ends = np.minimum(delimiters + self._max_length, document_ends)
        indexes = np.arange(len(delimiters))
        for step in range(1, self._max_length + 1):
            indexes = indexes[indexes + step < len(delimiters)]
            indexes = indexes[delimiters[indexes + step] <= max_ends[indexes]]
            if not len(indexes):
                return
            yield delimiters[indexes], delimiters[indexes + step]

    def _match_spans(
        self, chunk: NormalizedChunk, spans: Iterable[tuple[Indices, Indices]]
    ) -> Iterator[tuple[int, int, int]]:
        first_spans: dict[bytes, tuple[int, int]] = {}
        for starts, ends in spans:
            candidates = np.flatnonzero((ends > starts) & (ends - starts <= self._max_length))
            candidates = candidates[self._filter[_hash_spans(chunk.codes, starts[candidates], ends[candidates])]]
            for span in zip(starts[candidates].tolist(), ends[candidates].tolist(), strict=True):
                if (key := chunk.codes[span[0] : span[1]].tobytes()) in self._texts:
                    first_spans[key] = min(first_spans.get(key, span), span)
        yield from ((text_index, *span) for key, span in first_spans.items() for text_index in self._texts[key])


def _hash_spans(codes: Codes, starts: Indices, ends: Indices) -> Codes:
    """Return a filter slot for each span: a cheap hash of its length and five of its codes."""
    hashes = (ends - starts).astype(np.uint32)
    for quarter in range(5):
        hashes = (hashes + codes.take(starts + (ends - 1 - starts) * quarter // 4)) * np.uint32(0x9E3779B1)
    return (hashes >> (32 - _SHORT_FILTER_BITS)).view(np.uint32)


_MAX_LOOKUP_ENTRIES = 1_000_000


@dataclass(frozen=True)
class Hit:
    """The best occurrence of one text in a file."""

    overlap: float | None  # None for a text too short for n-gram matching
    line: int
    passage: str
    is_embedded: bool = False  # a short text between delimiters, and not a whole line or value


class SearchTargets:
    """The texts to search for, and their indexes. The first `exact_count` of them match only in full."""

    def __init__(self, texts: Sequence[str], *, exact_count: int = 0) -> None:
        self.texts = normalize_texts(texts)
        lengths, sizes = self.texts.lengths, choose_ngram_sizes(self.texts)
        is_long = is_long_enough(self.texts)
        self.ngram_sets = [
            NgramSet(self.texts, selected_texts, size, hashes)
            for size, hashes in hash_ngrams(self.texts.codes)
            if len(selected_texts := np.flatnonzero(is_long & (sizes == size)))
        ]
        self.ngram_counts = sum((ngrams.counts for ngrams in self.ngram_sets), np.zeros(len(texts), dtype=np.int64))
        self.max_distances = 2 * lengths - sizes  # from the first n-gram of a window to its last
        self.window_size = 2 * int(lengths.max(initial=1))
        self.review_counts, self.contamination_counts = (
            np.maximum(
                np.where(np.arange(len(texts)) < exact_count, self.ngram_counts, -(-self.ngram_counts * tenths // 10)),
                1,
            )
            for tenths in (round(REVIEW_OVERLAP * 10), round(CONTAMINATED_OVERLAP * 10))
        )
        self.indexes = {ngrams.size: NgramIndex(ngrams, self.review_counts) for ngrams in self.ngram_sets}
        self.short_matcher = ShortTextMatcher(self.texts, np.flatnonzero(~is_long & (lengths > 0)))


class ContainmentSearch:
    """Searches files in sequence, reporting a text's best hit in each if it is contaminated or the best so far."""

    def __init__(self, targets: SearchTargets, *, include_embedded: bool = False) -> None:
        self._include_embedded = include_embedded
        self._embedded_texts: set[int] = set()
        self._targets, self._indexes = targets, dict(targets.indexes)
        self._required_counts = targets.review_counts.copy()  # the n-grams that a window needs to be reported
        self._best_counts = np.zeros_like(self._required_counts)
        self._file_counts = np.zeros_like(self._required_counts)
        self._hits: dict[int, Hit] = {}
        self._pending: list[str] = []
        self._carryover, self._line = DOCUMENT_MARK, 1
        self._is_index_stale = False  # a required count has risen since the index was built
        self._lookup_count = 0  # entries read since the index was built
        self.code_count = 0  # codes searched so far, excluding carryover

    def add_text(self, text: str, line: int) -> None:
        """Add the file's next chunk of text, which starts on line number `line`."""
        if not self._pending:
            self._line = line
        self._pending.append(text)
        if sum(map(len, self._pending)) >= len(self._carryover):
            self._search_pending()

    def skip_chunk(self) -> None:
        """Record that the next chunk is not contiguous with the previous one."""
        self._search_pending()
        self._carryover = ""

    def finish_file(self) -> dict[int, Hit]:
        """Return the current file's hits by text index, and reset for the next file."""
        self._search_pending()
        hits, self._hits, self._carryover = self._hits, {}, DOCUMENT_MARK
        if copied_texts := [
            text_index for text_index, hit in hits.items() if (hit.overlap or 0) >= CONTAMINATED_OVERLAP
        ]:
            self._file_counts[copied_texts] += 1
            can_list_more = self._file_counts[copied_texts] < MAX_LISTED_FILES
            self._required_counts[copied_texts] = np.where(
                can_list_more, self._targets.contamination_counts[copied_texts], self._best_counts[copied_texts] + 1
            )
            for ngrams in self._targets.ngram_sets:
                is_unindexed = (
                    self._required_counts[copied_texts] <= self._indexes[ngrams.size].unindexed_counts[copied_texts]
                )
                if (is_unindexed & can_list_more).any():
                    self._indexes[ngrams.size] = NgramIndex(ngrams, self._required_counts)
        return hits

    def _search_pending(self) -> None:
        if not self._pending:
            return
        chunk = NormalizedChunk(self._carryover, "".join(self._pending), self._line)
        self.code_count += max(len(chunk.codes) - self._targets.window_size, 0)
        self._pending, self._carryover = [], chunk.get_tail(self._targets.window_size)
        for text_index, start, end in self._targets.short_matcher.find_values(chunk):
            if not self._best_counts[text_index]:
                self._best_counts[text_index] = 1
                self._hits[text_index] = Hit(None, chunk.get_line_number(start), chunk.get_passage(start, end))
        for text_index, start, end in (
            self._targets.short_matcher.find_embedded(chunk) if self._include_embedded else ()
        ):
            if not self._best_counts[text_index] and text_index not in self._embedded_texts:
                self._embedded_texts.add(text_index)
                self._hits[text_index] = Hit(
                    None, chunk.get_line_number(start), chunk.get_passage(start, end), is_embedded=True
                )
        hashes = dict(hash_ngrams(chunk.codes))
        for ngrams in self._targets.ngram_sets:
            for text_index, start, end in self._find_candidate_regions(ngrams, hashes[ngrams.size], 0):
                self._verify_region(chunk, ngrams, text_index, hashes[ngrams.size][start:end], start)

    def _find_candidate_regions(self, ngrams: NgramSet, hashes: Hashes, offset: int) -> Iterator[tuple[int, int, int]]:
        """Yield each text that may occur in `hashes`, with the start and end of the region to verify."""
        if self._is_index_stale and self._lookup_count > len(ngrams.hashes) + _MAX_LOOKUP_ENTRIES:
            # Many texts can share a template that the corpus repeats. After one match it cannot raise their overlap,
            # so a rebuilt index omits it.
            self._is_index_stale, self._lookup_count = False, 0
            self._indexes = {
                ngram_set.size: NgramIndex(ngram_set, self._required_counts) for ngram_set in self._targets.ngram_sets
            }
        matches = self._indexes[ngrams.size].find_matches(hashes, _MAX_LOOKUP_ENTRIES)
        self._lookup_count += _MAX_LOOKUP_ENTRIES if matches is None else len(matches[0])
        window_size = self._targets.window_size
        if matches is not None:
            yield from self._find_dense_regions(ngrams, matches[0] + offset, matches[1].astype(np.int64))
        elif len(hashes) > 4 * window_size:
            half = len(hashes) // 2
            yield from self._find_candidate_regions(ngrams, hashes[: half + window_size], offset)
            yield from self._find_candidate_regions(ngrams, hashes[half:], offset + half)
        else:
            present_counts = np.bincount(
                ngrams.text_indices[np.isin(ngrams.hashes, hashes)], minlength=len(self._required_counts)
            )
            yield from (
                (int(text_index), offset, offset + len(hashes))
                for text_index in np.flatnonzero(present_counts >= self._required_counts)
            )

    def _find_dense_regions(
        self, ngrams: NgramSet, positions: Indices, text_indices: Indices
    ) -> Iterator[tuple[int, int, int]]:
        """Yield the regions in which a text's indexed n-grams are dense enough to reach its required count."""
        keys = np.sort(text_indices << 32 | positions)
        text_indices = keys >> 32
        min_counts = np.maximum(
            self._required_counts[text_indices] - self._indexes[ngrams.size].unindexed_counts[text_indices], 1
        )
        last, max_distances = np.arange(len(keys)) + min_counts - 1, self._targets.max_distances[text_indices]
        keys = keys[(last < len(keys)) & (keys.take(last, mode="clip") - keys <= max_distances)]
        if not len(keys):
            return
        text_indices, positions = keys >> 32, keys & 0xFFFFFFFF
        max_distances = self._targets.max_distances[text_indices]
        firsts = np.flatnonzero(np.diff(keys, prepend=-(1 << 32)) > 2 * max_distances)
        lasts = np.append(firsts[1:], len(keys)) - 1
        starts, ends = np.maximum(positions - max_distances, 0)[firsts], (positions + max_distances + 1)[lasts]
        yield from zip(text_indices[firsts].tolist(), starts.tolist(), ends.tolist(), strict=True)

    def _verify_region(
        self, chunk: NormalizedChunk, ngrams: NgramSet, text_index: int, hashes: Hashes, offset: int
    ) -> None:
        """Compute a text's exact overlap with a region, and record a hit if it reaches the required count."""
        if self._required_counts[text_index] > ngrams.counts[text_index]:
            return
        entries = ngrams.get_entries(text_index)
        text_hashes = ngrams.hashes[entries]
        ngram_ids = np.searchsorted(text_hashes, hashes).clip(max=len(entries) - 1)
        positions = np.flatnonzero(text_hashes[ngram_ids] == hashes)
        ngram_ids, positions = ngram_ids[positions], positions + offset
        if np.count_nonzero(np.bincount(ngram_ids)) < self._required_counts[text_index]:
            return
        documents = np.searchsorted(chunk.document_starts, positions, side="right")
        is_match = documents == np.searchsorted(chunk.document_starts, positions + ngrams.size - 1, side="right")
        source_positions = ngrams.positions[entries[ngram_ids]]
        for step in range(ngrams.size):
            is_match &= chunk.codes[positions + step] == self._targets.texts.codes[source_positions + step]
        if not is_match.any():
            return
        earliest = np.maximum(chunk.document_starts[documents - 1], positions - self._targets.max_distances[text_index])
        shared_count, start, end = _find_best_window(positions[is_match], ngram_ids[is_match], earliest[is_match])
        if shared_count >= self._required_counts[text_index]:
            self._required_counts[text_index], self._best_counts[text_index], self._is_index_stale = (
                shared_count + 1,
                max(shared_count, int(self._best_counts[text_index])),
                True,
            )
            overlap = shared_count / int(ngrams.counts[text_index])
            self._hits[text_index] = Hit(
                overlap, chunk.get_line_number(start), chunk.get_passage(start, end + ngrams.size)
            )


def _find_best_window(positions: Indices, ngram_ids: Indices, earliest: Indices) -> tuple[int, int, int]:
    """Return the most distinct n-grams in one window, and the bounds of the earliest minimal span with them.

    A window counts a position if it starts at or after `earliest`, and after the previous occurrence of that n-gram.
    """
    order = np.argsort(ngram_ids, kind="stable")
    is_repeat = ngram_ids[order[1:]] == ngram_ids[order[:-1]]
    later, previous = order[1:][is_repeat], order[:-1][is_repeat]
    min_starts = earliest.copy()
    min_starts[later] = np.maximum(earliest[later], positions[previous] + 1)
    counts = np.searchsorted(np.sort(min_starts), positions, side="right") - np.arange(len(positions))
    first = int(counts.argmax())
    last = int(np.flatnonzero(min_starts <= positions[first])[-1])
    offsets_from_end = np.unique(ngram_ids[first : last + 1][::-1], return_index=True)[1]
    return int(counts[first]), int(positions[last - offsets_from_end.max()]), int(positions[last])
