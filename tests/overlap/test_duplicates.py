"""Exact and near duplicate detection."""

import random
from itertools import combinations

import pytest

from goldset.domain.content import Content
from goldset.errors import InvalidInputError
from goldset.overlap.duplicates import find_components, find_duplicates
from goldset.overlap.normalization import normalize_texts
from tests.support.synthetic_text import add_typos, generate_text, reformat_text

CLAIM = "This supplement cures every known disease in three days."


def find_pairs(items, **options):
    duplicates = find_duplicates(items, **options)
    return dict(
        zip(zip(duplicates.first.tolist(), duplicates.second.tolist(), strict=True), duplicates.similarity, strict=True)
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (CLAIM, CLAIM.replace("disease", "illness")),
        (CLAIM, CLAIM.replace("every", "no")),
        ("このサプリを飲むだけで必ず１０キロ痩せます！", "このｻﾌﾟﾘを飲むだけで、多分10キロ痩せます"),
    ],
)
def test_texts_that_differ_by_a_word_are_near_duplicates(first, second):
    pairs = find_pairs([first, "Our shop opens at nine on weekdays.", second, "本日は九時に開店します。"])

    assert list(pairs) == [(0, 2)]
    assert 0.7 <= pairs[0, 2] < 1


@pytest.mark.parametrize(("language", "length", "size"), [("en", 120, 4), ("ja", 50, 2)])
def test_search_matches_exhaustive_comparison(language, length, size):
    rng = random.Random(2)
    texts = [generate_text(rng, language, length) for _ in range(200)]
    texts += [add_typos(rng, text, rng.uniform(0.03, 0.2)) for text in texts[:100] * 2]
    padded = [text + "\0" * (size - 1) for text in normalize_texts(texts).to_strings()]
    sets = [{text[start : start + size] for start in range(len(text) - size + 1)} for text in padded]
    similarities = {
        (a, b): 2 * len(sets[a] & sets[b]) / (len(sets[a]) + len(sets[b])) for a, b in combinations(range(400), 2)
    }
    expected = {pair: score for pair, score in similarities.items() if score >= 0.7}

    assert len(expected) > 40
    assert find_pairs(texts) == pytest.approx(expected)


@pytest.mark.parametrize("language", ["en", "ja"])
def test_reformatted_copies_are_found_and_nothing_else(language):
    rng = random.Random(3)
    texts = [generate_text(rng, language, 80) for _ in range(3000)]

    pairs = find_pairs(texts + [reformat_text(rng, text) for text in texts[:300]])

    assert pairs == {(row, 3000 + row): 1 for row in range(300)}


def test_pruning_preserves_component_and_closest_pair():
    rng = random.Random(4)
    template = generate_text(rng, "en", 200)
    texts = [template + generate_text(rng, "en", 40) for _ in range(4000)]

    duplicates = find_duplicates([*texts, texts[1234] + "s", generate_text(rng, "en", 240)])

    assert find_components(duplicates.item_count, duplicates.first, duplicates.second).tolist() == [0] * 4001 + [4001]
    assert len(duplicates.first) < 30 * len(texts)
    assert (duplicates.first[duplicates.similarity.argmax()], duplicates.second[duplicates.similarity.argmax()]) == (
        1234,
        4000,
    )


def test_long_unrelated_texts_are_not_duplicates():
    rng = random.Random(5)
    first, second = generate_text(rng, "en", 300_000), generate_text(rng, "en", 300_000)

    assert list(find_pairs([first, second, first + "more"])) == [(0, 2)]


def test_texts_of_punctuation_or_nothing_match_only_themselves():
    assert list(find_pairs(["!!!", "???", "", "!!!", " ", "a", "b"])) == [(0, 3), (2, 4)]
    assert find_pairs([]) == find_pairs(["one"]) == {}


def test_items_with_different_image_or_query_are_not_duplicates():
    images = [Content("", "a" * 64), Content("", "b" * 64), Content("", "a" * 64), Content(CLAIM, "a" * 64)]
    queries = [Content(CLAIM, query="cures"), Content(CLAIM, query="diets"), Content(CLAIM + "!", query="cures")]

    assert list(find_pairs(images + queries)) == [(0, 2), (4, 6)]


def test_answers_must_match_too_in_either_order():
    yes, no, other = "Yes, and trials have shown it.", "No, nothing does that.", "Ask a doctor."
    duplicates = find_duplicates(
        Content(CLAIM, answer_a=a, answer_b=b) for a, b in [(yes, no), (yes, other), (no, yes)]
    )

    assert (duplicates.first.tolist(), duplicates.second.tolist(), duplicates.is_swapped.tolist()) == ([0], [2], [True])


def test_copies_with_different_labels_are_paired_with_each_other():
    assert (1, 2) in find_pairs([CLAIM] * 3, labels=[None, "NG", "OK"])


@pytest.mark.parametrize("threshold", [0.1, 1.5, float("nan")])
def test_threshold_out_of_range_is_rejected(threshold):
    with pytest.raises(InvalidInputError, match=str(threshold)) as error:
        find_duplicates([CLAIM], threshold=threshold)

    assert error.value.field == "threshold"
