"""Label validation."""

import pytest

from goldset.domain.enums import TaskKind
from goldset.domain.labels import make_labels
from goldset.errors import InvalidInputError
from tests.support.errors import assert_raises


def test_make_labels_defaults_positive_to_ng():
    assert make_labels(TaskKind.REVIEW).positive == ("NG",)
    assert make_labels(TaskKind.REVIEW, ["NG", "OK"]).positive == ("NG",)


@pytest.mark.parametrize("names", [["NG"], ["NG", "ｎｇ"], ["NG", " "], ["a\nb", "c"], [str(n) for n in range(201)]])
def test_make_labels_rejects_invalid_names(names):
    with assert_raises(InvalidInputError, field="labels"):
        make_labels(TaskKind.REVIEW, names)


def test_make_labels_limits_pairwise_to_three():
    with assert_raises(InvalidInputError, field="labels", values=["3", "4"]):
        make_labels(TaskKind.PAIRWISE, ["A", "B", "tie", "neither"])


@pytest.mark.parametrize("kind", [TaskKind.RATING, TaskKind.RELEVANCE, TaskKind.PAIRWISE])
def test_make_labels_rejects_positive_outside_review(kind):
    with assert_raises(InvalidInputError, field="positive", values=[kind]):
        make_labels(kind, ["1", "2"], ["1"])
