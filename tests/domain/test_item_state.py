"""The item state rule."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldset.domain.enums import Category
from goldset.domain.item_state import CurrentAnnotation, CurrentDecision, compute_item_state

NG, OK = 0, 1
VOTES = st.lists(
    st.builds(CurrentAnnotation, st.sampled_from([NG, OK, None]), st.sampled_from([None, 1, 2, 3, 4, 5])), max_size=5
)


def compute_state(annotations, decision=None, quorum=2, category=None, positive=frozenset({NG})):
    return compute_item_state(annotations, decision, quorum=quorum, category=category, positive=positive)


@pytest.mark.parametrize(
    ("votes", "category", "expected"),
    [
        ([], None, ("open", None, None)),
        ([(NG, 1)], None, ("open", None, None)),
        ([(NG, 3), (NG, 5)], "violation", ("gold", None, NG)),
        ([(OK, None), (OK, None)], "trap", ("gold", None, OK)),
        ([(NG, 5), (NG, 5)], "edge", ("gold", None, NG)),
        ([(NG, 5), (OK, 5)], None, ("disputed", "disagreement", None)),
        ([(NG, 5), (NG, 5), (OK, 5)], None, ("disputed", "disagreement", None)),
        ([(OK, 5), (OK, 2)], None, ("disputed", "low_confidence", None)),
        ([(OK, 5), (OK, 5)], "violation", ("disputed", "category", None)),
        ([(NG, 5), (NG, 5)], "safe", ("disputed", "category", None)),
        ([(NG, 5), (NG, 5)], "trap", ("disputed", "category", None)),
        ([(None, None)], None, ("disputed", "asked", None)),
    ],
)
def test_item_state_follows_annotations_and_category(votes, category, expected):
    assert (
        compute_state([CurrentAnnotation(*vote) for vote in votes], category=category and Category(category))[:3]
        == expected
    )


def test_category_is_ignored_without_positive_labels():
    assert (
        compute_state(
            [CurrentAnnotation(OK), CurrentAnnotation(OK)], category=Category.VIOLATION, positive=frozenset()
        ).state
        == "gold"
    )


@given(VOTES, st.sampled_from([NG, OK, None]))
def test_decision_overrides_annotations(votes, label):
    assert compute_state(votes, CurrentDecision(label))[::2] == ("excluded" if label is None else "gold", label)


@given(VOTES, st.integers(1, 4), st.randoms())
def test_undecided_gold_is_unanimous_and_order_independent(votes, quorum, random):
    state = compute_state(votes, quorum=quorum)

    assert state == compute_state(random.sample(votes, len(votes)), quorum=quorum)
    if state.state == "gold":
        assert len(votes) >= quorum
        assert {vote.label for vote in votes} == {state.gold}
