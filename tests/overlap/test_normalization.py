"""Array-based normalization, against `unicodedata`."""

import random
import sys
import unicodedata

import numpy as np

from goldset.overlap.normalization import normalize_codes, normalize_texts, to_codes, to_text


def normalize_naively(text):
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(character for character in folded if unicodedata.category(character)[0] not in "PZC")


def test_normalization_matches_unicodedata_for_all_assigned_characters():
    text = "".join(
        character for character in map(chr, range(sys.maxunicode + 1)) if unicodedata.category(character) not in "Cn Co"
    )

    assert to_text(normalize_codes(to_codes(text))[0]) == normalize_naively(text)


def test_normalization_composes_all_canonical_pairs():
    parts = (unicodedata.decomposition(chr(code)).split() for code in range(sys.maxunicode + 1))
    pairs = [
        "".join(chr(int(code, 16)) for code in decomposition)
        for decomposition in parts
        if len(decomposition) == 2 and decomposition[0][0] != "<"
    ]

    assert len(pairs) > 900
    assert normalize_texts(pairs).to_strings() == [normalize_naively(pair) for pair in pairs]


def test_normalization_handles_combining_and_expanding_characters_in_any_order():
    rng = random.Random(1)
    alphabet = (
        "aeAßİ \n\0.<=\u0338\u0301\u0323\u200bｶﾊﾞﾟか\u3099゛㍿㈱ﬁ½…\u1100\u1161\u11a8가ㅋㅏ\u09c7\u09be\ud800😀\ufe0f"
    )
    texts = ["".join(rng.choices(alphabet, k=rng.randrange(9))) for _ in range(5000)]

    assert normalize_texts(texts).to_strings() == [normalize_naively(text) for text in texts]


def test_normalization_returns_original_indices():
    codes, origins = normalize_codes(to_codes("A, ｶﾞß!z"))

    assert to_text(codes) == "aガssz"
    assert np.array_equal(origins, [0, 3, 5, 5, 7])
