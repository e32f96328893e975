"""Measures a scan's speed and memory on one core, including reading and normalising, against datasketch's MinHash."""

import json
import random
import resource
import tempfile
import time
import unicodedata
from pathlib import Path

import click
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from datasketch import MinHash

from goldset.workspace.analysis import contamination
from tests.support.synthetic_text import generate_text, reformat_text

LANGUAGES = {"en": (150, 10), "ja": (60, 5)}  # an item's length, and the n-gram's
FORMATS = ["txt", "jsonl", "csv", "parquet"]
PLANTED_COUNT = 100


@click.command()
@click.option("--megabytes", default=100, show_default=True)
@click.option("--items", default=1000, show_default=True)
@click.option("--format", "formats", type=click.Choice(FORMATS), multiple=True, default=FORMATS)
def main(megabytes: int, items: int, formats: list[str]) -> None:
    """Scan documents of 3,000 characters.

    MinHash is timed on 200 of them, already in memory, and only sketches them.
    """
    print(f"{'Corpus':12}{'MB/s':>8}{'MinHash MB/s':>14}{'Times':>8}{'Found':>8}{'Others':>8}{'Peak MB':>9}")
    for language, (length, ngram_size) in LANGUAGES.items():
        rng = random.Random(0)
        texts = [generate_text(rng, language, length) for _ in range(items)]
        gold = pd.DataFrame({"id": range(items), "text": texts})
        filler = [generate_text(rng, language, 3000) for _ in range(1000)]
        count = megabytes * 10**6 // len(filler[0].encode())
        documents = [filler[row % 1000] for row in range(count)]
        for row in range(PLANTED_COUNT):
            documents[row * count // PLANTED_COUNT] += reformat_text(rng, texts[row]) + filler[row]
        minhash_mbps = measure_minhash_speed(filler[:200], ngram_size)
        for format in formats:
            with tempfile.TemporaryDirectory() as directory:
                write_corpus(Path(directory, f"corpus.{format}"), documents)
                start = time.process_time()
                result = contamination(gold, directory, workers=1)
                speed = megabytes / (time.process_time() - start)
            hit_count = sum(int(match.id) < PLANTED_COUNT for match in result.contaminated)
            other_count = len(result.contaminated) + len(result.review) - hit_count
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            name = f"{language} {format}"
            print(
                f"{name:12}{speed:>8.1f}{minhash_mbps:>14.2f}{speed / minhash_mbps:>8.0f}"
                f"{hit_count:>8}{other_count:>8}{peak:>9}"
            )


def write_corpus(path: Path, documents: list[str]) -> None:
    if path.suffix == ".parquet":
        with pq.ParquetWriter(path, pa.schema({"text": pa.string()}), use_dictionary=False) as writer:
            for start in range(0, len(documents), 1000):
                writer.write_table(pa.table({"text": documents[start : start + 1000]}))
        return
    format_line = {
        ".txt": str,
        ".csv": '1,"{}"'.format,
        ".jsonl": lambda text: json.dumps({"messages": [{"content": text + "\n"}]}, ensure_ascii=False),
    }[path.suffix]
    with path.open("w", encoding="utf-8") as file:
        file.writelines(format_line(document) + "\n" for document in documents)


def measure_minhash_speed(documents: list[str], ngram_size: int) -> float:
    start, empty_sketch = time.process_time(), MinHash(num_perm=128)
    for document in documents:
        text = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", document).casefold()))
        empty_sketch.copy().update_batch(
            {text[offset : offset + ngram_size].encode() for offset in range(len(text) - ngram_size + 1)}
        )
    return sum(len(document.encode()) for document in documents) / 1e6 / (time.process_time() - start)


if __name__ == "__main__":
    main()
