"""Text normalization on arrays of code points, which removes differences of case, width, spacing and punctuation."""

import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from goldset.domain.text import replace_unstorable
from goldset.overlap.constants import BREAK_MARK, DOCUMENT_MARK, FIELD_MARK, LINE_MARK, is_combining

Codes = NDArray[np.uint32]
Indices = NDArray[np.int64]

# `_FORMS` maps a character to its normalized code point, or to one of these: not cached yet, removed, expands to
# several characters, or can combine with the previous character.
_UNKNOWN, _DROPPED, _EXPANDS, _COMBINES = 0, 1, 2, 3
_FORMS = np.zeros(sys.maxunicode + 1, dtype=np.uint32)
_NEWLINE = ord("\n")

_CJK = np.zeros(sys.maxunicode + 1, dtype=bool)
for _first, _last in (
    (0x1100, 0x11FF),  # Hangul letters
    (0x3005, 0x3007),  # 々, 〆 and 〇
    (0x3041, 0x30FF),  # kana
    (0x31F0, 0x31FF),
    (0x3400, 0x4DBF),  # Han
    (0x4E00, 0x9FFF),
    (0xAC00, 0xD7FF),  # Hangul syllables
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
):
    _CJK[_first : _last + 1] = True


@dataclass(frozen=True)
class NormalizedTexts:
    """Concatenated normalized texts. Text `i` is `codes[bounds[i] : bounds[i + 1]]`."""

    codes: Codes
    bounds: Indices

    @property
    def lengths(self) -> Indices:
        return np.diff(self.bounds)

    def to_strings(self) -> list[str]:
        text, bounds = to_text(self.codes), self.bounds.tolist()
        return [text[start:end] for start, end in pairwise(bounds)]


def to_codes(text: str) -> Codes:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4")


def to_text(codes: Codes) -> str:
    return codes.astype("<u4", copy=False).tobytes().decode("utf-32-le", "surrogatepass")


def is_cjk(codes: Codes) -> NDArray[np.bool_]:
    """Return a mask of the codes that are Han, kana or Hangul."""
    return _CJK.take(codes)


def normalize_codes(raw: Codes) -> tuple[Codes, Indices]:
    """Apply NFKC and casefolding, and drop the categories P, Z and C. Also return each code's index in `raw`."""
    forms = _FORMS.take(raw)
    if not forms.all():
        _cache_forms(np.unique(raw[forms == _UNKNOWN]))
        forms = _FORMS.take(raw)
    is_complex = (forms | 1) == _COMBINES
    if is_complex.any():
        return _normalize_complex(raw, forms, is_complex)
    origins = np.flatnonzero(forms != _DROPPED)
    return forms.take(origins), origins


def normalize_texts(texts: Sequence[str]) -> NormalizedTexts:
    codes, origins = normalize_codes(to_codes("\n".join(texts)))
    starts = np.cumsum([0, *(len(text) + 1 for text in texts)])
    return NormalizedTexts(codes, np.searchsorted(origins, starts))


def expand_spans(starts: Indices, lengths: Indices) -> Indices:
    """Return the concatenated indices of the spans given by `starts` and `lengths`."""
    ends = np.cumsum(lengths)
    indices: Indices = np.repeat(starts - ends + lengths, lengths) + np.arange(ends[-1] if len(ends) else 0)
    return indices


def _normalize_complex(raw: Codes, forms: Codes, is_complex: NDArray[np.bool_]) -> tuple[Codes, Indices]:
    """Normalize `raw` when some characters expand or combine. One `unicodedata` call converts all such clusters."""
    is_combining_code = forms == _COMBINES
    is_complex[:-1] |= is_combining_code[1:] & (raw[:-1] != _NEWLINE)
    indices = np.flatnonzero(is_complex)
    cluster_starts = np.flatnonzero(~is_combining_code[indices] | (np.diff(indices, prepend=-2) > 1))
    lines = to_text(np.insert(raw[indices], cluster_starts, _NEWLINE))
    converted = to_codes(unicodedata.normalize("NFKC", lines).casefold())
    distinct, distinct_indices = np.unique(converted, return_inverse=True)
    is_retained = np.array([_is_retained(character) for character in to_text(distinct)])[distinct_indices]
    sources = indices[cluster_starts][np.cumsum(converted == _NEWLINE)[is_retained] - 1]
    origins = np.flatnonzero((forms != _DROPPED) & ~is_complex)
    insert_indices = np.searchsorted(origins, sources)
    return np.insert(forms.take(origins), insert_indices, converted[is_retained]), np.insert(
        origins, insert_indices, sources
    )


def _cache_forms(codes: Codes) -> None:
    """Compute and store the `_FORMS` entry of each code point in `codes`."""
    for code in codes.tolist():
        form = unicodedata.normalize("NFKC", chr(code)).casefold()
        retained = [character for character in form if _is_retained(character)]
        if is_combining(chr(code)):
            _FORMS[code] = _COMBINES
        else:
            _FORMS[code] = _EXPANDS if len(retained) > 1 else ord(retained[0]) if retained else _DROPPED


def _is_retained(character: str) -> bool:
    return unicodedata.category(character)[0] not in "PZC"


ALL_MARKS = LINE_MARK + BREAK_MARK + FIELD_MARK + DOCUMENT_MARK
_MAX_PASSAGE_LENGTH = 500
# By code: the symbols that normalization keeps, and that separate values in tables and markup.
_IS_SEPARATOR = np.isin(np.arange(128), to_codes("|<>=`"))
_MARK_REPLACEMENTS = str.maketrans({BREAK_MARK: "\n", FIELD_MARK: " ", DOCUMENT_MARK: ""})


class NormalizedChunk:
    """A normalized chunk of a corpus, with the original position of each code."""

    def __init__(self, carryover: str, text: str, line: int) -> None:
        """Normalize `text`, which starts on line number `line`, preceded by the previous chunk's `carryover`."""
        self._text = carryover + text
        self._raw = to_codes(self._text)
        self._start, self._line = len(carryover), line
        self.codes, self._origins = normalize_codes(self._raw)

    @cached_property
    def document_starts(self) -> Indices:
        """The index at which each document starts."""
        return np.concatenate([[0], self.find_boundaries(DOCUMENT_MARK)])

    def find_boundaries(self, marks: str) -> Indices:
        """Return the index of the code that follows each occurrence of one of `marks`."""
        return np.searchsorted(self._origins, self._find_marks(marks))

    def find_delimiters(self) -> Indices:
        """Return the indexes of the codes before which an embedded value can start or end.

        Punctuation, a separator symbol, a mark or several spaces delimit it. A single space counts only after the first
        word of a line or before its last, where it may separate an id or a label.
        """
        gaps = np.diff(self._origins, prepend=-1, append=len(self._raw)) - 1
        word_starts = np.flatnonzero(gaps > 0)
        previous_characters = self._raw[np.append(self._origins, len(self._raw))[word_starts] - 1]
        is_space = (gaps[word_starts] == 1) & (previous_characters == ord(" "))
        spaces = word_starts[is_space]
        line_numbers = np.searchsorted(self.find_boundaries(ALL_MARKS), spaces, side="right")
        is_first, is_last = np.diff(line_numbers, prepend=-1) != 0, np.diff(line_numbers, append=-1) != 0
        is_space[np.flatnonzero(is_space)[is_first | is_last]] = False
        is_delimiter = np.zeros(len(self.codes) + 1, dtype=bool)
        is_delimiter[word_starts[~is_space]] = True
        symbols = np.flatnonzero(_IS_SEPARATOR.take(self.codes, mode="clip"))
        is_delimiter[symbols] = is_delimiter[symbols + 1] = True
        return np.flatnonzero(is_delimiter)

    def get_line_number(self, index: int) -> int:
        before, start = np.searchsorted(self._line_ends, [self._origins[index], self._start])
        return self._line + int(before - start)

    def get_passage(self, start: int, end: int) -> str:
        """Return the original text of the codes from `start` to `end`, truncated for display."""
        first, last = int(self._origins[start]), int(self._origins[end - 1]) + 1
        passage = self._text[first : min(last, first + _MAX_PASSAGE_LENGTH)] + (
            "…" if last - first > _MAX_PASSAGE_LENGTH else ""
        )
        return replace_unstorable(passage.translate(_MARK_REPLACEMENTS))

    def get_tail(self, code_count: int) -> str:
        """Return the original text of the last `code_count` codes, as the next chunk's carryover."""
        start = int(self._origins[-code_count]) if len(self.codes) > code_count else 0
        if len(self._text) - start <= 2 * code_count + 1_000_000:
            return self._text[start:]
        # Compact megabytes of spaces or punctuation: one marker of each kind between two codes is equivalent.
        retained = [self._origins]
        retained += [
            self._find_marks(mark)[np.unique(self.find_boundaries(mark), return_index=True)[1]] for mark in ALL_MARKS
        ]
        indices = np.unique(np.concatenate(retained))
        return to_text(self._raw[indices[indices >= start]])

    @cached_property
    def _line_ends(self) -> Indices:
        return self._find_marks(LINE_MARK)

    @cached_property
    def _control_indices(self) -> Indices:
        return np.flatnonzero(self._raw < ord(" "))

    def _find_marks(self, marks: str) -> Indices:
        is_mark = np.zeros(ord(" "), dtype=bool)
        is_mark[to_codes(marks)] = True
        return self._control_indices[is_mark.take(self._raw.take(self._control_indices))]
