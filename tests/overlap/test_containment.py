"""Containment search, against a naive implementation of its definition."""

import random

import pytest

from goldset.overlap import containment
from goldset.overlap.constants import DOCUMENT_MARK
from goldset.overlap.containment import ContainmentSearch, SearchTargets
from goldset.overlap.normalization import normalize_texts
from tests.support.synthetic_text import add_typos, generate_text

CLAIM = "This supplement cures every known disease in three days."


def find_hits(texts, corpus, chunk_size=10**9):
    search = ContainmentSearch(SearchTargets(texts))
    for start in range(0, len(corpus), chunk_size):
        search.add_text(corpus[start : start + chunk_size], 1 + corpus.count("\n", 0, start))
    return search.finish_file()


def compute_overlap_naively(text, documents):
    """Return the overlap by its definition, for texts that are already normalized."""
    size = 10 if text.isascii() else 5

    def extract_ngrams(part):
        return {part[start : start + size] for start in range(len(part) - size + 1)}

    windows = (document[start : start + 2 * len(text)] for document in documents for start in range(len(document)))
    text_ngrams = extract_ngrams(text)
    return max(len(text_ngrams & extract_ngrams(window)) for window in windows) / len(text_ngrams)


@pytest.mark.parametrize(
    ("text", "corpus", "overlap"),
    [
        (CLAIM, "AD: THIS SUPPLEMENT cures every known disease, in three days!! Buy now", 1),
        (CLAIM, CLAIM.replace("disease", "illness"), 0.578947),
        ("このサプリを飲むだけで必ず１０キロ痩せます！", "広告：このｻﾌﾟﾘを飲むだけで、必ず10キロ痩せる。", 0.882353),
    ],
)
def test_overlap_matches_reference_values(text, corpus, overlap):
    assert find_hits([text], corpus)[0].overlap == pytest.approx(overlap, abs=1e-6)


@pytest.mark.parametrize("max_entries", [10**6, 40])
@pytest.mark.parametrize("alphabet", ["ab", "abcdefgh", "あい", "あいうえおか"])
def test_overlap_matches_definition_for_any_chunk_size(alphabet, max_entries, monkeypatch):
    monkeypatch.setattr(containment, "_MAX_LOOKUP_ENTRIES", max_entries)
    rng, compared_count = random.Random(alphabet), 0
    for _ in range(6):
        template = "".join(rng.choices(alphabet, k=rng.randint(0, 30)))
        texts = [template + "".join(rng.choices(alphabet, k=rng.randint(30, 40))) for _ in range(6)]
        fragments = [text[rng.randint(0, 15) : rng.randint(25, 70)] for text in rng.choices(texts, k=12)]
        documents = "".join(fragment + rng.choice(["", "|", "z" * 20]) for fragment in fragments).split("|")
        expected = {
            row: overlap
            for row, text in enumerate(texts)
            if (overlap := compute_overlap_naively(text, documents)) >= 0.5
        }

        hits = find_hits(texts, DOCUMENT_MARK.join(documents), chunk_size=rng.choice([7, 100, 10**4]))

        assert {row: hit.overlap for row, hit in hits.items()} == pytest.approx(expected)
        compared_count += len(expected)
    assert compared_count > 10


def test_hit_has_line_and_passage_of_first_best_copy():
    corpus = f"This supplement is new.\n\n{CLAIM[:-9]}\nAD: {CLAIM.upper()} Buy now\n{CLAIM}"

    hit = find_hits([CLAIM], corpus, chunk_size=20)[0]

    assert (hit.line, hit.passage) == (4, CLAIM.upper()[:-1])


def test_copy_is_found_across_megabytes_of_spaces():
    assert find_hits([CLAIM], CLAIM[:25] + " -" * 1_500_000 + CLAIM[25:], chunk_size=100_000)[0].overlap == 1


@pytest.mark.parametrize(("language", "length", "min_recall"), [("en", 150, 0.85), ("ja", 60, 0.99)])
def test_copies_with_5_percent_typos_mostly_need_review(language, length, min_recall):
    rng = random.Random(6)
    texts = [
        text[:length] for text in normalize_texts([generate_text(rng, language, 250) for _ in range(600)]).to_strings()
    ]
    corpus = "".join(generate_text(rng, language, 1000) + add_typos(rng, text, 0.05) for text in texts[:300])

    hits = find_hits(texts, corpus)

    assert max(hits) < 300
    assert len(hits) >= min_recall * 300
