"""Times duplicate detection, and counts the planted duplicates that it finds."""

import random
import time

import click

from goldset.overlap.duplicates import find_duplicates
from tests.support.synthetic_text import add_typos, generate_text

CASES = {"English": ("en", 150, 0), "Japanese": ("ja", 60, 0), "English, one template": ("en", 50, 200)}


@click.command()
@click.option("--items", default=100_000, show_default=True)
@click.option("--case", "cases", type=click.Choice(list(CASES)), multiple=True, default=list(CASES))
def main(items: int, cases: list[str]) -> None:
    """Search items of which one in a hundred is a copy of another, with 3% of its own characters changed."""
    print(f"{'Case':24}{'Items':>11}{'CPU s':>8}{'Pairs':>11}  Planted pairs found")
    for case in cases:
        language, length, template_length = CASES[case]
        rng = random.Random(0)
        template, planted_count = generate_text(rng, language, template_length), items // 100
        texts = [generate_text(rng, language, length) for _ in range(items - planted_count)]
        texts = [template + text for text in texts + [add_typos(rng, text, 0.03) for text in texts[:planted_count]]]
        start = time.process_time()
        pairs = find_duplicates(texts)
        seconds = time.process_time() - start
        hits = int((pairs.second - pairs.first == items - planted_count).sum())
        print(f"{case:24}{items:>11,}{seconds:>8.1f}{len(pairs.first):>11,}  {hits:,} of {planted_count:,}")


if __name__ == "__main__":
    main()
