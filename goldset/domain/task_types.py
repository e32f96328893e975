"""Task types: everything that differs between the kinds of project."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from goldset.domain import limits
from goldset.domain.enums import TaskKind
from goldset.domain.fields import (
    ANSWER_COLUMN_NAMES,
    ANSWER_FIELDS,
    CONTENT_COLUMN_NAMES,
    IMAGE_FIELD,
    QUERY_FIELD,
    TEXT_FIELD,
    FieldSpec,
    list_columns,
)
from goldset.domain.metrics import MeasurementLevel
from goldset.i18n import msg


class OutcomeType(Enum):
    """What a model predicts, which determines the metrics of its runs."""

    CLASSIFICATION = auto()  # a label for each item
    REGRESSION = auto()  # a number for each item
    RANKING = auto()  # an order of the items for each query


@dataclass(frozen=True, kw_only=True)
class TaskType:
    """The fields, labels, statistics, page text and judge prompt of one kind of project."""

    kind: TaskKind
    description: str

    fields: tuple[FieldSpec, ...] = (TEXT_FIELD, IMAGE_FIELD)  # in display order
    model_columns: tuple[str, ...] = ()  # hidden columns that name the model behind each answer
    example_texts: tuple[str, str] = ("…", "…")  # for the example table on the import page

    default_labels: tuple[str, ...]
    default_label_descriptions: tuple[str, ...] = ()
    max_label_count: int = limits.LABELS
    # Whether labels can mean "flag it". Categories and item generation are defined in those terms.
    allows_positive_labels: bool = False
    # Whether the labels may be any set of names, so that a file's distinct values can define them.
    allows_arbitrary_labels: bool = False
    # If set, the labels denote screen positions. Annotators then see these captions, and a judge the default labels.
    position_captions: tuple[str, ...] = ()

    measurement_level: MeasurementLevel = MeasurementLevel.NOMINAL
    outcome_type: OutcomeType = OutcomeType.CLASSIFICATION
    scored_units: str = "items"

    question: str
    # Both are hashed into a run's `prompt_hash`, so changing them prevents existing runs from being resumed.
    judge_instruction: str
    default_rubric: str

    @cached_property
    def is_ordered(self) -> bool:
        return self.measurement_level is not MeasurementLevel.NOMINAL

    @cached_property
    def is_ranking(self) -> bool:
        return self.outcome_type is OutcomeType.RANKING

    @cached_property
    def is_regression(self) -> bool:
        return self.outcome_type is OutcomeType.REGRESSION

    @cached_property
    def has_query(self) -> bool:
        return QUERY_FIELD in self.fields

    @cached_property
    def has_answer_pair(self) -> bool:
        return set(ANSWER_FIELDS) <= set(self.fields)

    @cached_property
    def required_columns(self) -> tuple[str, ...]:
        return list_columns(field for field in self.fields if field.is_required)

    @cached_property
    def alias_columns(self) -> tuple[str, ...]:
        """The item attributes that are content in this task type, such as the group that holds the query."""
        return list_columns(field for field in self.fields if field.alias_of)

    @cached_property
    def identity_columns(self) -> tuple[str, ...]:
        """The columns whose values make two items the same, in the order that derived item ids depend on."""
        return (*CONTENT_COLUMN_NAMES, *self.alias_columns)

    def resolve_fields(self, named_fields: tuple[FieldSpec, ...]) -> tuple[FieldSpec, ...]:
        """Return the preset fields, with `named_fields`, if there are any, in place of the text and the image."""
        if not named_fields:
            return self.fields
        index = self.fields.index(TEXT_FIELD)
        return (*self.fields[:index], *named_fields, *self.fields[index + 2 :])

    def get_query(self, group: str | None) -> str | None:
        """Return the query of an item in `group`, or None if this task type has no query field."""
        return group if self.has_query else None


_REVIEW = TaskType(
    kind=TaskKind.REVIEW,
    description=msg("Review: give each item a label, such as NG or OK"),
    example_texts=(msg("Lose 10 kg in a week"), msg("New autumn colours")),
    default_labels=("NG", "OK"),
    allows_positive_labels=True,
    allows_arbitrary_labels=True,
    question=msg("Which label fits?"),
    judge_instruction="You review content. Decide which label fits the item.",
    default_rubric="Judge what the item says and shows, in its context, and not single words.",
)
_RATING = TaskType(
    kind=TaskKind.RATING,
    description=msg("Rating: place each item on a scale, such as 1 to 5"),
    example_texts=_REVIEW.example_texts,
    default_labels=("1", "2", "3", "4", "5"),
    default_label_descriptions=(msg("Very low"), msg("Low"), msg("In the middle"), msg("High"), msg("Very high")),
    measurement_level=MeasurementLevel.ORDINAL,
    outcome_type=OutcomeType.REGRESSION,
    question=msg("How do you rate this?"),
    judge_instruction="You rate content. Decide which step of the scale fits the item.",
    default_rubric="Judge how correct, useful and clear the item is.",
)
_RELEVANCE = TaskType(
    kind=TaskKind.RELEVANCE,
    description=msg("Relevance: grade how well a document answers a query"),
    fields=(QUERY_FIELD, TEXT_FIELD, IMAGE_FIELD),
    default_labels=("0", "1", "2", "3"),
    default_label_descriptions=(
        msg("Not relevant"),
        msg("On the topic"),
        msg("Answers it in part"),
        msg("Answers it fully"),
    ),
    measurement_level=MeasurementLevel.ORDINAL,
    outcome_type=OutcomeType.RANKING,
    scored_units="queries",
    question=msg("How relevant is this to the query?"),
    judge_instruction='You assess search results. Decide how relevant the item is to its "query".',
    default_rubric="Judge how well the item meets the need behind the query, and not how many words they share.",
)
_PAIRWISE = TaskType(
    kind=TaskKind.PAIRWISE,
    description=msg("Pairwise: say which of two answers is better"),
    fields=(TEXT_FIELD, IMAGE_FIELD, *ANSWER_FIELDS),
    model_columns=("model_a", "model_b"),
    default_labels=("A", "B", "tie"),
    max_label_count=3,
    # The answers are shown in random order, so the project's own label names would mislead.
    position_captions=(msg("A is better"), msg("B is better"), msg("Tie")),
    question=msg("Which answer is better?"),
    judge_instruction=(
        'You compare two answers to the request in "text". Decide whether "answer_A" or "answer_B" is better. '
        "Their order means nothing."
    ),
    default_rubric="Prefer the answer that does what was asked, correctly and honestly.",
)

TASK_TYPES: Mapping[str, TaskType] = {
    task_type.kind: task_type for task_type in (_REVIEW, _RATING, _RELEVANCE, _PAIRWISE)
}


def get_task_type(kind: str) -> TaskType:
    """Return the task type of `kind`, a `TaskKind` or its value."""
    return TASK_TYPES[kind]


def infer_task_kind(roles: Collection[str]) -> TaskKind:
    """Return the default kind for a table that has columns with `roles`.

    Numeric labels may be classes, so the ordered kinds are never inferred.
    """
    return TaskKind.PAIRWISE if all(role in roles for role in ANSWER_COLUMN_NAMES) else TaskKind.REVIEW
