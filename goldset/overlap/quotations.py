"""Finds which of many texts are quoted in a few documents, in time linear in the texts' total length."""

from collections.abc import Sequence

import numpy as np

from goldset.overlap.constants import BREAK_MARK, CONTAMINATED_OVERLAP, DOCUMENT_MARK, LINE_MARK
from goldset.overlap.containment import (
    ContainmentSearch,
    Hashes,
    SearchTargets,
    choose_ngram_sizes,
    hash_ngrams,
    is_long_enough,
)
from goldset.overlap.normalization import (
    Indices,
    NormalizedTexts,
    is_cjk,
    normalize_codes,
    normalize_texts,
    to_codes,
    to_text,
)

_FILTER_BITS = 24
# The proportion of a text's n-grams that must pass the filter: below `CONTAMINATED_OVERLAP`, to allow for repeats.
_MIN_FILTER_SHARE = 0.25
# The normalized length from which a short text matches without punctuation around it, by n-gram size.
_MIN_UNDELIMITED_LENGTH = {5: 4, 10: 10}
# Normalization keeps symbols, so Markdown's are replaced with punctuation, which it removes.
_REPLACEMENTS = str.maketrans({"`": '"', "|": '"', "~": '"', LINE_MARK: BREAK_MARK, DOCUMENT_MARK: BREAK_MARK})


class QuotationMatcher:
    """Applies the contamination matcher to long texts. A short text must occur whole, at word boundaries."""

    def __init__(self, documents: Sequence[str]) -> None:
        self._corpus = "".join(document.translate(_REPLACEMENTS) + DOCUMENT_MARK + LINE_MARK for document in documents)
        raw_codes = to_codes(self._corpus)
        codes, self._origins = normalize_codes(raw_codes)
        self._normalized = to_text(codes)
        self._document_ends = np.flatnonzero(raw_codes == ord(LINE_MARK))
        self._hash_filter = np.zeros(1 << _FILTER_BITS, dtype=bool)
        for _, hashes in hash_ngrams(codes):
            self._hash_filter[_get_filter_slots(hashes)] = True

    def find_quoted(self, texts: Sequence[str]) -> dict[int, int]:
        """Map the index of each quoted text to the index of a document that quotes it."""
        texts = [text.translate(_REPLACEMENTS) for text in texts]
        normalized = normalize_texts(texts)
        sizes, is_long = choose_ngram_sizes(normalized), is_long_enough(normalized)
        candidates = self._filter_candidates(normalized, sizes)
        matches = {}
        if long_indices := candidates[is_long[candidates]].tolist():
            search = ContainmentSearch(SearchTargets([texts[index] for index in long_indices]))
            search.add_text(self._corpus, 0)
            for target, hit in search.finish_file().items():
                if (hit.overlap or 0) >= CONTAMINATED_OVERLAP:
                    matches[long_indices[target]] = hit.line
        for index in candidates[~is_long[candidates]].tolist():
            text = to_text(normalized.codes[normalized.bounds[index] : normalized.bounds[index + 1]])
            if (document_index := self._find_short_text(text, int(sizes[index]))) is not None:
                matches[index] = document_index
        return matches

    def _filter_candidates(self, texts: NormalizedTexts, sizes: Indices) -> Indices:
        """Return the indices of the texts that may be quoted. Filtering is much cheaper than indexing them all."""
        gram_counts = np.maximum(texts.lengths - sizes + 1, 0)
        match_counts = np.zeros_like(gram_counts)
        starts = texts.bounds[:-1]
        for size, hashes in hash_ngrams(texts.codes):
            positions = np.flatnonzero(self._hash_filter[_get_filter_slots(hashes)])
            counts = np.searchsorted(positions, starts + gram_counts) - np.searchsorted(positions, starts)
            match_counts = np.where(sizes == size, counts, match_counts)
        return np.flatnonzero((texts.lengths > 0) & (match_counts >= _MIN_FILTER_SHARE * gram_counts))

    def _find_short_text(self, text: str, gram_size: int) -> int | None:
        needs_punctuation = len(text) < _MIN_UNDELIMITED_LENGTH[gram_size]
        start = -1
        while (start := self._normalized.find(text, start + 1)) >= 0:
            first, last = int(self._origins[start]), int(self._origins[start + len(text) - 1])
            if (
                DOCUMENT_MARK not in self._corpus[first:last]
                and self._is_boundary(first, -1, needs_punctuation)
                and self._is_boundary(last, 1, needs_punctuation)
            ):
                return int(np.searchsorted(self._document_ends, first))
        return None

    def _is_boundary(self, position: int, step: int, needs_punctuation: bool) -> bool:
        """Return True if a quotation can end at `position`, looking in the direction of `step` (1 or -1)."""
        character, neighbor = self._corpus[position], self._corpus[position + step]
        if is_cjk(to_codes(character + neighbor)).any():  # These scripts do not separate words with spaces.
            return not (needs_punctuation and neighbor.isalnum())
        if needs_punctuation and neighbor == " ":
            neighbor = self._corpus[position + 2 * step]
        return not neighbor.isalnum()


def _get_filter_slots(hashes: Hashes) -> Indices:
    return (hashes >> np.uint64(64 - _FILTER_BITS)).view(np.int64)
