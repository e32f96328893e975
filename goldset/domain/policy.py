"""A policy, its clauses and their validation."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from zlib import crc32

from goldset.domain import limits
from goldset.domain.text import normalize_text, validate_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg

# One table cell can list several codes, so a code must not contain a separator.
_CODE_PATTERN = re.compile(r"[\w§][\w§.()-]{0,39}")


@dataclass(frozen=True)
class Clause:
    """A policy clause."""

    code: str
    title: str
    text: str  # Markdown
    examples: Sequence[str] = ()
    version: int = 1

    def has_same_content(self, other: Clause) -> bool:
        return (self.title, self.text, tuple(self.examples)) == (other.title, other.text, tuple(other.examples))


@dataclass(frozen=True)
class PolicyDocument:
    """A project's instructions and clauses at one policy version."""

    instructions: str  # Markdown, shown above the clauses
    clauses: tuple[Clause, ...]
    version: int = 0


def to_clause_code(name: str) -> str:
    """Return `name` if it is a valid code, and otherwise one derived from it: `hate/threat` gives `hate-threat`."""
    if _CODE_PATTERN.fullmatch(normalize_text(name)):
        return name.strip()
    code = re.sub(r"[^\w§.()]+", "-", unicodedata.normalize("NFKC", name)).strip("-").lstrip(".()-")
    if _CODE_PATTERN.fullmatch(normalize_text(code)):
        return code
    return f"{code[:24]}_{crc32(normalize_text(name).encode(errors='replace')):08x}"


@lru_cache(4096)
def get_clause_key(name: str) -> str:
    """Return the form in which a file's clause names are compared with codes."""
    return normalize_text(to_clause_code(name))


def validate_clause(clause: Clause) -> Clause:
    """Validate `clause` and normalize its whitespace, so that saving it from another editor is not a change."""
    code = clause.code.strip()
    if not _CODE_PATTERN.fullmatch(normalize_text(code)):
        raise InvalidInputError(
            msg(
                "A clause code must be up to 40 letters, digits and . _ - with no spaces, such as HEALTH-1; got "
                "{code!r}.",
                code=code[:80],
            ),
            field="code",
        )
    title = validate_text(" ".join(clause.title.split()), limit=limits.TITLE_CHARACTERS, field="title")
    text = validate_markdown(clause.text, field="text")
    if not title and not text:
        raise InvalidInputError(msg("Give the clause a title or some text."), field="title")
    examples = validate_markdown("\n".join(clause.examples), field="examples").split("\n")
    return replace(clause, code=code, title=title, text=text, examples=tuple(filter(None, map(str.strip, examples))))


def validate_markdown(text: str, *, field: str) -> str:
    """Validate `text`, and return it with LF line endings and no trailing whitespace."""
    lines = (line.rstrip() for line in re.split("\r\n?|\n", text))
    return validate_text("\n".join(lines).strip(), limit=limits.CLAUSE_CHARACTERS, field=field)
