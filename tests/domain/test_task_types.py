"""Task types and their fields."""

from dataclasses import fields

import pytest

from goldset.domain.content import Content
from goldset.domain.enums import TaskKind
from goldset.domain.fields import ALL_FIELDS, SEARCHED_COLUMN_NAMES
from goldset.domain.labels import make_labels
from goldset.domain.task_types import get_task_type, infer_task_kind


@pytest.mark.parametrize("kind", TaskKind)
def test_task_type_is_consistent(kind):
    task_type = get_task_type(kind.value)

    assert task_type.kind is kind
    assert set(task_type.fields) <= set(ALL_FIELDS)
    assert make_labels(kind).names == task_type.default_labels
    assert len(task_type.default_label_descriptions) == (len(task_type.default_labels) if task_type.is_ordered else 0)
    assert len(task_type.position_captions) in (0, task_type.max_label_count)


def test_fields_match_content_attributes():
    assert [*(field.name for field in ALL_FIELDS), "shown", "fields"] == [field.name for field in fields(Content)]


def test_column_order_of_stored_values_is_stable():
    assert SEARCHED_COLUMN_NAMES == ("text", "group", "answer_a", "answer_b")
    assert get_task_type("review").identity_columns == ("text", "image", "answer_a", "answer_b")
    assert get_task_type("relevance").identity_columns == ("text", "image", "answer_a", "answer_b", "group")


@pytest.mark.parametrize(
    ("roles", "expected"),
    [(["text", "group"], "review"), (["text", "answer_a"], "review"), (["answer_a", "answer_b"], "pairwise")],
)
def test_infer_task_kind_needs_both_answers_for_pairwise(roles, expected):
    assert infer_task_kind(roles) == expected
