"""Generates synthetic English and Japanese text, with word frequencies like those of real text."""

import random
from functools import cache
from itertools import accumulate

_SYLLABLES = [start + vowel + end for start in "bcdfghlmnprstw" for vowel in "aeiou" for end in ("", "n", "r", "s")]
_PARTICLES = ["の", "は", "が", "を", "に", "で", "と", "です。", "ます。", "から、", "した", "して", "ない"]
_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


@cache
def _build_vocabulary(language: str) -> tuple[list[str], list[float]]:
    rng = random.Random(language)
    han = [chr(code) for code in rng.sample(range(0x4E00, 0x9FA0), 6000) if chr(code).encode("shift_jis", "ignore")]
    kana = [chr(code) for code in range(0x30A2, 0x30F0)]
    words = []
    for rank in range(20_000):
        if language == "en":
            word = "".join(rng.choices(_SYLLABLES, k=1 if rank < 60 else rng.randint(2, 3)))
            words.append(word + rng.choice([" "] * 10 + [", ", ". "]))
        else:
            stem = rng.choices(han, k=2) if rng.random() < 0.8 else rng.choices(kana, k=4)
            words.append("".join(stem) + rng.choice(_PARTICLES))
    return words, list(accumulate(1 / (rank + 3) for rank in range(len(words))))


def generate_text(rng: random.Random, language: str, length: int) -> str:
    words, weights = _build_vocabulary(language)
    return "".join(rng.choices(words, cum_weights=weights, k=length // 3 + 1))[:length]


def reformat_text(rng: random.Random, text: str) -> str:
    """Return `text` in another case and width, with other spacing and punctuation."""
    pieces = (
        character + rng.choice(["", "", "", " ", "\u200b", "・", "!"])
        for character in text
        if character not in " ,.、。"
    )
    return "".join(pieces).upper().translate(_FULL_WIDTH)


def add_typos(rng: random.Random, text: str, typo_rate: float) -> str:
    typo_indexes = set(rng.sample(range(len(text)), int(typo_rate * len(text))))
    return "".join(
        ("q" if character.isascii() else "ゑ") if index in typo_indexes else character
        for index, character in enumerate(text)
    )
