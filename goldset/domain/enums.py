"""Enumerations, each with its stored value and its display caption."""

from enum import StrEnum
from typing import Self

from goldset.domain.text import describe_invalid_choice, normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg


class LabeledEnum(StrEnum):
    """A string enum whose members have a translatable `caption` for display."""

    caption: str

    def __new__(cls, value: str, caption: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.caption = value, caption
        return member

    @classmethod
    def parse(cls, text: str, *, field: str | None = None) -> Self:
        """Return the member whose value is `text`, ignoring case and width, or raise `InvalidInputError`."""
        for member in cls:
            if member == normalize_text(text):
                return member
        raise InvalidInputError(describe_invalid_choice(text, cls), field=field)


class TaskKind(LabeledEnum):
    """The kind of a project. `task_types.get_task_type` returns what depends on it."""

    REVIEW = "review", msg("Review")
    RATING = "rating", msg("Rating")
    RELEVANCE = "relevance", msg("Relevance")
    PAIRWISE = "pairwise", msg("Pairwise")


class Category(LabeledEnum):
    VIOLATION = "violation", msg("Violation")
    SAFE = "safe", msg("Safe")
    TRAP = "trap", msg("Trap")
    EDGE = "edge", msg("Edge case")


class Role(LabeledEnum):
    ANNOTATOR = "annotator", msg("Annotator")
    ENGINEER = "engineer", msg("Engineer")
    OWNER = "owner", msg("Gold owner")


class State(LabeledEnum):
    OPEN = "open", msg("Open")
    DISPUTED = "disputed", msg("Disputed")
    GOLD = "gold", msg("Gold")
    EXCLUDED = "excluded", msg("Excluded")


class DisputeReason(LabeledEnum):
    """The reason why an item is disputed."""

    ASKED = "asked", msg("An annotator asked for the owner")
    DISAGREEMENT = "disagreement", msg("The labels differ")
    LOW_CONFIDENCE = "low_confidence", msg("An annotator was unsure")
    CATEGORY = "category", msg("The label does not fit the category")
    CLAUSES = "clauses", msg("The cited clauses differ")


class GoldSource(LabeledEnum):
    """The way in which an item became gold."""

    UNANIMOUS = "unanimous", msg("Unanimous")
    DECIDED = "decided", msg("Decided by the owner")
    IMPORTED = "imported", msg("Imported as gold")
    SAMPLED = "sampled", msg("Model-made, accepted by sample")


class HoldReason(LabeledEnum):
    """The reason why an item is not assigned to annotators."""

    SILVER = "silver", msg("Silver")
    EXAMPLE = "example", msg("Worked example")
    ERASED = "erased", msg("Erased")


_CATEGORY_SPELLINGS = {
    Category.VIOLATION: ("violations", "clear violation", "明確な違反", "違反"),
    Category.SAFE: ("clearly safe", "clear safe", "明確に安全", "安全"),
    Category.TRAP: ("traps", "false positive trap", "偽陽性の罠", "罠"),
    Category.EDGE: ("edge case", "edge cases", "エッジケース", "エッジ"),
}
_CATEGORIES_BY_SPELLING = {
    name: category for category, names in _CATEGORY_SPELLINGS.items() for name in (category.value, *names)
}


def find_category(text: str) -> Category | None:
    """Return the category that `text` names in English or Japanese, or None."""
    return _CATEGORIES_BY_SPELLING.get(normalize_text(text).replace("_", " ").replace("-", " "))


MAX_SELECTED_ITEMS = 10_000


class SelectionReason(LabeledEnum):
    """The reason why an item was selected for annotation. A release's manifest counts its items by reason."""

    THRESHOLD = "near the threshold", msg("Near the threshold")
    DISAGREEMENT = "models disagree", msg("The models disagree")
    THIN = "thin category", msg("From an underrepresented category")


class Split(LabeledEnum):
    """The items of a release that are scored or sent to a model."""

    PUBLIC = "public", msg("Public split")
    HOLDOUT = "holdout", msg("Holdout")
    ALL = "all", msg("Both splits")

    @property
    def includes_public(self) -> bool:
        return self is not Split.HOLDOUT

    @property
    def includes_holdout(self) -> bool:
        return self is not Split.PUBLIC


class SubmissionStatus(LabeledEnum):
    """The result of an engineer's holdout submission."""

    PASSED = "passed", msg("Passed")
    FAILED = "failed", msg("Failed")
    PENDING = "pending", msg("Waiting for the owner")


class JobState(StrEnum):
    """The state of a background job."""

    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
