"""Locating a run's evidence in an item's fields."""

import pytest

from goldset.domain.content import Turn
from goldset.domain.evidence import EvidenceSpan
from goldset.scoring.evidence import locate_evidence

VALUES = {"text": "😀 Free, free [50]", "chat": (Turn("user", "Hi"), Turn("assistant", "完治します"))}


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("ree", [EvidenceSpan("", "text", 3, 6)]),
        ("Free, free", [EvidenceSpan("", "text", 2, 12)]),
        ("[50]", [EvidenceSpan("", "text", 13, 17)]),
        ('["free", "", null]', [EvidenceSpan("", "text", 8, 12)]),
        ("['free']", [EvidenceSpan("", "text", 8, 12)]),
        ('[{"clause": "A", "quote": "完治"}]', [EvidenceSpan("A", "chat", 0, 2, 1)]),
        ('[{"clause": "A", "field": "chat", "turn": 1, "start": 1, "end": 5}]', [EvidenceSpan("A", "chat", 1, 5, 1)]),
        ('{"start": 0, "end": 1}', [EvidenceSpan("", "text", 0, 1)]),
        ("[]", []),
        ("", []),
    ],
)
def test_locate_evidence_reads_each_format(cell, expected):
    assert locate_evidence(cell, VALUES) == (expected, [])


@pytest.mark.parametrize(
    "cell",
    [
        "FREE",
        '["free',
        '["\\ud800"]',
        '[{"clause": "A"}]',
        '[{"start": 0, "end": 18}]',
        '[{"start": -1, "end": 2}]',
        '[{"start": "0", "end": 2}]',
        '[{"field": ["text"], "start": 0, "end": 2}]',
        "[{'quote': {1}}]",
    ],
)
def test_locate_evidence_counts_invalid_entry_as_unmatched(cell):
    spans, unmatched_quotes = locate_evidence(cell, VALUES)

    assert (spans, len(unmatched_quotes)) == ([], 1)
