"""Ids that a spreadsheet has altered are rejected, not counted as missing."""

import pandas
import pytest

import goldset
from goldset.errors import InvalidInputError
from tests.support.errors import assert_raises

IDS = [f"{number:03}" for number in range(90, 130)]
GOLD = pandas.DataFrame({"id": IDS, "text": IDS, "gold": ["NG", "OK"] * 20})
FROM_EXCEL = GOLD.assign(id=[str(int(item_id)) for item_id in IDS])


def test_audit_rejects_ids_with_stripped_leading_zeros():
    verdicts = FROM_EXCEL.rename(columns={"gold": "verdict"})

    with assert_raises(InvalidInputError, field="id", values=["'90'", "'090'", "10"]):
        goldset.judge_audit(GOLD, verdicts)


@pytest.mark.parametrize("altered", ["answers", "anchors"])
def test_run_rejects_answer_and_anchor_ids_with_stripped_leading_zeros(mock, run, altered):
    answers, anchors = ((FROM_EXCEL if name == altered else GOLD)[["id"]] for name in ("answers", "anchors"))
    anchors = pandas.concat([anchors, pandas.DataFrame({"id": [""]})]).assign(anchor="fine")

    with assert_raises(InvalidInputError, field="id", values=["'90'", "'090'"]):
        run(GOLD, answers=answers.assign(answer="good"), anchors=anchors)

    assert mock.requests == []
