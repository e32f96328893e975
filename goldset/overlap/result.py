"""The result types of a contamination scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

lazy import pandas as pd

from goldset.domain.enums import LabeledEnum
from goldset.i18n import msg, nmsg
from goldset.serialization import fields_to_jsonable, get_field_values, json_output
lazy from goldset.rendering import render_offline_template


class ScanStatus(LabeledEnum):
    CONTAMINATED = "contaminated", msg("Contaminated")
    INCOMPLETE = "incomplete", msg("Incomplete")
    REVIEW = "review", msg("Needs review")
    CLEAN = "clean", msg("Clean")


class ScanFindingKind(LabeledEnum):
    """The lists of a `Contamination`. Each value is the name of its attribute."""

    CONTAMINATED = "contaminated", msg("Contaminated")
    CANARY = "canary", msg("Canary")
    UNREADABLE = "unreadable", msg("Files not read")
    REVIEW = "review", msg("Needs review")
    TOO_SHORT = "too_short", msg("Too short to check")
    NO_TEXT = "no_text", msg("No text to check")


@dataclass(frozen=True)
class FileLocation:
    """A line in a corpus file."""

    file: str
    line: int


@dataclass(frozen=True)
class CorpusMatch:
    """An item's closest match in the corpus. `also` locates contaminated copies in other files."""

    id: str
    file: str
    line: int
    overlap: float | None  # None for a short item that equals a line or value, and needs review
    passage: str
    part: str = "text"
    also: Sequence[FileLocation] = ()


@dataclass(frozen=True)
class UnreadableFile:
    """A corpus file that could not be read."""

    file: str
    reason: str


@dataclass(frozen=True)
class ScanCounts:
    items: int
    files: int
    bytes: int
    contaminated: int
    review: int
    too_short: int
    no_text: int
    unreadable: int
    canary: int

    @property
    def verdict(self) -> ScanStatus:
        if self.contaminated or self.canary:
            return ScanStatus.CONTAMINATED
        if self.review and not self.unreadable:
            return ScanStatus.REVIEW
        return ScanStatus.INCOMPLETE if self.unreadable or self.too_short or self.no_text else ScanStatus.CLEAN

    @property
    def sentences(self) -> list[str]:
        """The scan's conclusion, followed by its qualifications."""
        canary = msg("The release's canary is in the corpus, so an export has leaked.")
        unchecked_count = self.too_short + self.no_text
        counted_sentences = [
            (
                self.contaminated,
                msg("The corpus holds {n:,} of the {items:,} items.", n=self.contaminated, items=self.items),
            ),
            (self.canary, canary),
            (
                self.unreadable,
                nmsg(
                    "{n:,} file could not be read in full.", "{n:,} files could not be read in full.", self.unreadable
                ),
            ),
            (
                self.review,
                nmsg(
                    "{n:,} item partly matches and needs review.",
                    "{n:,} items partly match and need review.",
                    self.review,
                ),
            ),
            (
                unchecked_count,
                nmsg(
                    "{n:,} item has too little text to check.",
                    "{n:,} items have too little text to check.",
                    unchecked_count,
                ),
            ),
        ]
        conclusions = {
            ScanStatus.CLEAN: [msg("Clean: the corpus holds none of the {items:,} items.", items=self.items)],
            ScanStatus.INCOMPLETE: [msg("The scan is incomplete. It found no copy in what it could check.")],
        }
        return [*conclusions.get(self.verdict, []), *(sentence for count, sentence in counted_sentences if count)]


@dataclass(frozen=True, repr=False)
class Contamination:
    """The result of scanning a corpus for a gold set's items and canary."""

    gold: str
    hash: str | None
    corpus: Sequence[str]
    items: int
    files: int
    bytes: int
    contaminated: Sequence[CorpusMatch]
    review: Sequence[CorpusMatch]
    too_short: Sequence[str]
    no_text: Sequence[str]
    unreadable: Sequence[UnreadableFile]
    canary: Sequence[FileLocation]
    scan: int | None = None  # the id of the stored scan, if it was saved with a release

    @property
    def counts(self) -> ScanCounts:
        lists = self.contaminated, self.review, self.too_short, self.no_text, self.unreadable, self.canary
        return ScanCounts(self.items, self.files, self.bytes, *map(len, lists))

    @property
    @json_output("verdict")
    def verdict(self) -> ScanStatus:
        return self.counts.verdict

    @property
    @json_output("complete")
    def is_complete(self) -> bool:
        return not (self.unreadable or self.too_short or self.no_text)

    def __bool__(self) -> bool:
        """Return True if the command would exit 0: no item or canary was found, and every file was read."""
        return not (self.contaminated or self.canary or self.unreadable)

    def __repr__(self) -> str:
        return f"<Contamination of {self.gold}: {' '.join(self.counts.sentences)}>"

    def to_dict(self) -> dict[str, Any]:
        return fields_to_jsonable(self)

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with a row for each item that is contaminated or needs review."""
        lists = {"contaminated": self.contaminated, "review": self.review}
        rows = [{"status": status, **get_field_values(match)} for status, matches in lists.items() for match in matches]
        return pd.DataFrame(rows, columns=["id", "status", "overlap", "file", "line", "part", "passage"])

    def _repr_html_(self) -> str:
        return render_offline_template("contamination/notebook.html", result=self)
