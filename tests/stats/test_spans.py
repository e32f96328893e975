"""Character F1 against its reference value and against sets of characters."""

import random

import pytest

from goldset.domain.evidence import EvidenceSpan
from goldset.stats.spans import compute_character_f1


def test_character_f1_matches_reference_value():
    gold, predicted = [EvidenceSpan("A", "text", 0, 10)], [EvidenceSpan("B", "text", 5, 20)]

    assert compute_character_f1(gold, predicted) == pytest.approx(0.4)


def test_character_f1_matches_sets_of_characters():
    generator = random.Random(14)

    def make_spans():
        spans = []
        for _ in range(generator.randint(1, 6)):
            field, turn = generator.choice([("headline", None), ("chat", 0), ("chat", 1)])
            spans.append(EvidenceSpan(generator.choice("AB"), field, *sorted(generator.sample(range(30), 2)), turn))
        return spans

    def to_characters(spans):
        return {(span.field, span.turn, offset) for span in spans for offset in range(span.start, span.end)}

    for _ in range(500):
        gold, predicted = make_spans(), make_spans()
        first, second = to_characters(gold), to_characters(predicted)

        assert compute_character_f1(gold, predicted) == 2 * len(first & second) / (len(first) + len(second))
