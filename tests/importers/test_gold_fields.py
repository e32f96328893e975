"""Named fields in a plain gold table."""

import pytest

import goldset
from goldset.domain.content import Turn
from goldset.errors import InvalidInputError
from goldset.workspace.gold import load_gold
from tests.support.errors import assert_raises

ROWS = [
    {"id": "b", "prompt": "Hi", "chat": [{"role": "assistant", "content": "It cures all"}], "gold": "NG", "site": "x"},
    {"id": "a", "prompt": "Bye", "chat": "", "gold": "OK", "site": "y"},
]


def test_load_gold_reads_named_fields():
    gold = load_gold(ROWS, fields=["prompt", "chat"])

    assert {item_id: content.fields for item_id, content in gold.iter_contents()} == {
        "a": {"prompt": "Bye", "chat": None},
        "b": {"prompt": "Hi", "chat": (Turn("assistant", "It cures all"),)},
    }
    assert gold.metadata_names == ("site",)


def test_score_lists_mistakes_with_every_field():
    report = goldset.score(ROWS, [{"id": item_id, "prediction": "OK"} for item_id in "ab"], fields=["prompt", "chat"])

    assert [mistake.text for mistake in report.mistakes] == ["Hi\nIt cures all"]


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"fields": ["missing"]}, "fields"),
        ({"fields": ["site:image"]}, "fields"),
        ({"fields": ["chat"], "text": "prompt"}, "text"),
    ],
)
def test_load_gold_rejects_invalid_fields(options, field):
    with assert_raises(InvalidInputError, field=field):
        load_gold(ROWS, **options)


def test_load_gold_rejects_malformed_conversation():
    with pytest.raises(InvalidInputError) as error:
        load_gold(ROWS, fields=["prompt:messages"])

    assert len(error.value.problems) == 2
