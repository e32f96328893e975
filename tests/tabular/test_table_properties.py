"""Any text round-trips through every format, and any bytes produce a table or a `GoldsetError`."""

import csv
import io
import json
import os
import random
from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldset.domain.enums import TaskKind
from goldset.domain.labels import make_labels
from goldset.domain.reporting import ignore_progress
from goldset.errors import GoldsetError
from goldset.importers.item_files import open_items
from goldset.importers.roles import ItemColumnMapping
from goldset.tabular.sources import Upload
from goldset.tabular.table import ErrorCollector
from tests.support.sample_files import FILE_VARIANTS, make_parquet, make_workbook, read_upload
from tests.support.tool_exports import EXPORTS

SPECIAL_STRINGS = st.sampled_from(
    [*",;|\"'\\\t\r\n =", "\r\n", "\u2028", "\ufeff", "\x85", "\x1a", "NA", "null", "髙", "🌸", "_x000D_"]
)
TEXT = st.lists(SPECIAL_STRINGS | st.characters(codec="utf-8", min_codepoint=1), max_size=12).map("".join)


def make_delimited_writer(delimiter, encoding="utf-8"):
    def write_rows(rows):
        file = io.StringIO()
        writer = csv.DictWriter(file, ["id", "text"], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
        return file.getvalue().encode(encoding)

    return write_rows


def write_workbook(rows):
    def escape_text(text):
        """Escape the characters that XML cannot hold as Excel does, and `=` so that no cell is a formula."""
        return "".join(f"_x{ord(c):04X}_" if c in "_=#\ufffe\uffff" or c < " " else c for c in text)

    return make_workbook(Ads=[["id", "text"], *([row["id"], escape_text(row["text"])] for row in rows)])


WRITERS = {
    "csv": make_delimited_writer(","),
    "semicolons": make_delimited_writer(";", "utf-8-sig"),
    "tsv": make_delimited_writer("\t", "utf-16"),
    "json": lambda rows: json.dumps(rows),
    "jsonl": lambda rows: "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows),
    "parquet": lambda rows: make_parquet(pa.Table.from_pylist(rows)),
    "xlsx": write_workbook,
}


@pytest.mark.parametrize("format", WRITERS)
@settings(max_examples=40)
@given(texts=st.lists(TEXT, min_size=1, max_size=5))
def test_text_round_trips_through_every_format(format, texts):
    rows = [{"id": f"n{number}", "text": text} for number, text in enumerate(texts)]

    assert list(read_upload(WRITERS[format](rows)).iter_rows()) == rows


SYNTAX_FRAGMENTS = [
    *(bytes([byte]) for byte in b'",;\t\n\r[]{}:\\\x00\xff'),
    b"null",
    b"[]",
    b"{}",
    b"1e999",
    b"-1",
    b'"\\u0000"',
]
UNEXPECTED_VALUES = [None, [], {}, "", "x", 7, -1.5, True, [None], [[]], [{}], {"a": None}, "\x00", 10**30]


def inject_byte_errors(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(len(data) + 1)
        data[offset : offset + rng.choice([0, 1, 1, 8, 60])] = rng.choice([*SYNTAX_FRAGMENTS, b"", rng.randbytes(1)])
    return bytes(data)


def inject_structure_errors(value, rng):
    """Return `value` with random parts replaced or removed: valid JSON, which corrupted bytes rarely are."""
    if rng.random() < 0.03:
        return rng.choice(UNEXPECTED_VALUES)
    if isinstance(value, dict):
        return {name: inject_structure_errors(member, rng) for name, member in value.items() if rng.random() > 0.03}
    return [inject_structure_errors(member, rng) for member in value] if isinstance(value, list) else value


def test_corrupt_file_is_read_or_rejected_without_crashing():
    rng, labels, success_count = random.Random(5), make_labels(TaskKind.REVIEW), 0
    samples = [
        sample.encode() if isinstance(sample, str) else sample
        for sample in (*FILE_VARIANTS.values(), *EXPORTS.values())
    ]
    documents = [json.loads(sample) for sample in samples if sample.startswith(b"[")]
    iteration_count = int(os.environ.get("GOLDSET_TEST_FUZZ", "600"))
    for iteration in range(iteration_count):
        if iteration % 2:
            data = inject_byte_errors(rng.choice(samples), rng)
        else:
            data = json.dumps(inject_structure_errors(rng.choice(documents), rng)).encode()
        with suppress(GoldsetError), open_items(Upload("file", data), ItemColumnMapping(), labels=labels) as file:
            file.read_batch(
                file.select_columns(ItemColumnMapping(), TaskKind.REVIEW),
                TaskKind.REVIEW,
                labels,
                ErrorCollector("file"),
                ignore_progress,
            )
            success_count += 1
    assert iteration_count / 10 < success_count < iteration_count
