"""The similarity thresholds of near duplicates, and highlighting of the differences between two texts."""

import re
from difflib import SequenceMatcher
from itertools import compress, count, groupby
from operator import ne

DEFAULT_SIMILARITY = 0.7
MIN_SIMILARITY = 0.5

DiffSegments = list[tuple[str, bool]]  # each segment's text, and True if the other text lacks it

# A token is a word in Latin script, and otherwise a single character.
_TOKENS = re.compile(r"[A-Za-z0-9À-ɏ]+|.", re.DOTALL)
_CONTEXT_LENGTH = 150
_MAX_DIFF_LENGTH = 400


def diff_excerpts(first: str, second: str) -> tuple[DiffSegments, DiffSegments]:
    """Return the diff segments of both texts. Long texts are truncated around the first difference, for speed."""
    start = max(_measure_common_prefix(first, second) - _CONTEXT_LENGTH, 0) if first != second else 0
    if max(len(first), len(second)) <= _MAX_DIFF_LENGTH:
        start = 0
    left, right = (_TOKENS.findall(text[start : start + _MAX_DIFF_LENGTH]) for text in (first, second))
    changed = [True] * len(left), [True] * len(right)
    for left_index, right_index, size in SequenceMatcher(None, left, right).get_matching_blocks():
        changed[0][left_index : left_index + size] = changed[1][right_index : right_index + size] = [False] * size
    return _build_segments(first, start, left, changed[0]), _build_segments(second, start, right, changed[1])


def diff_texts(before: str, after: str) -> tuple[DiffSegments, DiffSegments]:
    """Return the diff segments of both texts in full.

    To bound the cost, long texts have one changed segment, from the first difference to the last.
    """
    if max(len(before), len(after)) <= _MAX_DIFF_LENGTH:
        return diff_excerpts(before, after)
    start = _measure_common_prefix(before, after)
    suffix_length = _measure_common_prefix(before[start:][::-1], after[start:][::-1])

    def split_segments(text: str) -> DiffSegments:
        end = len(text) - suffix_length
        return [
            segment for segment in ((text[:start], False), (text[start:end], True), (text[end:], False)) if segment[0]
        ]

    return split_segments(before), split_segments(after)


def _measure_common_prefix(first: str, second: str) -> int:
    return next(compress(count(), map(ne, first, second, strict=False)), min(len(first), len(second)))


def _build_segments(text: str, start: int, tokens: list[str], changed: list[bool]) -> DiffSegments:
    pairs = list(zip(tokens, changed, strict=True))
    if start > 0:
        pairs.insert(0, ("…", False))
    if len(text) > start + _MAX_DIFF_LENGTH:
        pairs.append(("…", False))
    return [("".join(token for token, _ in run), differs) for differs, run in groupby(pairs, key=lambda pair: pair[1])]
