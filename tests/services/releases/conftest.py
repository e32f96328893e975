"""Fixtures for the release tests."""

import random

import pytest

LABELS = {"violation": "NG", "safe": "OK", "trap": "OK", "edge": "NG"}


def make_rows(count, *, start=0, **column_factories):
    """Return `count` gold items with dissimilar texts, a quarter in each category."""
    rows = []
    for number in range(start, start + count):
        category = list(LABELS)[number % 4]
        text = "".join(random.Random(number).choices("abcdefghijklmnopqrstuvwxyz ", k=60))
        row = {"id": f"i{number:04}", "text": text, "category": category, "gold": LABELS[category]}
        rows.append(row | {name: make_value(number) for name, make_value in column_factories.items()})
    return rows


@pytest.fixture
def rows():
    return make_rows


@pytest.fixture
def voted(team):
    """`ads` with a policy and five items: two unanimous, one decided, one imported as gold and one excluded."""
    owner = team.owner
    owner.policy.write("ads", "H-1", title="Health claims", text="No promise of a cure.")
    owner.policy.write("ads", "M-1", title="Money claims", text="No promise of profit.")
    owner.projects.change_settings("ads", shown_columns=("site",), needs_same_clauses=False)
    owner.imports.add(
        "ads",
        [
            {
                "id": "007",
                "text": "必ず痩せる",
                "category": "violation",
                "site": "健康",
                "source": "crawl",
                "tags": "diet",
            },
            {"id": "7", "text": "=1+1 is on sale", "category": "safe", "site": "", "source": "", "group": "g"},
            {"id": "b", "text": 'A "killer"\ndeal', "category": "trap", "site": "shop", "language": "en"},
            {"id": "c", "text": "Double your money", "category": "edge"},
            {"id": "x", "text": "Unreadable"},
        ],
    )
    votes = [
        ("007", "first", "NG", 5, "Promises a result", "H-1"),
        ("007", "Hanako Yamada", "NG", 4, "Not provable", "M-1"),
        ("7", "first", "OK", 5, "", ""),
        ("7", "Hanako Yamada", "OK", 3, "", ""),
        ("b", "first", "NG", 3, "Sounds violent", "H-1"),
        ("b", "Hanako Yamada", "OK", 5, "Only a phrase", ""),
    ]
    names = ("id", "annotator", "label", "confidence", "rationale", "clauses")
    owner.imports.add("ads", [dict(zip(names, vote, strict=True)) for vote in votes])
    owner.imports.add("ads", [{"id": "c", "gold": "NG"}])
    owner.items.decide("ads", "b", label="OK", rationale="A figure of speech")
    owner.items.decide("ads", "x", exclude=True, rationale="Not an advert")
    return team
