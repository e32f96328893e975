"""Exact and near duplicate detection with MinHash sketches of character shingles, in any language.

The sketches are sorted by many random selections of their bytes, and each is compared with its next few neighbours.
Time and memory are linear in the item count: there is no bucket to grow large when many items share a template.
"""

import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, pairwise, repeat

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import minimum_spanning_tree

from goldset.domain.content import Content, list_image_digests
from goldset.domain.fields import ANSWER_COLUMN_NAMES
from goldset.domain.reporting import Progress, ignore_progress
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.overlap.normalization import Codes, Indices, expand_spans, is_cjk, normalize_texts, to_codes
from goldset.overlap.text_diff import DEFAULT_SIMILARITY, MIN_SIMILARITY
from goldset.overlap.text_selection import list_searchable_texts

SKETCH_SIZE = 128
# Unrelated texts this long share many short shingles by chance, so their shingles are three times as long.
_LONG_TEXT_LENGTH = 5_000
_BATCH_CHARACTERS = 100_000
_HASH_BASE = np.uint32(0x9E3779B1)
_HASH_FACTORS = np.random.default_rng(0).integers(1 << 32, size=SKETCH_SIZE, dtype=np.uint32) | 1


def split_by_size(sizes: Indices, batch_size: int = _BATCH_CHARACTERS) -> Iterator[slice]:
    """Yield slices of consecutive entries whose `sizes` sum to about `batch_size`."""
    starts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // batch_size, prepend=-1)).tolist()
    return (slice(start, end) for start, end in pairwise([*starts, len(sizes)]))


def compute_sketches(texts: Sequence[str], salts: Codes, progress: Progress) -> NDArray[np.uint8]:
    """Return a byte from each of `SKETCH_SIZE` minimum hashes of each text. Different salts give unrelated sketches."""
    lengths = _count_shingles(texts)
    sketches = np.empty((len(texts), SKETCH_SIZE), dtype=np.uint8)
    for batch in split_by_size(lengths):
        progress(msg("Reading items"), batch.start, len(texts))
        hashes = _mix_bits(_hash_shingles(texts[batch], size_factor=1) + np.repeat(salts[batch], lengths[batch]))
        starts = np.cumsum(lengths[batch]) - lengths[batch]
        min_hashes = np.array([np.minimum.reduceat(hashes * factor, starts) for factor in _HASH_FACTORS])
        sketches[batch] = (_mix_bits(min_hashes) >> 24).T
    return sketches


def compute_similarities(
    texts: Sequence[str], first: Indices, second: Indices, progress: Progress
) -> NDArray[np.float64]:
    """Return the Dice coefficient of the shingle sets of each pair of text indices in `first` and `second`."""
    lengths = _count_shingles(texts)
    similarities = np.empty(len(first))
    is_long = np.minimum(lengths[first], lengths[second]) >= _LONG_TEXT_LENGTH
    for size_factor, pairs in (1, np.flatnonzero(~is_long)), (3, np.flatnonzero(is_long)):
        for batch in split_by_size(lengths[first[pairs]] + lengths[second[pairs]]):
            progress(msg("Checking pairs"), batch.start, len(pairs))
            batch_pairs = pairs[batch]
            rows = np.column_stack([first[batch_pairs], second[batch_pairs]]).ravel()
            similarities[batch_pairs] = _compute_dice([texts[row] for row in rows.tolist()], lengths[rows], size_factor)
    return similarities


def _compute_dice(texts: Sequence[str], lengths: Indices, size_factor: int) -> NDArray[np.float64]:
    """Return the Dice coefficient of each consecutive pair of `texts`: 0 and 1, 2 and 3, and so on."""
    rows = np.arange(len(texts))
    keys = np.repeat((rows >> 1 << 33) | (rows & 1), lengths) | (
        _hash_shingles(texts, size_factor).astype(np.int64) << 1
    )
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) != 0]
    shared = keys[1:][(keys[1:] ^ keys[:-1]) == 1]
    return 2 * np.bincount(shared >> 33, minlength=len(texts) // 2) / np.bincount(keys >> 33)


def _hash_shingles(texts: Sequence[str], size_factor: int) -> Codes:
    """Hash the shingle at each position: of length 2 at a CJK character and 4 elsewhere, times `size_factor`."""
    short_size, long_size = 2 * size_factor, 4 * size_factor
    padding = "\0" * long_size
    lengths = _count_shingles(texts)
    codes = to_codes(padding.join([*(text or "\0" for text in texts), ""]))
    size = len(codes) - long_size
    hashes = short_hashes = codes[:size]
    for step in range(1, long_size):
        hashes = hashes * _HASH_BASE + codes[step : size + step]
        if step == short_size - 1:
            short_hashes = hashes
    positions = expand_spans(np.cumsum(lengths + long_size) - lengths - long_size, lengths)
    return np.where(is_cjk(codes[:size]), short_hashes, hashes).take(positions)


def _count_shingles(texts: Sequence[str]) -> Indices:
    """Return each text's shingle count. An empty text has one, so that it equals another empty text."""
    return np.maximum(np.fromiter(map(len, texts), dtype=np.int64, count=len(texts)), 1)


def _mix_bits(values: Codes) -> Codes:
    values = (values ^ (values >> 16)) * np.uint32(0x85EBCA6B)
    values = (values ^ (values >> 13)) * np.uint32(0xC2B2AE35)
    return (values ^ (values >> 16)).view(np.uint32)


_SORT_COUNT = 64
# Above this many pairs, only each item's nearest neighbours and a spanning tree of its component are retained.
_MAX_UNPRUNED_PAIRS = 100_000
_NEIGHBOUR_COUNT = 3
_COMPARISON_BATCH_SIZE = 4096


def find_candidate_pairs(
    sketches: NDArray[np.uint8], min_jaccard: float, progress: Progress
) -> tuple[Indices, Indices]:
    """Return the index pairs whose sketches suggest a Jaccard similarity of at least `min_jaccard`."""
    item_count = len(sketches)
    # Three standard errors below the threshold, so that sketch noise loses about 0.1% of borderline pairs.
    candidates = _CandidatePairs(
        item_count, int(SKETCH_SIZE * min_jaccard - 3 * (SKETCH_SIZE * min_jaccard * (1 - min_jaccard)) ** 0.5)
    )
    rng = np.random.default_rng(0)
    columns = np.ascontiguousarray(sketches.T)
    neighbour_count = min(max(100_000 // max(item_count, 1), 2), 16)
    for iteration in range(_SORT_COUNT):
        progress(msg("Comparing items"), iteration, _SORT_COUNT)
        keys = np.ascontiguousarray(columns[rng.choice(SKETCH_SIZE, 8, replace=False)].T).view("<u8").ravel()
        # The low bits break ties at random, so that each order gives items of one template new neighbours.
        keys = keys >> 8 << 8 | rng.integers(256, size=item_count, dtype=np.uint64)
        order = np.argsort(keys, kind="stable")
        prefixes = keys[order] >> (48 if item_count < 200_000 else 40)
        for step in range(1, neighbour_count + 1):
            matches = np.flatnonzero(prefixes[step:] == prefixes[:-step])
            first, second = order[matches], order[matches + step]
            candidates.add_pairs(
                np.minimum(first, second), np.maximum(first, second), _count_equal_bytes(sketches, first, second)
            )
    return candidates.merge_pairs()


def find_components(item_count: int, first: Indices, second: Indices) -> Indices:
    """Return, for each item, the lowest index in its connected component, with the pairs as edges."""
    roots = np.arange(item_count)
    while (is_unmerged := roots[first] != roots[second]).any():
        first, second = roots[first[is_unmerged]], roots[second[is_unmerged]]
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(parents := roots[roots], roots):
            roots = parents
    return roots


def _count_equal_bytes(sketches: NDArray[np.uint8], first: Indices, second: Indices) -> Indices:
    counts = np.empty(len(first), dtype=np.int64)
    for start in range(0, len(first), _COMPARISON_BATCH_SIZE):
        batch = slice(start, start + _COMPARISON_BATCH_SIZE)
        is_equal = sketches.take(first[batch], axis=0) == sketches.take(second[batch], axis=0)
        counts[batch] = np.bitwise_count(np.packbits(is_equal).view(np.uint64)).reshape(len(is_equal), -1).sum(axis=1)
    return counts


class _CandidatePairs:
    """The pairs found so far, each packed into one integer: both item indices and the count of equal sketch bytes."""

    def __init__(self, item_count: int, min_agreement: int) -> None:
        self.item_count, self.min_agreement = item_count, min_agreement
        self.batches = [np.empty(0, dtype=np.int64)]
        self.pending_count = 0
        self.thresholds = np.zeros(item_count, dtype=np.int64)  # the agreement that a new neighbour must exceed
        self.components = np.arange(item_count)

    def add_pairs(self, first: Indices, second: Indices, agreement: Indices) -> None:
        is_closer = agreement > np.minimum(self.thresholds[first], self.thresholds[second])
        is_candidate = (agreement >= self.min_agreement) & (
            is_closer | (self.components[first] != self.components[second])
        )
        self.batches.append(((first * self.item_count + second) << 8 | agreement)[is_candidate])
        self.pending_count += len(self.batches[-1])
        if self.pending_count > 4 * max(self.item_count, _MAX_UNPRUNED_PAIRS):
            self.merge_pairs()

    def merge_pairs(self) -> tuple[Indices, Indices]:
        """Deduplicate the pairs, prune them if there are too many, and return their first and second indices."""
        packed = np.sort(np.concatenate(self.batches))
        packed = packed[np.diff(packed, prepend=-1) != 0]
        if len(packed) > max(_MAX_UNPRUNED_PAIRS, self.item_count):
            first, second = np.divmod(packed >> 8, self.item_count)
            packed = packed[self._prune_pairs(first, second, packed & 255)]
        self.batches, self.pending_count = [packed], 0
        return np.divmod(packed >> 8, max(self.item_count, 1))

    def _prune_pairs(self, first: Indices, second: Indices, agreement: Indices) -> NDArray[np.bool_]:
        """Return a mask of each item's nearest neighbours and a minimum spanning tree, and update `thresholds`."""
        distance = SKETCH_SIZE + 1 - agreement
        ranked = np.sort(
            np.concatenate([(indices << 8 | distance) << 31 | np.arange(len(indices)) for indices in (first, second)])
        )
        item_indices, pairs = ranked >> 39, ranked & (2**31 - 1)
        sizes = np.bincount(item_indices, minlength=self.item_count)
        ranks = np.arange(len(ranked)) - (np.cumsum(sizes) - sizes)[item_indices]
        is_retained = np.zeros(len(first), dtype=bool)
        is_retained[pairs[ranks < _NEIGHBOUR_COUNT]] = True
        is_last = ranks == _NEIGHBOUR_COUNT - 1
        self.thresholds[item_indices[is_last]] = agreement[pairs[is_last]]
        graph = csr_array((distance, (first.astype(np.int32), second.astype(np.int32))), shape=(self.item_count,) * 2)
        rows, columns = (indices.astype(np.int64) for indices in minimum_spanning_tree(graph).nonzero())
        links = np.minimum(rows, columns) * self.item_count + np.maximum(rows, columns)
        is_retained[np.searchsorted(first * self.item_count + second, links)] = True
        self.components = find_components(self.item_count, rows, columns)
        return is_retained


# An item's exact-match context (images and query), then its normalized text and, if it has them, both answers.
_NormalForm = tuple[str, ...]


@dataclass(frozen=True)
class DuplicatePairs:
    """Pairs of items by input index, the lower index first.

    Each exact copy is paired with its first occurrence, which alone is paired with other items. Above 100,000 pairs,
    only each item's nearest neighbours and the pairs that connect its component are retained.
    """

    item_count: int
    first: Indices
    second: Indices
    similarity: NDArray[np.float64]  # 1 when only case, width, spacing or punctuation differs
    is_swapped: NDArray[np.bool_]  # the items have the same answers in opposite order


def find_duplicates(
    items: Iterable[str | Content],
    *,
    threshold: float = DEFAULT_SIMILARITY,
    labels: Iterable[Hashable] | None = None,
    progress: Progress = ignore_progress,
) -> DuplicatePairs:
    """Return the pairs of items whose similarity is at least `threshold`.

    Items with different images or queries are never duplicates. For pairwise items the text and both answers, in either
    order, must each reach the threshold. If `labels` is given, exact copies that have different labels are also paired
    with each other.
    """
    if not MIN_SIMILARITY <= threshold <= 1:
        raise InvalidInputError(
            msg(
                "The similarity threshold must be from {minimum} to 1; got {threshold:g}.",
                minimum=MIN_SIMILARITY,
                threshold=threshold,
            ),
            field="threshold",
        )
    first_indices: dict[tuple[_NormalForm, Hashable], int] = {}
    labelled = zip(_normalize_items(items), repeat(None) if labels is None else labels, strict=False)
    original_indices = np.fromiter(
        (first_indices.setdefault(key, row) for row, key in enumerate(labelled)), dtype=np.int64
    )
    forms, rows = [form for form, _ in first_indices], np.fromiter(first_indices.values(), dtype=np.int64)
    del first_indices
    salts = np.array([zlib.crc32(form[0].encode(errors="replace")) for form in forms], dtype=np.uint32)
    sketches = compute_sketches(["".join([form[1], *sorted(form[2:])]) for form in forms], salts, progress)
    first, second = find_candidate_pairs(sketches, threshold / (2 - threshold), progress)
    scores, is_swapped = _compare_pairs(forms, first, second, progress)
    is_near, copies = scores >= threshold, np.flatnonzero(original_indices != np.arange(len(original_indices)))
    return DuplicatePairs(
        item_count=len(original_indices),
        first=np.concatenate([original_indices[copies], rows[first[is_near]]]),
        second=np.concatenate([copies, rows[second[is_near]]]),
        similarity=np.concatenate([np.ones(len(copies)), scores[is_near]]),
        is_swapped=np.concatenate([np.zeros(len(copies), dtype=bool), is_swapped[is_near]]),
    )


def _normalize_items(items: Iterable[str | Content]) -> Iterator[_NormalForm]:
    contents = (Content(item) if isinstance(item, str) else item for item in items)
    for batch in batched(contents, 1000, strict=False):
        parts = [_get_text_parts(content) for content in batch]
        texts = [text for item_parts in parts for text in item_parts]
        sizes = np.array([len(text) for text in texts])
        normalized = (
            text for text_batch in split_by_size(sizes) for text in normalize_texts(texts[text_batch]).to_strings()
        )
        for content, item_parts in zip(batch, parts, strict=True):
            context = "".join(sorted(list_image_digests(content.fields))) + (content.query or "")
            # A text of only punctuation is not normalized, or "!!!" would be a duplicate of "???".
            yield (context, *(next(normalized) or text.strip() for text in item_parts))


def _get_text_parts(content: Content) -> tuple[str, ...]:
    """Return the item's texts joined, then any answers. A shared system prompt would make all items similar."""
    text = content.text
    if any(isinstance(value, tuple) for value in content.fields.values()):
        answer_names = () if content.answer_a is None and content.answer_b is None else ANSWER_COLUMN_NAMES
        text = "\n".join(part for name, part in list_searchable_texts(content) if name not in answer_names)
    if content.answer_a is None and content.answer_b is None:
        return (text,)
    return text, content.answer_a or "", content.answer_b or ""


def _compare_pairs(
    forms: list[_NormalForm], first: Indices, second: Indices, progress: Progress
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return each pair's similarity, and whether its answers match better in swapped order."""
    scores = compute_similarities([form[1] for form in forms], first, second, progress)
    contexts = np.array([form[0] for form in forms], dtype=object)
    scores[contexts[first] != contexts[second]] = 0
    if all(len(form) == 2 for form in forms):
        return scores, np.zeros(len(first), dtype=bool)
    answers = [answer for form in forms for answer in form[2:] or ("", "")]
    straight, crossed = (
        np.minimum(
            *(compute_similarities(answers, 2 * first + side, 2 * second + (side ^ swap), progress) for side in (0, 1))
        )
        for swap in (0, 1)
    )
    return np.minimum(scores, np.maximum(straight, crossed)), crossed > straight
