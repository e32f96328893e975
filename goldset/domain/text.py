"""Text normalization and validation."""

import re
import unicodedata
from collections.abc import Iterable

from goldset.domain import limits
from goldset.errors import InvalidInputError
from goldset.i18n import msg

# PostgreSQL cannot store NUL, and UTF-8 cannot encode a lone surrogate.
UNSTORABLE_PATTERN = re.compile("[\x00\ud800-\udfff]")
_SLUG_PATTERN = re.compile(r"\w[\w.+-]*")
_FILE_NAME_PATTERN = re.compile(
    r"(?!\w+://)[^\s、。]{1,255}\.(md|markdown|txt|rst|json|ya?ml|csv|pdf|docx?)", re.IGNORECASE
)


def normalize_text(text: str) -> str:
    """Return `text` NFKC-normalized, case-folded and stripped, for comparing names, labels and search terms."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def make_lookup_key(name: str) -> str:
    """Return the normalized `name` with unstorable characters replaced, so that any input is safe in a query."""
    return UNSTORABLE_PATTERN.sub("?", normalize_text(name))


def replace_unstorable(text: str) -> str:
    return UNSTORABLE_PATTERN.sub("\ufffd", text)


def build_search_text(*parts: str | None) -> str:
    """Join and normalize the searchable `parts` of an item: its id, text, group and answers."""
    return normalize_text("\n".join(filter(None, parts)))


def split_list(text: str | None) -> list[str]:
    """Split `text` at ASCII, full-width and Japanese commas, and drop empty parts."""
    return [part.strip() for part in re.split("[,，、]", text or "") if part.strip()]


def reject_file_name(text: str | None, *, field: str) -> None:
    """Raise `InvalidInputError` if `text`, which should be prose, consists only of a document's file name."""
    if text is not None and _FILE_NAME_PATTERN.fullmatch(text.strip()):
        message = msg(
            "{field} must be the text itself; got the file name {value!r}. Give the file's content.",
            field=field,
            value=text.strip(),
        )
        raise InvalidInputError(message, field=field)


def validate_text(text: str, *, limit: int, field: str) -> str:
    """Return `text`, or raise `InvalidInputError` if it is longer than `limit` or cannot be stored."""
    if len(text) > limit:
        raise InvalidInputError(describe_length_limit(limit), field=field)
    if match := UNSTORABLE_PATTERN.search(text):
        raise InvalidInputError(describe_unstorable(match[0]), field=field)
    return text


def validate_name(name: str, *, field: str) -> str:
    """Return the stripped name of a user, label or run, which must be one short, non-empty line."""
    name = validate_text(name.strip(), limit=limits.NAME_CHARACTERS, field=field)
    if not name:
        raise InvalidInputError(msg("Enter a name."), field=field)
    if any(unicodedata.category(character) in ("Cc", "Zl", "Zp") for character in name):
        raise InvalidInputError(
            msg("A name must not contain a line break or a control character; got {name!r}.", name=name), field=field
        )
    return name


def validate_slug(name: str, *, field: str) -> str:
    """Return a project name or version, which must be valid in `project@version`, a URL and a file name."""
    name = unicodedata.normalize("NFC", validate_name(name, field=field))
    if not _SLUG_PATTERN.fullmatch(name):
        raise InvalidInputError(
            msg(
                "This name must start with a letter or digit, and contain only letters, digits and . _ - +; got "
                "{name!r}.",
                name=name,
            ),
            field=field,
        )
    return name


def describe_length_limit(limit: int) -> str:
    return msg("This is longer than the limit of {limit:,} characters.", limit=limit)


def describe_unstorable(character: str) -> str:
    return msg("This contains the character U+{code:04X}, which cannot be stored.", code=ord(character))


def describe_invalid_choice(text: str, choices: Iterable[str]) -> str:
    return msg("{text!r} is not one of: {choices}.", text=text[:80], choices=", ".join(choices))


def parse_matches(values: Iterable[str]) -> dict[str, str]:
    """Return the member name for each annotator name in `NAME=MEMBER` values."""
    matches = {}
    for value in values:
        name, separator, member_name = value.rpartition("=")
        if not separator:
            raise InvalidInputError(msg("match must be NAME=MEMBER; got {value!r}.", value=value), field="match")
        matches[name] = member_name
    return matches
