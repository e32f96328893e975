"""Generates seeded synthetic items, annotations and predictions of any size."""

import csv
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_SYLLABLES = {
    "en": [a + b for a in "bcdfghklmnprstvw" for b in "aeiou"],
    "ja": [*"あいうえおかきくけこさしすせそたちつてと送料無今限定効果美容健康食品保証最安値"],
}


@dataclass(frozen=True)
class DatasetShape:
    items: int
    words: int = 12
    annotators: int = 2
    labels: int = 2

    @property
    def label_names(self) -> list[str]:
        return ["NG", "OK", *(f"other-{n}" for n in range(self.labels - 2))]


def generate_texts(count: int, word_count: int = 12, seed: int = 0) -> Iterator[str]:
    """Yield Japanese and English texts alternately, with word frequencies like those of real text."""
    rng = random.Random(seed)
    vocabulary = {
        language: ["".join(rng.choices(parts, k=rng.randint(1, 4))) for _ in range(20_000)]
        for language, parts in _SYLLABLES.items()
    }
    for number in range(count):
        language, separator = ("ja", "") if number % 2 else ("en", " ")
        length = rng.randint(word_count // 2, word_count * 3 // 2)
        yield separator.join(vocabulary[language][int(20_000 ** rng.random()) - 1] for _ in range(length))


def write_files(directory: Path, shape: DatasetShape) -> None:
    """Write items.csv, votes.csv (two annotations on 90% of items), final.csv (for the 4% disputed) and two runs."""
    rng, names = random.Random(1), shape.label_names
    headers = {
        "items": ["id", "text", "category", "language", "tags"],
        "votes": ["id", "annotator", "label", "confidence", "rationale"],
        "final": ["id", "label"],
        "run-a": ["id", "prediction", "score"],
        "run-b": ["id", "prediction", "score"],
    }
    files = {name: (directory / f"{name}.csv").open("w", encoding="utf-8", newline="") for name in headers}
    write = {name: csv.writer(file).writerow for name, file in files.items()}
    for name, header in headers.items():
        write[name](header)
    for number, text in enumerate(generate_texts(shape.items, shape.words)):
        id, truth = f"item-{number}", "NG" if rng.random() < 0.35 else rng.choice(names[1:])
        other = "OK" if truth == "NG" else "NG"
        category = "edge" if rng.random() < 0.1 else "violation" if truth == "NG" else rng.choice(["safe", "trap"])
        write["items"]([id, text, category, "ja" if number % 2 else "en", f"topic-{number % 17}"])
        if number % 10:
            is_disputed = rng.random() < 0.04
            for annotator, label in zip(
                rng.sample(range(shape.annotators), 2), [truth, other if is_disputed else truth], strict=True
            ):
                rationale = "It overstates." if label == "NG" else ""
                write["votes"]([id, f"voter-{annotator}", label, rng.randint(3, 5), rationale])
            if is_disputed:
                write["final"]([id, truth])
        for run, noise in (("run-a", 0.25), ("run-b", 0.2)):
            score = min(1, max(0, rng.gauss(0.72 if truth == "NG" else 0.28, noise)))
            write[run]([id, "NG" if score >= 0.5 else truth if truth != "NG" else "OK", f"{score:.4f}"])
    for file in files.values():
        file.close()
