"""The marker characters that encode a corpus's structure in its text, and the thresholds of a contamination scan."""

import re
import unicodedata

# Normalization removes these markers, so a match can span any of them except `DOCUMENT_MARK`.
LINE_MARK = "\n"  # a physical line ending, which advances the line number
BREAK_MARK = "\v"  # a line break inside a value
FIELD_MARK = "\x1f"
DOCUMENT_MARK = "\x1e"

CONTAMINATED_OVERLAP = 0.8
REVIEW_OVERLAP = 0.5
MAX_LISTED_FILES = 5  # for each contaminated item

_ESCAPES = re.compile(r"\\u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*")
_MARKS = re.compile(f"[{LINE_MARK}{FIELD_MARK}{DOCUMENT_MARK}]")


def is_combining(character: str) -> bool:
    """Return True if normalization can merge `character` into the previous one, which forbids a split there."""
    first = unicodedata.normalize("NFKD", character)[0]
    # Combining marks compose, and so do Hangul vowel and final jamo, and one Kirat Rai vowel sign.
    return unicodedata.category(first)[0] == "M" or "\u1160" <= first <= "\u11ff" or first == "\U00016d67"


def unescape_unicode(text: str) -> str:
    r"""Decode the `\uXXXX` escapes that JSON leaves in cells, logs and nested JSON. Used on items and corpus."""
    return _ESCAPES.sub(_decode_escapes, text) if "\\" in text else text


def _decode_escapes(escapes: re.Match[str]) -> str:
    return _MARKS.sub(BREAK_MARK, bytes.fromhex(escapes[0].replace("\\u", "")).decode("utf-16-be", "replace"))
